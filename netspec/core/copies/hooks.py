"""A user's own `__getstate__` and `__setstate__`, also where netspec has the rest of the model in hand."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from netspec.core.stateful import origin

PICKLE_VERSION = 2

_asked: ContextVar[tuple[int, Callable[[], Any]] | None] = ContextVar("answers", default=None)


def has_hooks(model: Any) -> bool:
    methods = [getattr(type(model), name, None) for name in ("__getstate__", "__setstate__")]
    return all(methods) and any(getattr(x, "__module__", "") != "netspec.core.serializable" for x in methods)


def ask(model: Any, answer: Callable[[], Any]) -> Any:
    """`model.__getstate__()`, during which `Serializable.__getstate__` gives it `answer()`."""
    token = _asked.set((id(model), answer))
    try:
        return model.__getstate__()
    finally:
        _asked.reset(token)


def answer_for(model: Any) -> Callable[[], Any] | None:
    asked = _asked.get()
    return asked[1] if asked and asked[0] == id(model) else None


own_state = functools.partial(
    ask, answer=lambda: {"version": PICKLE_VERSION, "arguments": {}, "state": {}, "blank": True}
)
"""What a model's hooks add, around a record that `Serializable.__setstate__` passes over."""


def set_own_state(model: Any, state: Any) -> None:
    kept = origin(model)
    model.__setstate__(state)
    vars(model)["_netspec_origin"] = kept  # a hook may copy all of `__dict__`
