"""PyTorch's tensors, modules, optimizers, schedulers and generators."""

import copy
import functools
from typing import Any

from netspec.copies.attributes import ABSENT, set_attribute
from netspec.copies.contents import library
from netspec.copies.marks import mark_of
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, require
from netspec.core.nests import ATOMS, leaves
from netspec.io.kinds.base import (
    Accessed,
    Kind,
    Node,
    Place,
    Reader,
    Unholdable,
    Writer,
    cannot_make,
    require_class,
)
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
        if (
            value.layout != torch.strided
            or value.is_meta
            or value.is_quantized
            or torch.nn.parameter.is_lazy(value)
        ):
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
            "grad": writer.write(value.grad, place.at(".grad")) if is_trainable else None,
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        tensor = self._read_values(node, existing, reader)
        if node["requires_grad"]:
            _set_gradient(tensor, node["grad"], reader)
        return tensor

    def _read_values(self, node: Node, existing: Any, reader: Reader) -> Any:
        torch = _torch()
        stored = torch.from_numpy(reader.tensor(node["tensor"])).to(_dtype(node["dtype"]))
        if not self.takes(existing):
            return self._new(node, stored, _available(node["device"]))
        fits = (existing.shape, existing.dtype) == (stored.shape, stored.dtype)
        if not fits and existing.requires_grad and existing.is_leaf:
            were, are = ((str(x.dtype), tuple(x.shape)) for x in (stored, existing))
            raise NetspecError(f"its dtype and shape were {were}, but the given tensor's are {are}")
        is_writable = (
            existing.is_leaf and 0 not in existing.stride() and not existing.is_inference()
        )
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


def _set_gradient(tensor: Any, node: Node | None, reader: Reader) -> None:
    """A run may stop while it accumulates gradients."""
    reader.on_failure(functools.partial(setattr, tensor, "grad", tensor.grad))
    tensor.grad = None if node is None else reader.read(node).to(tensor.device)


def _available(device: str) -> str:
    """The device, if this machine has it, and else the CPU."""
    wanted = _torch().device(device)
    module = getattr(_torch(), wanted.type, None)
    has_it = hasattr(module, "device_count") and (wanted.index or 0) < module.device_count()  # type: ignore[union-attr]
    return device if has_it else "cpu"


class StateDict(Accessed):
    """A scheduler, a gradient scaler, or anything else of PyTorch's that has a `state_dict`."""

    name = "torch_state_dict"

    def takes(self, value: Any) -> bool:
        is_torch_s = any(library(base) == "torch" for base in type(value).__mro__)
        return is_torch_s and all(
            hasattr(type(value), name) for name in ("state_dict", "load_state_dict")
        )

    def get_state(self, value: Any) -> Any:
        return copy.deepcopy(value.state_dict())

    def set_state(self, value: Any, state: Any) -> None:
        try:
            value.load_state_dict(state)
        except RuntimeError as error:
            raise NetspecError(" ".join(str(error).split())) from error

    def write_state(self, value: Any, place: Place, writer: Writer) -> Node:
        node = super().write_state(value, place, writer)
        for tensor in filter(Tensor().takes, leaves(dict(value.state_dict()))):
            writer.note_weights(_numbers(tensor), place)
        return node


