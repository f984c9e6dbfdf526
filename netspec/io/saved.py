"""The saved file: a spec and named tensors."""

from typing import Any

import numpy as np

from netspec.core import limits
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.parameterized import vectors_of
from netspec.core.serializable import Serializable
from netspec.core.specs import Path, build
from netspec.io import container


def save(model: Serializable, path: Path) -> None:
    """Writes a model as one safetensors file, atomically. It holds no episode, random or optimizer state."""
    if not isinstance(model, Serializable) or not (hasattr(model, "get_param_values") or vectors_of(model)):
        raise expected("a model, and then a path", model, "optimizers and other state go in Checkpoints")
    spec, tensors = model.to_spec(), container.Tensors()
    for prefix, part in vectors_of(model).items():
        layout, values = part._storage.layout, part._storage.read()
        layout.require_finite(values, "a saved model's parameters")
        tensors |= {prefix + name: view for name, view in layout.views(values).items()}
    container.write(path, {"spec": spec}, tensors)


def load(path: Path, *, max_params: int = limits.PARAMS) -> Any:
    """The model in a saved file, whole, or else a `LoadError`. It runs no code from the file."""
    record, tensors = container.read(path)
    if "spec" not in record:
        raise container.load_error(path, "a checkpoint, not a saved model; use netspec.Checkpoints to restore it")
    try:
        model = build_stored(record["spec"], max_params)
        parts = vectors_of(model)
        _require_shapes(
            {prefix + r.name: r.shape for prefix, x in parts.items() for r in x._storage.layout.records}, tensors
        )
        for prefix, part in parts.items():
            layout = part._storage.layout
            values = np.concatenate([tensors.pop(prefix + record.name).ravel() for record in layout.records])
            layout.require_finite(values, "parameters")
            part._storage.write(values, layout)
    except NetspecError as error:
        raise container.load_error(path, str(error)) from error
    return model


def build_stored(spec: Any, max_params: int) -> Any:
    if not isinstance(spec, dict):
        raise SpecError("its spec is not a mapping")
    return build(spec, max_params=max_params)


def _require_shapes(shapes: dict[str, tuple[int, ...]], tensors: container.Tensors) -> None:
    for name in shapes.keys() ^ tensors.keys():
        raise NetspecError(f"the tensor {show(name)} is {'missing' if name in shapes else 'not part of the model'}")
    for name, tensor in tensors.items():
        if tensor.shape != shapes[name] or tensor.dtype != np.float32:
            raise NetspecError(
                f"{show(name)} is {tensor.dtype} of shape {tensor.shape}, expected float32 of shape {shapes[name]}"
            )
