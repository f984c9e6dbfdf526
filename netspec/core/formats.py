"""The version of what netspec stores, and whether a stored object is being opened right now.

Opening a file runs constructors, a user's among them, and those must build what they built when the
file was written. So a default that has changed since, or a check that is new, asks here first.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

FORMAT_VERSION = 3
LAST_OLD_VERSION = 2

_version_being_read: ContextVar[int | None] = ContextVar("version_being_read", default=None)
_is_building_spec: ContextVar[bool] = ContextVar("is_building_spec", default=False)


@contextlib.contextmanager
def reading(version: int) -> Iterator[None]:
    """Marks the block as the opening of a pickle, saved file or checkpoint of that format."""
    token = _version_being_read.set(version)
    try:
        yield
    finally:
        _version_being_read.reset(token)


@contextlib.contextmanager
def building_spec() -> Iterator[None]:
    """Marks the block as the building of a spec, from a file, from text or from a mapping."""
    token = _is_building_spec.set(True)
    try:
        yield
    finally:
        _is_building_spec.reset(token)


def is_building_spec() -> bool:
    return _is_building_spec.get()


def is_reading() -> bool:
    """Whether a stored object is being opened, or an object copied."""
    return _version_being_read.get() is not None


def is_reading_old() -> bool:
    """Whether an object of format 1 or 2 is being opened."""
    version = _version_being_read.get()
    return version is not None and version <= LAST_OLD_VERSION
