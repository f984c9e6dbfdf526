"""State and plain data as JSON data, with the arrays apart as tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.core.pickling import map_leaves
from netspec.core.stateful import Origin, identity, is_model
from netspec.io.container import Tensors

_MOST_LEVELS = 100
_LONG = 1000  # a longer list of numbers is a tensor, since a file's header has a limit


@dataclass(frozen=True)
class _Held:
    """Stands for one of an object's own models in what its `__getstate__` gave."""

    prefix: str


class Packer:
    """Collects the tensors of one file."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}

    def pack(self, data: Any, name: str, models: Mapping[str, Any] | None = None, level: int = 0) -> Any:
        """With `models`, it is what a `__getstate__` gave: that may hold those, and must come back in its own types."""

        def inner(value: Any, key: str = "") -> Any:
            return self.pack(value, name + key, models, level + 1)

        def is_a(cls: type, wider: Any = None) -> bool:
            return type(data) is cls or (models is None and isinstance(data, wider or cls))

        if level > _MOST_LEVELS:
            raise NetspecError(f"{show(name)} is nested deeper than {_MOST_LEVELS} levels, or contains itself")
        if isinstance(data, float):
            return {"float": repr(float(data))}
        if data is None or any(map(is_a, (bool, int, str))):
            return data
        if _is_tensor(data):
            return {"tensor" if data.ndim or isinstance(data, np.generic) else "array": self._add(name, data)}
        if is_a(dict, Mapping) and all(isinstance(key, str) for key in data):
            return {"dict": {key: inner(value, f"/{key}") for key, value in list(data.items())}}
        if is_a(list) and len(data) > _LONG and _are_numbers(data):
            return {"list": self._add(name, np.array(data))}
        if is_a(list) or is_a(tuple):
            items = [inner(value) for value in data]
            return {"tuple": items} if isinstance(data, tuple) else items
        for prefix, model in (models or {}).items():
            if is_model(data) and identity(data) == identity(model):
                return {"model": prefix}
        if models and isinstance(data, Origin):
            return None
        raise NetspecError(
            f"{show(name)} holds {show(data)}; "
            "plain data is numbers, text, arrays, lists, tuples and dicts with text keys"
        )

    def _add(self, name: str, array: Any) -> str:
        key = f"{name}#{len(self.tensors)}".encode(errors="backslashreplace").decode()
        self.tensors[key] = np.asarray(array)
        return key


def _is_tensor(data: Any) -> bool:
    is_array = type(data) in (np.ndarray, np.memmap, np.matrix) or isinstance(data, np.generic)
    return is_array and data.dtype.kind in "fiub" and data.dtype.itemsize <= 8


def _are_numbers(items: list[Any]) -> bool:
    kinds = set(map(type, items))
    if kinds == {int}:
        return min(items) >= -(2**63) and max(items) < 2**63
    return kinds == {bool} or kinds <= {float, np.float64}


def unpack(data: Any, tensors: Tensors) -> Any:
    """Takes each tensor that it uses out of `tensors`."""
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


def with_models(state: Any, models: Mapping[str, Any]) -> Any:
    """What `unpack` gave, with the models that it stands for."""
    return map_leaves(lambda value: models[value.prefix] if isinstance(value, _Held) else value, state)
