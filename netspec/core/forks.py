"""Tells the objects that hold something a forked child must not inherit when the process forks."""

import os
import weakref


class ForkAware:
    def __init__(self) -> None:
        _watched.add(self)

    def before_fork(self) -> None:
        """Runs in the parent."""

    def after_fork(self) -> None:
        """Runs in the child."""


_watched: "weakref.WeakSet[ForkAware]" = weakref.WeakSet()


def _before() -> None:
    for watched in list(_watched):
        watched.before_fork()


def _after() -> None:
    for watched in list(_watched):
        watched.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_after)
