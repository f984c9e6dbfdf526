"""Finding the methods that a user's subclass overrides.

Exports, compiled acting, populations and vector environments get a model's results without calling
some of its methods. If a user has overridden one of those, its code would silently be skipped. So
they ask here first, and then either call the method after all, or raise.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from netspec.core.errors import NetspecError


def overrides(model: Any, method: str) -> bool:
    """Whether the model's `method` is a user's own: a subclass's, or one set on the object."""
    if not hasattr(model, method):
        return False
    definition = inspect.getattr_static(model, method, None)
    if not _is_netspec(definition):
        return True
    # It may still be another of netspec's functions, as after `get_action = Policy.act`.
    netspec_classes = [cls for cls in type(model).__mro__ if _is_netspec(cls)]
    return not any(vars(cls).get(method) is definition for cls in netspec_classes)


def _is_netspec(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("netspec.")


def refuse_overrides(model: Any, methods: Iterable[str], user: str, way_forward: str) -> None:
    """Raises if any of `methods` is a user's own.

    Args:
        user: What would skip them, such as "an export".
        way_forward: The error's advice.
    """
    for method in methods:
        if overrides(model, method):
            raise NetspecError(
                f"{user} would skip {type(model).__name__}'s own {method}; {way_forward}"
            )


def call_acting(method: Callable[..., Any], observed: Any, deterministic: bool) -> Any:
    """Calls a policy's `act`, `get_action` or `get_actions`, which may be a subclass's own.

    That may take `deterministic` only by name or, as in rllab, not at all. The usual call is simply
    tried first, because looking at a signature takes longer than an action.
    """
    try:
        return method(observed, deterministic)
    except TypeError:
        if _accepts(method, observed, deterministic):  # so the error came from within
            raise
    if _accepts(method, observed, deterministic=deterministic):
        return method(observed, deterministic=deterministic)
    if deterministic:
        name = getattr(method, "__qualname__", "the policy's own method")
        raise NetspecError(
            f"{name} cannot be asked for the most likely action; "
            "give it the argument `deterministic`"
        )
    return method(observed)


def _accepts(method: Callable[..., Any], *args: Any, **named: Any) -> bool:
    """Whether the method's signature allows a call with these arguments."""
    try:
        inspect.signature(method, follow_wrapped=False).bind(*args, **named)
    except TypeError:
        return False
    return True
