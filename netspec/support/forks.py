"""Hooks around `os.fork`, for objects that hold what a child must not inherit as it is."""

import os
import threading
import weakref


class ForkAware:
    """An object whose two hooks are called at each fork, for as long as it lives."""

    def __init__(self) -> None:
        _watched.add(self)

    def before_fork(self) -> None:
        """Runs in the parent."""

    def after_fork(self) -> None:
        """Runs in the child."""


class Lock(ForkAware):
    """A reentrant lock that is free in a forked child, which lacks the thread that held it.

    Attributes:
        inner: The lock itself, for a hot path to enter without a Python call.
    """

    def __init__(self) -> None:
        super().__init__()
        self.after_fork()

    def after_fork(self) -> None:
        self.inner = threading.RLock()

    def __enter__(self) -> None:
        self.inner.acquire()

    def __exit__(self, *exception: object) -> None:
        self.inner.release()


_watched: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()


def _before() -> None:
    for watched in list(_watched):
        watched.before_fork()


def _after() -> None:
    for watched in list(_watched):
        watched.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_after)
