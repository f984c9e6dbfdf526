"""Dict observations of which a model reads only some parts."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from netspec.core.errors import NetspecError, SpecError, printable, show, unknown
from netspec.core.kinds import Name
from netspec.core.registry import register
from netspec.spaces.base import Space
from netspec.spaces.composite import Dict

_ADVICE = "has no form as numbers; name the other parts in observation_keys"


@register("unread")
class Unread(Space):
    """Stands for a part of Gymnasium's Dict that is no array, such as a `Text`."""

    flat_dim = 0

    def __init__(self, kind: Name) -> None:
        self.kind = kind

    def flatten(self, *args: Any, **named: Any) -> NoReturn:
        raise NetspecError(
            f"a {printable(self.kind)} {_ADVICE} of a model, and use that model's env_spec"
        )

    # Every use of its elements is refused alike.
    flatten_n = contains = _sample = _unflatten = flatten

    def __repr__(self) -> str:
        return f"Unread({show(self.kind)})"


@register("partial_dict")
class PartialDict(Dict):
    """A Dict whose elements may have more keys, which it passes over."""

    def _split(self, x: Any) -> list[Any]:
        if isinstance(x, Mapping):
            x = {key: x[key] for key in x if str(key) in self._spaces}
        return super()._split(x)


def read_parts(space: Space, keys: Sequence[str] | None, mask: str | None) -> Space:
    """What a model with these `observation_keys` and this `action_mask` reads of `space`.

    That is the parts in `keys` and the mask, in the space's order. Without `keys`, it is all.
    """
    masks = [] if mask is None else [mask]
    _require_parts(space, keys or (), "observation_keys")
    _require_parts(space, masks, "action_mask")
    parts = space.spaces if isinstance(space, Dict) else {}
    if keys is not None:
        parts = {key: part for key, part in parts.items() if key in keys or key in masks}
    for key, part in parts.items():
        if isinstance(part, Unread):
            problem = f"the part {show(key)}, a {printable(part.kind)}, {_ADVICE}"
            raise SpecError(problem, ("env_spec", "observation_space"))
    return space if keys is None else PartialDict(parts)


def _require_parts(space: Space, names: Sequence[str], option: str) -> None:
    """Raises unless each of the names, which `option` gave, is a key of the Dict `space`."""
    for name in names:
        if not isinstance(space, Dict):
            raise SpecError(f"needs a Dict observation space, found {space!r}", (option,))
        if name not in space.spaces:
            raise SpecError(unknown("key", name, space.spaces), (option,))
