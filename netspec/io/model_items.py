"""A netspec object in a checkpoint: the state of every model that it holds, each under its prefix."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netspec.core import format1, limits
from netspec.core.errors import NetspecError, SpecError, printable, show
from netspec.core.key_order import KEY
from netspec.core.outline import Outline, warn_of_fresh
from netspec.core.serializable import Serializable
from netspec.core.stateful import identity
from netspec.io import container
from netspec.io.items import Item, Kind, cannot_make, require_class
from netspec.io.models import build_stored, exact_spec, own_states, pack_own_states, set_own_states, tuples_in
from netspec.io.packing import Packer


class Model(Kind):
    name = "netspec"

    def takes(self, value: Any) -> bool:
        return isinstance(value, Serializable)

    def describe(self, value: Any, name: str, packer: Packer) -> Item:
        outline = Outline(value)
        outline.require_constructed(lambda model: True)
        models = outline.models
        return {
            "spec": _spec(lambda x: exact_spec(x, models), value),
            **tuples_in(value),
            "layout": _layout(models),
            "models": {prefix: _identified(model) for prefix, model in models.items()},
            "state": packer.pack({prefix: model._get_state() for prefix, model in models.items()}, name),
        } | pack_own_states(models, packer, f"{name}/")

    def spoilt(self, state: Any) -> bool:
        return any(not np.isfinite(own["params"]).all() for own in state.values() if "params" in own)

    def make(self, item: Item) -> Any:
        if item["spec"] is None:  # it can still be restored into an object that the caller makes
            raise cannot_make(item["class"])
        return build_stored(item, max(limits.PARAMS, _size(item["state"])))

    def undoer(self, value: Any, item: Item) -> Callable[[], object]:
        models = Outline(value).models
        states = {prefix: copy.deepcopy(model._get_state()) for prefix, model in models.items()}
        hooked = own_states(models) if "hooks" in item else {}

        def undo() -> None:
            for prefix, model in models.items():
                model._set_state(states[prefix])
            set_own_states(models, hooked)

        return undo

    def require_fit(self, item: Item, value: Any) -> None:
        require_class(item["class"], value)
        if "models" in item:
            models, stored = Outline(value).models, item["models"]
        else:  # format 1
            models = format1.models(value, with_parts=True)
            stored = {"": [item["class"], value._binding_arguments(item["spec"]) if item["spec"] else {}]}
        were, are = dict(item["layout"]), dict(_layout(models))
        for name in (name for name in were | are if were.get(name) != are.get(name)):
            was, now = (show([name, shapes[name]]) if name in shapes else "nothing" for shapes in (were, are))
            raise NetspecError(f"it had {was} where the given model has {now}")
        for prefix in sorted(stored.keys() ^ models.keys() if "models" in item else ()):
            raise NetspecError(f"only the {'stored' if prefix in stored else 'given'} one has {show(prefix[:-1])}")
        for prefix, (cls, binding) in stored.items():
            if prefix not in _interchangeable(models):
                require_class(cls, models[prefix])
                for difference in _differences(binding, _identified(models[prefix])[1], prefix[:-1]):
                    raise NetspecError(printable(difference))

    def apply(self, item: Item, value: Any) -> Any:
        models = Outline(value).models
        if "models" in item:
            others = {x for x in _interchangeable(models) if _identified(models[x]) != item["models"][x]}
            states = [(model, item["state"][prefix]) for prefix, model in models.items() if prefix not in others]
        else:
            holders = format1.models(value, with_parts=False)
            states = [pair for key, model in holders.items() for pair in format1.states(model, item["state"][key])]
            stored = {identity(model) for model, _ in states}
            warn_of_fresh({prefix: model for prefix, model in models.items() if identity(model) not in stored})
        for model, state in states:
            # Where no stream was stored, any will do, so one that the caller has seeded stays.
            model._set_state({key: x for key, x in state.items() if key != "random" or x is not None})
        set_own_states(models, item.get("hooks", {}))
        return value


def _interchangeable(models: dict[str, Any]) -> set[str]:
    return {f"{prefix}{name}/" for prefix, x in models.items() for name in x._interchangeable_parts} & models.keys()


def _layout(models: dict[str, Any]) -> list[Any]:
    layouts = {prefix: model._storage.layout for prefix, model in models.items() if model._vector_length()}
    return [[prefix + r.name, list(r.shape)] for prefix, layout in layouts.items() for r in layout.records]


def _spec(describe: Callable[[Any], Any], model: Any) -> Any:
    try:
        return spec if container.is_json(spec := describe(model)) else None
    except SpecError:
        return None


def _identified(model: Any) -> list[Any]:
    """Its class, and the arguments that its state depends on."""
    spec = _spec(lambda x: x.to_spec(), model) if isinstance(model, Serializable) else None
    return [type(model).__name__, model._binding_arguments(spec) if spec else {}]


def _differences(stored: Any, given: Any, field: str, is_spec: bool = True) -> Iterator[str]:
    """Keys that only one of two specs has are options of another release, at their defaults. Seeds may differ."""
    key = field.rpartition(".")[2]
    if isinstance(stored, dict) and isinstance(given, dict):
        if not is_spec and (stored.keys() != given.keys() if key == "tags" else list(stored) != list(given)):
            yield f"its {field} had the keys {show(list(stored))}, but the given one's has {show(list(given))}"
        for inner in sorted(stored.keys() & given.keys() - ({"seed", KEY} if is_spec else set())):
            nested = isinstance(stored[inner], dict) and inner != "spaces" and "type" in stored[inner]
            yield from _differences(stored[inner], given[inner], f"{field}.{inner}" if field else inner, nested)
    elif (
        isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given) and dict in map(type, stored)
    ):
        for index, (a, b) in enumerate(zip(stored, given, strict=True)):
            yield from _differences(a, b, f"{field}[{index}]", isinstance(a, dict) and "type" in a)
    elif stored != given:
        yield f"its {field} was {show(stored)}, but the given one's is {show(given)}"


def _size(state: Any) -> int:
    return sum(map(_size, state.values())) if isinstance(state, dict) else getattr(state, "size", 0)
