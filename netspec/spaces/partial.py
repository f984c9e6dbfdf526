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

    flatten_n = contains = _sample = _unflatten = flatten

    def __repr__(self) -> str:
        return f"Unread({show(self.kind)})"


@register("partial_dict")
class PartialDict(Dict):
    """A Dict whose elements may have more keys, which it passes over."""

    def _split(self, x: Any) -> list[Any]:
        return super()._split(
            {k: x[k] for k in x if str(k) in self._spaces} if isinstance(x, Mapping) else x
        )


def read_parts(space: Space, keys: Sequence[str] | None, mask: str | None) -> Space:
    """What a model reads of `space`: the parts in `keys` and the mask, in the space's order; by default, all."""
    parts = space.spaces if isinstance(space, Dict) else {}
    for option, names in (
        ("observation_keys", keys or ()),
        ("action_mask", () if mask is None else [mask]),
    ):
        if absent := [name for name in names if name not in parts]:
            problem = (
                unknown("key", absent[0], parts)
                if parts
                else f"needs a Dict observation space, found {space!r}"
            )
            raise SpecError(problem, (option,))
    read = {key: part for key, part in parts.items() if keys is None or key in keys or key == mask}
    for key, part in read.items():
        if isinstance(part, Unread):
            problem = f"the part {show(key)}, a {printable(part.kind)}, {_ADVICE}"
            raise SpecError(problem, ("env_spec", "observation_space"))
    return space if keys is None else PartialDict(read)
