"""PyTorch's tensors, modules, optimizers, schedulers and generators."""

import copy
from typing import Any

from netspec.core.copies.attributes import ABSENT, set_attribute
from netspec.core.copies.contents import library
from netspec.core.errors import NetspecError
from netspec.core.imports import require
from netspec.core.nests import ATOMS, leaves
from netspec.io.kinds.base import Accessed, Kind, Node, Place, Reader, Unholdable, Writer, is_a
from netspec.io.kinds.data import Simple


def _torch() -> Any:
    return require("torch", "opening a file that holds PyTorch's state")


def _dtype(name: str) -> Any:
    dtype = getattr(_torch(), name.removeprefix("torch."))
    if not isinstance(dtype, _torch().dtype):
        raise NetspecError(f"PyTorch has no dtype {name!r}")
    return dtype


def _numbers(tensor: Any) -> Any:
    """As a NumPy array. The types that NumPy lacks are narrower than float32, which so holds them exactly."""
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if is_narrow else tensor).numpy()


class Tensor(Kind):
    name = "torch_tensor"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "Tensor")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        torch = _torch()
        if value.layout != torch.strided or value.is_meta or value.is_quantized or torch.nn.parameter.is_lazy(value):
            raise Unholdable(place, "it is a tensor that is sparse, quantized or without values")
        is_trainable = value.requires_grad and value.is_leaf
        if is_trainable:
            writer.note_weights(_numbers(value), place)
        return {
            "tensor": writer.add_tensor(_numbers(value), place),
            "dtype": str(value.dtype),
            "device": str(value.device),
            "requires_grad": is_trainable,
            "is_parameter": isinstance(value, torch.nn.Parameter),
            # A new tensor in an attribute must not be written into the constructor's, which may be a view.
            "in_place": is_trainable or place.owner is None,
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        torch = _torch()
        stored = torch.from_numpy(reader.tensor(node["tensor"])).to(_dtype(node["dtype"]))
        if not self.takes(existing):
            return self._new(node, stored, _available(node["device"]))
        fits = (existing.shape, existing.dtype) == (stored.shape, stored.dtype)
        if not fits and existing.requires_grad and existing.is_leaf:
            were, are = ((str(x.dtype), tuple(x.shape)) for x in (stored, existing))
            raise NetspecError(f"its dtype and shape were {were}, but the given tensor's are {are}")
        is_writable = existing.is_leaf and 0 not in existing.stride() and not existing.is_inference()
        if not (fits and is_writable and (node["in_place"] or "made" in node)):
            return self._new(node, stored, existing.device)
        before, was_trainable = existing.detach().clone(), existing.requires_grad
        reader.on_failure(lambda: _assign(existing, before, was_trainable))
        return _assign(existing, stored, node["requires_grad"])

    def _new(self, node: Node, stored: Any, device: Any) -> Any:
        if node["is_parameter"]:
            return _torch().nn.Parameter(stored.to(device), node["requires_grad"])
        return stored.to(device).requires_grad_(node["requires_grad"])


def _assign(tensor: Any, values: Any, requires_grad: bool) -> Any:
    with _torch().no_grad():
        tensor.copy_(values)
    return tensor.requires_grad_(requires_grad)


def _available(device: str) -> str:
    """The device, if this machine has it, and else the CPU."""
    wanted = _torch().device(device)
    module = getattr(_torch(), wanted.type, None)
    has_it = hasattr(module, "device_count") and (wanted.index or 0) < module.device_count()  # type: ignore[union-attr]
    return device if has_it else "cpu"


class StateDict(Accessed):
    """An optimizer, a scheduler or a gradient scaler."""

    name = "torch_state_dict"

    def takes(self, value: Any) -> bool:
        is_torch_s = any(library(base) == "torch" for base in type(value).__mro__)
        return is_torch_s and all(hasattr(type(value), name) for name in ("state_dict", "load_state_dict"))

    def get_state(self, value: Any) -> Any:
        return copy.deepcopy(value.state_dict())

    def set_state(self, value: Any, state: Any) -> None:
        try:
            value.load_state_dict(state)
        except RuntimeError as error:
            raise NetspecError(" ".join(str(error).split())) from error

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        for tensor in filter(Tensor().takes, leaves(dict(value.state_dict()))):
            writer.note_weights(_numbers(tensor), place)
        return super().write(value, place, writer)


class Module(StateDict):
    """Beside its `state_dict`, what that leaves out: modes, frozen parameters, and the attributes of its own."""

    name = "torch_module"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "nn", "Module")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        node = super().write(value, place, writer)
        node["frozen"] = [name for name, x in value.named_parameters() if not x.requires_grad]
        node["attributes"] = {}
        for path, module in value.named_modules():
            within = place.at(f".{path}") if path else place
            found = _other_state(module).items()
            node["attributes"][path] = {name: writer.write(x, within.at(f".{name}")) for name, x in found}
        return node

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        module = super().read(node, existing, reader)
        reader.begin(node, module)
        for name, parameter in module.named_parameters():
            reader.on_failure(lambda x=parameter, before=parameter.requires_grad: x.requires_grad_(before))  # type: ignore[misc]
            parameter.requires_grad_(name not in node["frozen"])
        for path, attributes in node["attributes"].items():
            submodule = module.get_submodule(path)
            for name, inner in attributes.items():
                before = _other_state(submodule).get(name, ABSENT)
                reader.on_failure(lambda x=submodule, name=name, before=before: _set(x, name, before))  # type: ignore[misc]
                _set(submodule, name, reader.read(inner, before))
        return module


def _other_state(module: Any) -> dict[str, Any]:
    own = {name: x for name, x in vars(module).items() if name not in vars(_torch().nn.Module())}
    if library(type(module)) == "torch":  # whose other attributes follow from its parameters
        own = {name: x for name, x in own.items() if type(x) in ATOMS and not name.startswith("_")}
    buffers = {name: module._buffers[name] for name in sorted(module._non_persistent_buffers_set)}
    return own | buffers | {"training": module.training}


def _set(module: Any, name: str, value: Any) -> None:
    if name in module._buffers:
        module._buffers[name] = value
    else:
        set_attribute(module, name, value)


class Generator(Accessed):
    name = "torch_generator"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "Generator")

    def get_state(self, value: Any) -> Any:
        return {"device": str(value.device), "state": value.get_state().numpy()}

    def set_state(self, value: Any, state: Any) -> None:
        value.set_state(_torch().from_numpy(state["state"]))

    def make(self, node: Node, state: Any) -> Any:
        return _torch().Generator(state["device"])


KINDS = (
    Simple("torch_dtype", lambda x: is_a(x, "torch", "dtype"), str, _dtype),
    Simple("torch_device", lambda x: is_a(x, "torch", "device"), str, lambda x: _torch().device(_available(x))),
    Simple("torch_size", lambda x: is_a(x, "torch", "Size"), list, lambda x: _torch().Size(x)),
    Tensor(),
    Module(),
    StateDict(),
    Generator(),
)
