"""What the saved files and the checkpoints of formats 1 and 2 share.

That is the form of plain data, the prefixes of models, and two keys of format 2: `aliases`, the
pairs of paths that led to one model, and `hooks`, what each class's own `__getstate__` gave.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from netspec.copies import records
from netspec.copies.key_paths import children, follow, format_path, models_in
from netspec.copies.stateful import Stateful, identity, is_model
from netspec.core.alike import made_alike
from netspec.core.errors import NetspecError, show
from netspec.core.nests import map_leaves
from netspec.io.formats import old_twins
from netspec.io.schema import Tensors

OldRecord = dict[str, Any]
"""The record of a saved file or checkpoint of format 1 or 2."""


class _ModelReference:
    """Stands for one of an object's own models in what its `__getstate__` gave."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix


def unpack(data: Any, tensors: Tensors) -> Any:
    """Plain data from its JSON form, in which a dict has one key: `{"tuple": [1, 2]}` is `(1, 2)`.

    It takes each tensor that it uses out of `tensors`.
    """
    if isinstance(data, list):
        return [unpack(item, tensors) for item in data]
    if not isinstance(data, dict):
        return data
    [(kind, content)] = data.items()
    match kind:
        case "dict":
            return {key: unpack(item, tensors) for key, item in content.items()}
        case "tuple":
            return tuple(unpack(content, tensors))
        case "float":
            return float(content)
        case "model":
            return _ModelReference(content)
        case "list":
            return tensors.pop(content).tolist()
        case "array":
            return tensors.pop(content)
        case _:  # a NumPy scalar
            return tensors.pop(content)[()]


def models_along(holder: Any, name: str, path: str = "") -> Iterator[tuple[str, Stateful]]:
    """The prefix of each model on the way that a tensor's or a model's name spells, and the model.

    For `critics[1]/output/W`, those are the root, with "", and `critics[1]/`. `path` leads from the
    root to `holder`.
    """
    if is_model(holder):
        prefix = f"{path}/" if path else ""
        yield prefix, holder
    for label, value in children(holder).items():
        longer_path = (path + label).removeprefix("/")
        if name.startswith((f"{longer_path}/", f"{longer_path}.", f"{longer_path}[")):
            yield from models_along(value, name, longer_path)


def model_at(root: Any, prefix: str) -> Stateful:
    """The model within `root` that has this prefix."""
    models = dict(models_along(root, prefix))
    if prefix not in models:
        raise NetspecError(f"only the stored one has {show(prefix[:-1])}")
    return models[prefix]


def unite(root: Any, aliases: Iterable[Any]) -> None:
    """Makes one model of the two that the specs have built for each pair of paths in `aliases`."""

    def at(path: list[str]) -> Any:
        try:
            return follow(root, tuple(path))
        except KeyError:  # a function that was attached later led there
            return None

    twins = []
    for first_path, other_path in aliases:
        kept = at(first_path)
        other = at(other_path)
        if is_model(kept) and made_alike(kept, other):
            twins.append((kept, other))
    old_twins.unite(root, twins)


def set_own_states(root: Any, states: Mapping[str, Any]) -> None:
    """Passes each model what its class's own `__getstate__` gave. `states` is keyed by prefix."""

    def resolve(value: Any) -> Any:
        return model_at(root, value.prefix) if isinstance(value, _ModelReference) else value

    # All are looked up first, since a `__setstate__` may move models.
    resolved = [
        (model_at(root, prefix), map_leaves(resolve, state)) for prefix, state in states.items()
    ]
    for model, state in reversed(resolved):  # parts first, as in a pickle
        if records.has_hooks(model):
            records.set_attributes_state(model, state)


def unstored_models(root: Any, stored: Iterable[Stateful]) -> dict[str, Stateful]:
    """The models within `root` that are not among `stored`, by the path to each."""
    known = set(map(identity, stored))
    models = models_in(root)
    return {
        format_path(path): model for path, model in models.items() if identity(model) not in known
    }
