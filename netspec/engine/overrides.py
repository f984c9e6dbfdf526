"""What a user's subclass does in its own methods, which code that goes round them must not skip."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from netspec.core.errors import NetspecError


def overrides(model: Any, method: str) -> bool:
    """Whether `method` is a user's own: a subclass's, or one that was set on the object."""
    if not hasattr(model, method):
        return False
    found = inspect.getattr_static(model, method, None)
    stock = [vars(cls).get(method) for cls in type(model).__mro__ if _is_netspec(cls)]
    return not _is_netspec(found) or not any(found is function for function in stock)


def _is_netspec(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("netspec.")


def refuse_overrides(model: Any, methods: Iterable[str], user: str, way_forward: str) -> None:
    """Raises if any of `methods`, none of which `user` calls, is a user's own."""
    for method in methods:
        if overrides(model, method):
            raise NetspecError(
                f"{user} would skip {type(model).__name__}'s own {method}; {way_forward}"
            )


def call_acting(method: Callable[..., Any], observed: Any, deterministic: bool) -> Any:
    """Calls `act`, `get_action` or `get_actions`.

    A subclass's own may take `deterministic` only by name or, as in rllab, not at all.
    """
    try:
        return method(observed, deterministic)
    except TypeError:
        if _takes(method, observed, deterministic):
            raise
    if _takes(method, observed, deterministic=deterministic):
        return method(observed, deterministic=deterministic)
    if deterministic:
        name = getattr(method, "__qualname__", "the policy's own method")
        raise NetspecError(
            f"{name} cannot be asked for the most likely action; give it the argument `deterministic`"
        )
    return method(observed)


def _takes(method: Callable[..., Any], *args: Any, **named: Any) -> bool:
    try:
        inspect.signature(method, follow_wrapped=False).bind(*args, **named)
    except TypeError:
        return False
    return True
