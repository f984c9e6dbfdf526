"""The things that a checkpoint can hold, to and from plain data with arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core import limits
from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.parameterized import Parameterized, vectors_of
from netspec.core.serializable import Serializable
from netspec.io.container import Tensors
from netspec.io.saved import build_stored

Item = dict[str, Any]
"""A `kind`, a `state`, and what is needed to tell whether that state fits an object."""


def kind_of(value: Any) -> str:
    if isinstance(value, Serializable):
        return "netspec"
    if isinstance(value, np.random.Generator):
        return "generator"
    return "keras" if hasattr(value, "apply_gradients") and hasattr(value, "variables") else "data"


def describe(value: Any) -> Item:
    """An item. Its arrays may be views of the object's own."""
    item = {"kind": kind_of(value), "class": type(value).__name__}
    if item["kind"] == "netspec":
        try:
            spec = value.to_spec()
        except SpecError:  # it can still be restored into an object that the caller makes
            spec = None
        layout = [
            [prefix + r.name, list(r.shape)]
            for prefix, x in vectors_of(value).items()
            for r in x._storage.layout.records
        ]
        return item | {"spec": spec, "layout": layout, "state": {k: x._get_state() for k, x in _holders(value).items()}}
    if item["kind"] == "keras":
        state = [np.asarray(variable) for variable in value.variables]
        return item | {"layout": [["slot", list(x.shape)] for x in state], "state": state}
    return item | {"state": value.bit_generator.state if item["kind"] == "generator" else value}


def _holders(value: Any, prefix: str = "") -> dict[str, Any]:
    """An object, and the models among its arguments."""
    found = {prefix: value}
    for name, model in value._argument_models().items() if isinstance(value, Serializable) else ():
        found |= _holders(model, f"{prefix}{name}/")
    return found


def require_fit(stored: Item, present: Item, value: Any) -> None:
    if stored["kind"] != present["kind"] or (stored["kind"] != "data" and stored["class"] != present["class"]):
        raise NetspecError(f"it was a {show(stored['class'])}, but a {present['class']} was given")
    theirs, ours = stored.get("layout", []), present.get("layout", [])
    if stored["kind"] == "keras" and theirs != ours:
        raise NetspecError(
            f"this Keras optimizer's {len(ours)} variables do not match the {len(theirs)} stored; "
            "call optimizer.build(model.get_params(trainable=True)) first"
        )
    for was, now in zip([*theirs, "nothing"], [*ours, "nothing"], strict=False):
        if was != now:
            raise NetspecError(f"it had {show(was)} where the given model has {show(now)}")
    if isinstance(value, Parameterized) and stored["spec"] and present["spec"]:
        # Keys that only one has are options of another release, at their defaults.
        shared = (stored["spec"].keys() & present["spec"].keys()) - {"seed", "name", "optimizer", "tr_optimizer"}
        for key in sorted(key for key in shared if _differs(stored["spec"][key], present["spec"][key])):
            raise NetspecError(
                f"its {key} was {show(stored['spec'][key])}, but the given model's is {show(present['spec'][key])}"
            )


def _differs(a: Any, b: Any) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return any(_differs(a[key], b[key]) for key in a.keys() & b.keys() - {"seed"})
    if isinstance(a, list) and isinstance(b, list):
        return len(a) != len(b) or any(map(_differs, a, b))
    return bool(a != b)


def apply(item: Item, value: Any) -> Any:
    """Gives `value` the item's state, and returns it. Plain data is returned as it was stored."""
    if item["kind"] == "netspec":
        for key, holder in _holders(value).items():
            holder._set_state(item["state"][key])
    elif item["kind"] == "keras":
        for variable, stored in zip(value.variables, item["state"], strict=True):
            variable.assign(stored)
    elif item["kind"] == "generator":
        value.bit_generator.state = item["state"]
    return item["state"] if item["kind"] == "data" else value


def make(item: Item) -> Any:
    """A new object for the item's state."""
    if item["kind"] == "keras" or (item["kind"] == "netspec" and item["spec"] is None):
        raise NetspecError(f"a spec cannot describe this {show(item['class'])}; make one and pass it to restore")
    if item["kind"] == "netspec":
        return build_stored(item["spec"], max(limits.PARAMS, _size(item["state"])))
    return np.random.default_rng() if item["kind"] == "generator" else None


def _size(state: Any) -> int:
    return sum(map(_size, state.values())) if isinstance(state, dict) else getattr(state, "size", 0)


def pack(data: Any, name: str, tensors: Tensors) -> Any:
    """`data` as JSON data. Its arrays go into `tensors`."""
    if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "fiub" and type(data) is not np.float64:
        key = f"{name}#{len(tensors)}"
        tensors[key] = np.asarray(data)
        return {"tensor": key}
    if isinstance(data, Mapping) and all(isinstance(key, str) for key in data):
        return {"dict": {key: pack(value, f"{name}/{key}", tensors) for key, value in data.items()}}
    if isinstance(data, list | tuple):
        return [pack(value, name, tensors) for value in data]
    if isinstance(data, float):
        return {"float": repr(float(data))}
    if data is None or isinstance(data, bool | int | str):
        return data
    raise NetspecError(
        f"cannot checkpoint {show(data)} under {show(name)}: expected a netspec object, a Keras optimizer, "
        "a NumPy generator, or plain data and arrays"
    )


def unpack(data: Any, tensors: Tensors) -> Any:
    if isinstance(data, list):
        return [unpack(value, tensors) for value in data]
    if not isinstance(data, dict):
        return data
    if "dict" in data:
        return {key: unpack(value, tensors) for key, value in data["dict"].items()}
    return float(data["float"]) if "float" in data else tensors[data["tensor"]][()]
