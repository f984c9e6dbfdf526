"""Hands a forward pass to `torch.compile`, which imports this module as it traces one.

TorchDynamo reads Python's bytecode, and gives up at much that a model does between its operations.
So it is shown one function of tensors, which it does not enter. The stage after it runs that
function on stand-ins for the tensors and records the operations, a user's layers' included.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._dynamo import nonstrict_trace

from netspec.core.nests import map_leaves
from netspec.interop.torch.forward import FORWARDS, Arguments, Forward, store
from netspec.interop.torch.watching import for_a_graph

_SETTINGS = (bool, int, float, str, type(None))


def run_traced(
    module: Any, forward: Forward, tensors: Sequence[torch.Tensor], arguments: Arguments
) -> Any:
    """`forward(tensors, arguments)`, in a form that Dynamo can read."""
    if arguments.named.get("seed") is not None:
        return _run_outside_the_graph(forward, tensors, arguments)
    tensors = [for_a_graph(tensor) for tensor in tensors]
    args, named = map_leaves(_as_tensor, (arguments.args, arguments.named))
    # Dynamo compiles again when a value that it has read changes, such as `rescale_actions` or a
    # number that a user's method takes from its model.
    attributes = module.model.__dict__.values()
    settings = [f"{value}" for value in attributes if type(value) in _SETTINGS]
    values = tensors
    if forward.storage.has_live_variables:
        zero = _synchronize(tensors[0].detach(), id(module))
        values = [tensor + zero for tensor in tensors]  # so that they are read after it
    modes = (arguments.training, arguments.training_layers)
    result, statistics = _run(id(module), settings, values, args, named, *modes)
    store(statistics, tensors)
    return result


@torch.compiler.disable(  # type: ignore[untyped-decorator]
    reason="a compiled graph cannot take seed=; leave it out, and call torch.manual_seed"
)
def _run_outside_the_graph(forward: Forward, *arguments: Any) -> Any:
    return forward(*arguments)


def _as_tensor(value: Any) -> Any:
    return torch.as_tensor(value) if isinstance(value, np.ndarray) else value


@nonstrict_trace  # type: ignore[untyped-decorator]
def _run(module_id: int, settings: list[str], tensors: list[torch.Tensor], *arguments: Any) -> Any:
    return FORWARDS[module_id].run(tensors, Arguments(*arguments))


@torch.library.custom_op("netspec::synchronize", mutates_args=())  # type: ignore[untyped-decorator]
def _synchronize(like: torch.Tensor, module_id: int) -> torch.Tensor:
    """Fetches what was assigned to the model's TensorFlow variables, at each call. Gives 0."""
    FORWARDS[module_id].storage.synchronize()
    return like.new_zeros(())


_synchronize.register_fake(lambda like, module_id: like.new_zeros(()))
