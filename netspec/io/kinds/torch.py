"""PyTorch's tensors, generators, dtypes, devices and sizes. `torch_modules` has the rest."""

from typing import Any

from numpy.typing import NDArray

from netspec.core.errors import NetspecError
from netspec.core.imports import is_a, require
from netspec.io.kinds.base import Kind, Place, Reader, Unholdable, WithState, Writer
from netspec.io.kinds.data import Simple
from netspec.io.schema import HasBirthplace, Stored


def import_torch() -> Any:
    return require("torch", "opening a file that holds PyTorch's state")


def to_numpy(tensor: Any) -> NDArray[Any]:
    """A float type that is narrower than float32, which NumPy may lack, is widened exactly."""
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.numpy()


class TensorFields(HasBirthplace, total=False):
    tensor: str
    dtype: str
    device: str
    requires_grad: bool
    is_parameter: bool
    in_place: bool  # whether the reader may write it into a tensor that merely lies at its place
    grad: Stored


class Tensor(Kind[TensorFields]):
    name = "torch_tensor"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "Tensor")

    def write(self, value: Any, place: Place, writer: Writer) -> TensorFields:
        if not _is_dense_with_values(value):
            raise Unholdable(place, "it is a tensor that is sparse, quantized or without values")
        numbers = to_numpy(value)
        is_trainable = _is_trainable(value)
        if is_trainable:
            writer.note_weights(numbers, place)
        return {
            "tensor": writer.add_tensor(numbers, place),
            "dtype": str(value.dtype),
            "device": str(value.device),
            "requires_grad": is_trainable,
            "is_parameter": isinstance(value, import_torch().nn.Parameter),
            # An attribute's later tensor must not go into the constructor's, which may be a view.
            "in_place": is_trainable or place.owner is None,
            "grad": writer.write(value.grad, place.at(".grad")) if is_trainable else None,
        }

    def read(self, node: TensorFields, existing: Any, reader: Reader) -> Any:
        numbers = reader.take_tensor(node["tensor"])
        stored = import_torch().from_numpy(numbers).to(_dtype_named(node["dtype"]))
        if self.takes(existing):
            tensor = _restore_or_replace(node, stored, existing, reader)
        else:
            tensor = _new_tensor(node, stored, _device_or_cpu(node["device"]))
        if node["requires_grad"]:
            restore_gradient(tensor, node["grad"], reader)
        return tensor


def _is_dense_with_values(tensor: Any) -> bool:
    torch = import_torch()
    if tensor.layout != torch.strided or tensor.is_quantized:
        return False
    return not tensor.is_meta and not torch.nn.parameter.is_lazy(tensor)


def _is_trainable(tensor: Any) -> bool:
    return tensor.requires_grad and tensor.is_leaf


def _restore_or_replace(node: TensorFields, stored: Any, existing: Any, reader: Reader) -> Any:
    """`existing` with the stored values if they may go there, or else a new one on its device."""
    stored_form = (str(stored.dtype), tuple(stored.shape))
    given_form = (str(existing.dtype), tuple(existing.shape))
    fits = stored_form == given_form
    if not fits and _is_trainable(existing):  # an optimizer would go on training the old one
        raise NetspecError(
            f"its dtype and shape were {stored_form}, but the given tensor's are {given_form}"
        )
    # A stride of 0 is that of an expanded tensor, whose entries share their memory.
    is_writable = existing.is_leaf and 0 not in existing.stride() and not existing.is_inference()
    if not (fits and is_writable and (node["in_place"] or "made" in node)):
        return _new_tensor(node, stored, existing.device)
    before = existing.detach().clone()
    required_grad = existing.requires_grad
    reader.on_failure(lambda: _assign(existing, before, required_grad))
    _assign(existing, stored, node["requires_grad"])
    return existing


def _new_tensor(node: TensorFields, stored: Any, device: Any) -> Any:
    tensor = stored.to(device)
    if node["is_parameter"]:
        return import_torch().nn.Parameter(tensor, node["requires_grad"])
    return tensor.requires_grad_(node["requires_grad"])


def _assign(tensor: Any, values: Any, requires_grad: bool) -> None:
    with import_torch().no_grad():
        tensor.copy_(values)
    tensor.requires_grad_(requires_grad)


def restore_gradient(tensor: Any, node: Stored, reader: Reader) -> None:
    """Sets `tensor.grad`, which a file keeps because a run may stop while it accumulates them."""
    before = tensor.grad
    reader.on_failure(lambda: setattr(tensor, "grad", before))
    tensor.grad = None if node is None else reader.read(node).to(tensor.device)


def _dtype_named(name: str) -> Any:
    torch = import_torch()
    dtype = getattr(torch, name.removeprefix("torch."))
    if not isinstance(dtype, torch.dtype):
        raise NetspecError(f"PyTorch has no dtype {name!r}")
    return dtype


def _device_or_cpu(name: str) -> Any:
    """The device of that name if this machine has it, and else the CPU."""
    torch = import_torch()
    device = torch.device(name)
    backend: Any = getattr(torch, device.type, None)  # such as `torch.cuda`
    count = backend.device_count() if hasattr(backend, "device_count") else 0
    return device if (device.index or 0) < count else torch.device("cpu")


class Generator(WithState):
    name = "torch_generator"
    can_be_made = True

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "Generator")

    def get_state(self, value: Any) -> Any:
        return {"device": str(value.device), "state": value.get_state().numpy()}

    def set_state(self, value: Any, state: Any) -> None:
        value.set_state(import_torch().from_numpy(state["state"]))

    def make(self, state: Any) -> Any:
        return import_torch().Generator(state["device"])


KINDS = (
    Simple("torch_dtype", lambda value: is_a(value, "torch", "dtype"), str, _dtype_named),
    Simple("torch_device", lambda value: is_a(value, "torch", "device"), str, _device_or_cpu),
    Simple(
        "torch_size",
        takes=lambda value: is_a(value, "torch", "Size"),
        to_json=list,
        from_json=lambda sizes: import_torch().Size(sizes),
    ),
    Tensor(),
    Generator(),
)
