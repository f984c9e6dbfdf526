"""What the saved files and the checkpoints of formats 1 and 2 share: plain data, names of models, and hooks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from netspec.copies import records
from netspec.copies.contents import entries, find, models_in, text
from netspec.copies.stateful import identity, is_model
from netspec.core.alike import made_alike
from netspec.core.errors import NetspecError, show
from netspec.core.nests import map_leaves
from netspec.io.container import Tensors
from netspec.io.formats import old_pickles


@dataclass(frozen=True)
class _Held:
    """Stands for one of an object's own models in what its `__getstate__` gave."""

    prefix: str


def unpack(data: Any, tensors: Tensors) -> Any:
    """Plain data from its JSON form. It takes each tensor that it uses out of `tensors`."""
    if isinstance(data, list):
        return [unpack(value, tensors) for value in data]
    if not isinstance(data, dict):
        return data
    [(kind, value)] = data.items()
    match kind:
        case "dict":
            return {key: unpack(item, tensors) for key, item in value.items()}
        case "tuple":
            return tuple(unpack(value, tensors))
        case "float":
            return float(value)
        case "model":
            return _Held(value)
    array = tensors.pop(value)
    return array.tolist() if kind == "list" else array if kind == "array" else array[()]


def models_along(holder: Any, name: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each model on any way that `name` starts with, and the prefix that spells that way."""
    if is_model(holder):
        yield prefix and f"{prefix}/", holder
    for label, value in entries(holder).items():
        longer = (prefix + label).removeprefix("/")
        if name.startswith(longer) and name[len(longer) : len(longer) + 1] in ("/", ".", "["):
            yield from models_along(value, name, longer)


def model_at(root: Any, prefix: str) -> Any:
    found = dict(models_along(root, prefix))
    if prefix not in found:
        raise NetspecError(f"only the stored one has {show(prefix[:-1])}")
    return found[prefix]


def unite(root: Any, aliases: Iterable[Any]) -> None:
    """Makes one model of each pair of ways, where specs have built two."""

    def at(way: list[str]) -> Any:
        try:
            return find(root, tuple(way))
        except KeyError:  # a function that was attached later led there
            return None

    pairs = [(at(first), at(other)) for first, other in aliases]
    old_pickles.unite(
        root, [(kept, other) for kept, other in pairs if is_model(kept) and made_alike(kept, other)]
    )


def set_own_states(root: Any, states: Mapping[str, Any]) -> None:
    """Gives each model what its class's own `__getstate__` had given. Parts come first, as in a pickle."""

    def revived(value: Any) -> Any:
        return model_at(root, value.prefix) if isinstance(value, _Held) else value

    found = [
        (model_at(root, prefix), map_leaves(revived, state)) for prefix, state in states.items()
    ]
    for model, state in reversed(found):
        if records.has_hooks(model):
            records.set_attributes_state(model, state)


def unstored_models(root: Any, stored: Iterable[Any]) -> dict[str, Any]:
    known = set(map(identity, stored))
    return {
        text(way): model for way, model in models_in(root).items() if identity(model) not in known
    }
