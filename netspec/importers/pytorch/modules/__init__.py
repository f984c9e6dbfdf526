"""Imports an `nn.Module` as a network of ordinary layers.

The idea is to call a copy of the module on one row, and to record the operators that PyTorch runs.
That list looks the same for an eager, a scripted and a traced module, and has no branches or loops.
It goes through PyTorch's exporter to the importer of ONNX files, and the network that comes of it
is compared with the module.

| Module | Job |
|---|---|
| `attributes` | Lists all that a module holds, and copies it |
| `recording` | Records the operators of one call, and what each tensor depends on |
| `function` | The module as a function of named arrays, with its memory among them |
| `rows` | Finds the batch axis of each input and output |
| `export` | Plays a recording to the exporter, with the `rewrites` of some operators |
| `convert` | Takes those steps in turn |
"""

from typing import Any

from netspec.core.errors import NetspecError, at, expected
from netspec.core.imports import is_a, require
from netspec.core.kinds import SIZE
from netspec.importers.guards import Unreadable
from netspec.networks import ImportedNetwork
from netspec.specs import limits

__all__ = ["checked_module", "from_torch"]


def from_torch(
    module: Any, *example_inputs: Any, max_bytes: int = limits.SNAPSHOT_BYTES
) -> ImportedNetwork:
    """Converts a PyTorch module, eager or scripted, to an `ImportedNetwork` with its weights.

    The network computes what the module does in eval mode, and is checked against it. The module is
    not changed.

    Args:
        module: The `nn.Module`.
        *example_inputs: The arguments of one call: tensors or NumPy arrays, which may be in tuples
            and dicts. Any other value, such as a flag, becomes a constant.
        max_bytes: A limit on the size of the weights, and of the arrays computed for one input.

    Raises:
        NetspecError: The module cannot be converted, or the result differs from it.
    """
    with at("module"):
        module = checked_module(module)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    from netspec.importers.pytorch.modules.convert import convert

    try:
        return convert(module, example_inputs, max_bytes)
    except Unreadable as error:
        name = getattr(module, "original_name", type(module).__name__)
        raise NetspecError(f"cannot import the module {name}: {error}") from error


def checked_module(module: Any) -> Any:
    """A user's module, without the wrapper of `torch.compile`. Raises if it cannot be imported."""
    if not is_a(module, "torch", "nn", "Module"):
        hint = "open a TorchScript file with torch.jit.load" if isinstance(module, str) else ""
        raise expected("an instance of torch.nn.Module", module, hint)
    require("onnx", "importing a PyTorch module")
    return getattr(module, "_orig_mod", module)
