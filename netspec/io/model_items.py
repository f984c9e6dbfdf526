"""A netspec object in a checkpoint: the state of every model that it holds, each under its prefix."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.copies import fit, format1
from netspec.core.copies.outline import Outline, warn_of_fresh
from netspec.core.errors import NetspecError, SpecError, printable, show
from netspec.core.serializable import Serializable
from netspec.core.stateful import identity, set_state, state_of
from netspec.io import container
from netspec.io.items import Item, ItemKind, cannot_make, require_class
from netspec.io.models import build_stored, exact_spec, own_states, pack_own_states, set_own_states, shapes_of, storages
from netspec.io.packing import Packer
from netspec.specs import limits


class Model(ItemKind):
    name = "netspec"

    def takes(self, value: Any) -> bool:
        return isinstance(value, Serializable)

    def describe(self, value: Any, name: str, packer: Packer) -> Item:
        outline = Outline(value)
        outline.require_constructed(lambda model: True)
        models = outline.models
        return {
            "spec": _spec(value, models),
            **fit.tuples_in(value),
            "layout": _layout(models),
            "models": {prefix: _identified(model) for prefix, model in models.items()},
            "state": packer.pack({prefix: state_of(model) for prefix, model in models.items()}, name),
        } | pack_own_states(models, packer, f"{name}/")

    def spoilt(self, state: Any) -> bool:
        return any(not np.isfinite(own["params"]).all() for own in state.values() if "params" in own)

    def make(self, item: Item) -> Any:
        if item["spec"] is None:  # it can still be restored into an object that the caller makes
            raise cannot_make(item["class"])
        return build_stored(item, max(limits.PARAMS, _size(item["state"])))

    def undoer(self, value: Any, item: Item) -> Callable[[], object]:
        models = Outline(value).models
        states = {prefix: copy.deepcopy(state_of(model)) for prefix, model in models.items()}
        hooked = own_states(models) if "hooks" in item else {}

        def undo() -> None:
            for prefix, model in models.items():
                set_state(model, states[prefix])
            set_own_states(models, hooked)

        return undo

    def require_fit(self, item: Item, value: Any) -> None:
        require_class(item["class"], value)
        if "models" in item:
            models, stored = Outline(value).models, item["models"]
        else:  # format 1
            models = format1.models(value, with_parts=True)
            stored = {"": [item["class"], fit.binding(value, item["spec"]) if item["spec"] else {}]}
        were, are = dict(item["layout"]), dict(_layout(models))
        if name := next((name for name in were | are if were.get(name) != are.get(name)), None):
            was, now = (show([name, shapes[name]]) if name in shapes else "nothing" for shapes in (were, are))
            raise NetspecError(f"it had {was} where the given model has {now}")
        if "models" in item and stored.keys() != models.keys():
            prefix = min(stored.keys() ^ models.keys())
            raise NetspecError(f"only the {'stored' if prefix in stored else 'given'} one has {show(prefix[:-1])}")
        for prefix, (cls, binding) in stored.items():
            if prefix not in fit.interchangeable(models):
                require_class(cls, models[prefix])
                if difference := next(fit.differences(binding, _identified(models[prefix])[1], prefix[:-1]), None):
                    raise NetspecError(printable(difference))

    def apply(self, item: Item, value: Any) -> Any:
        models = Outline(value).models
        if "models" in item:
            others = {x for x in fit.interchangeable(models) if _identified(models[x]) != item["models"][x]}
            states = [(model, item["state"][prefix]) for prefix, model in models.items() if prefix not in others]
        else:
            holders = format1.models(value, with_parts=False)
            states = [pair for key, model in holders.items() for pair in format1.states(model, item["state"][key])]
            stored = {identity(model) for model, _ in states}
            warn_of_fresh({prefix: model for prefix, model in models.items() if identity(model) not in stored})
        for model, state in states:
            # Where no stream was stored, any will do, so one that the caller has seeded stays.
            set_state(model, {key: x for key, x in state.items() if key != "random" or x is not None})
        set_own_states(models, item.get("hooks", {}))
        return value


def _layout(models: dict[str, Any]) -> list[Any]:
    return [[name, list(shape)] for name, shape in shapes_of(storages(models)).items()]


def _spec(model: Any, models: dict[str, Any]) -> Any:
    try:
        return spec if container.is_json(spec := exact_spec(model, models)) else None
    except SpecError:
        return None


def _identified(model: Any) -> list[Any]:
    return [type(model).__name__, binding if container.is_json(binding := fit.binding(model)) else {}]


def _size(state: Any) -> int:
    return sum(map(_size, state.values())) if isinstance(state, dict) else getattr(state, "size", 0)