class Module(StateDict):
    """Beside its `state_dict`, what that leaves out: modes, frozen parameters, and the attributes of its own."""

    name = "torch_module"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "nn", "Module")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        pattern = None if writer.has_counterpart(value, place) else writer.made_like(value)
        node = (
            self.write_state(value, place, writer)
            if pattern
            else super().write(value, place, writer)
        )
        node["like"] = (
            pattern  # a later copy of a module, such as a target network, is made from that one
        )
        node["grads"] = [writer.write(x.grad, place.at(".grad")) for x in value.parameters()]
        node["frozen"] = [name for name, x in value.named_parameters() if not x.requires_grad]
        node["modules"] = []
        for path, module in value.named_modules():
            within = place.at(f".{path}") if path else place
            attributes = {
                name: writer.write(x, within.at(f".{name}"))
                for name, x in _other_state(module).items()
            }
            node["modules"].append(
                {"path": path, "class": type(module).__name__, "attributes": attributes}
            )
        return node

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if node["like"] and self.takes(pattern := reader.made(node["like"])):
            existing = (
                existing
                if mark_of(existing).kind == mark_of(pattern).kind
                else copy.deepcopy(pattern)
            )
        module = super().read(node, existing, reader)
        reader.begin(node, module)
        for (name, parameter), grad in zip(module.named_parameters(), node["grads"], strict=True):
            _set_gradient(parameter, grad, reader)
            reader.on_failure(functools.partial(parameter.requires_grad_, parameter.requires_grad))
            parameter.requires_grad_(name not in node["frozen"])
        submodules = dict(module.named_modules())
        for stored in node["modules"]:
            submodule = submodules[stored["path"]]
            require_class(stored["class"], submodule)
            for name, inner in stored["attributes"].items():
                before = _other_state(submodule).get(name, ABSENT)
                reader.on_failure(functools.partial(_set, submodule, name, before))
                _set(submodule, name, reader.read(inner, before))
        return module


class Optimizer(StateDict):
    """Its state goes by the positions of its parameters, so the file also says which those are."""

    name = "torch_optimizer"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "optim", "Optimizer")

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        trained: list[list[Node | None]] = []
        groups = [group["params"] for group in value.param_groups]

        def refer(parameter: Any) -> Node | None:
            is_only_here = place.owner is not None and not (
                writer.was_made(parameter) or writer.was_given(parameter)
            )
            return writer.reference_to(parameter) or (
                writer.write(parameter, place) if is_only_here else None
            )

        writer.at_the_end(lambda: trained.extend(list(map(refer, group)) for group in groups))
        shapes = [[list(x.shape) for x in group] for group in groups]
        return super().write(value, place, writer) | {"trained": trained, "shapes": shapes}

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        if not self.takes(existing):
            raise cannot_make(node["class"])
        require_class(node["class"], existing)
        reader.at_the_end(lambda: self._fill(node, existing, reader))
        return existing

    def _fill(self, node: Node, optimizer: Any, reader: Reader) -> None:
        before = {"param_groups": optimizer.param_groups, "state": optimizer.state}
        reader.on_failure(lambda: vars(optimizer).update(before))
        groups = [
            [reference and reader.referenced(reference) for reference in group]
            for group in node["trained"]
        ]
        if all(x is not None for group in groups for x in group):
            optimizer.param_groups = [
                optimizer.param_groups[0] | {"params": group} for group in groups
            ]
        if [[list(x.shape) for x in group["params"]] for group in optimizer.param_groups] != node[
            "shapes"
        ]:
            raise NetspecError(
                "the given optimizer has parameters of other shapes than the stored one"
            )
        self.set_state(optimizer, reader.read(node["state"]))


def _other_state(module: Any) -> dict[str, Any]:
    own = {name: x for name, x in vars(module).items() if name not in vars(_torch().nn.Module())}
    if library(type(module)) == "torch":  # whose other attributes follow from its parameters
        own = {name: x for name, x in own.items() if type(x) in ATOMS and not name.startswith("_")}
    buffers = {
        name: module._buffers[name]
        for name in sorted(getattr(module, "_non_persistent_buffers_set", ()))
    }
    return own | buffers | {"training": module.training}


def _set(module: Any, name: str, value: Any) -> None:
    if name in module._buffers:
        module._buffers[name] = value
    elif name == "training":
        module.training = value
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
    Simple(
        "torch_device",
        lambda x: is_a(x, "torch", "device"),
        str,
        lambda x: _torch().device(_available(x)),
    ),
    Simple("torch_size", lambda x: is_a(x, "torch", "Size"), list, lambda x: _torch().Size(x)),
    Tensor(),
    Module(),
    Optimizer(),
    StateDict(),
    Generator(),
)
