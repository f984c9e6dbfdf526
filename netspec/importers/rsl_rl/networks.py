"""Lays out what every network of rsl_rl has: a normalizer, then any memory, then a body.

The body is an MLP or a `ResidualMLP`. Its last linear module is kept apart, since what becomes of
that depends on the model.
"""

import itertools
from typing import NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.core.plain import Spec
from netspec.importers.guards import Unreadable
from netspec.importers.rsl_rl.checkpoint import Checkpoint, Place
from netspec.importers.stacks.activations import Activation
from netspec.importers.stacks.blueprints import Weights
from netspec.importers.stacks.stack import Stack, Weight
from netspec.importers.stacks.tensors import Linear, Tensor, Tensors

BY_EXPORT = "export the policy to ONNX with rsl_rl, and import that"

_STD_EPSILON = 0.01  # no version has a setting for it


class Parts(NamedTuple):
    """One network, in pieces.

    Attributes:
        input_size: The width of what the memory, or else the body, reads.
        hidden: The body, up to `output`.
        trailing: How many modules with no tensors follow `output`; None if the file does not say.
    """

    input_size: int
    memory: Stack
    hidden: Stack
    output: Linear
    trailing: int | None


class Normalizer(NamedTuple):
    """A model's options and weights for normalizing. Both are empty if it does not."""

    options: Spec
    weights: Weights


def read_parts(checkpoint: Checkpoint, place: Place, activation: Activation) -> Parts:
    if checkpoint.has_tensors_in(place.cnns):
        raise Unreadable(
            f"{show(place.cnns)} is a CNN, whose strides, padding and pooling a checkpoint does "
            f"not hold; {BY_EXPORT}"
        )
    tensors = checkpoint.tensors
    memory = _memory(tensors, place.memory)
    hidden = Stack()
    if is_residual(checkpoint, place):
        first = _add_residual_body(hidden, tensors, place.body)
        output = tensors.linear(f"{place.body}.output_layer")
        trailing: int | None = 0
    else:
        # With no such module, taking the first one raises, and names it.
        modules = tensors.linear_modules_in(place.body) or [f"{place.body}.0"]
        linears = [tensors.linear(module) for module in modules]
        hidden.add_hidden(linears[:-1], activation)
        first = linears[0]
        output = linears[-1]
        trailing = _modules_from(checkpoint, place.body, start=2 * len(linears) - 1)

    input_size = first.weight.shape[1]
    if memory.layers:
        input_size = len(memory.weights[f"{memory.layers[0]['name']}/W_x"].array)
    return Parts(input_size, memory, hidden, output, trailing)


def is_residual(checkpoint: Checkpoint, place: Place) -> bool:
    return checkpoint.has_tensors_in(f"{place.body}.input_layer")


def _modules_from(checkpoint: Checkpoint, sequential: str, start: int) -> int | None:
    """How many modules a `Sequential` has from the index `start` on; None if it lists none."""
    if sequential not in checkpoint.modules:
        return None
    end = next(i for i in itertools.count(start) if f"{sequential}.{i}" not in checkpoint.modules)
    return end - start


def read_normalizer(checkpoint: Checkpoint, module: str) -> Normalizer:
    """An `EmpiricalNormalization`, which gives (x - mean) / (std + 0.01)."""
    if not checkpoint.has_tensors_in(module):
        return Normalizer({}, {})
    tensors = checkpoint.tensors
    mean = tensors.take(f"{module}._mean", ranks=(2,))
    std = tensors.take(f"{module}._std", ranks=(2,))
    tensors.take(f"{module}._var", ranks=(2,))  # the square of `std`
    count = _take_count(checkpoint, f"{module}.count")
    weights = {
        "normalizer/mean": Weight(module, mean.ravel()),
        "normalizer/std": Weight(module, std.ravel()),
        "normalizer/count": Weight(module, count),
    }
    options = {"normalize_observations": True, "observation_std_epsilon": _STD_EPSILON}
    return Normalizer(options, weights)


def _take_count(checkpoint: Checkpoint, key: str) -> Tensor:
    """The first releases of version 2 saved no count, and went on from 0."""
    count = checkpoint.stored.get(key, np.zeros((), int))
    is_number = isinstance(count, np.ndarray) and count.size == 1 and count.dtype.kind in "iuf"
    if not is_number or not 0 <= count.item() < 2**63:
        raise Unreadable(f"{show(key)} should be a count")
    checkpoint.tensors.ignore(key)
    return count.reshape(1).astype(np.float32)


def _memory(tensors: Tensors, module: str) -> Stack:
    """A layer for each cell of an LSTM or a GRU; none if there is no such module."""
    memory = Stack()
    while f"{module}.weight_ih_l{len(memory.layers)}" in tensors:
        _add_cell(memory, tensors, module, index=len(memory.layers))
    return memory


def _add_cell(memory: Stack, tensors: Tensors, module: str, index: int) -> None:
    """The gates come in netspec's order, and an episode starts from zeros."""
    params = {
        "W_x": tensors.take(f"{module}.weight_ih_l{index}", ranks=(2,)).T,
        "W_h": tensors.take(f"{module}.weight_hh_l{index}", ranks=(2,)).T,
        "b": tensors.take(f"{module}.bias_ih_l{index}", ranks=(1,)),
        "b_h": tensors.take(f"{module}.bias_hh_l{index}", ranks=(1,)),
    }
    units = len(params["W_h"])
    widths = {array.shape[-1] for array in params.values()}
    if widths == {4 * units}:
        memory.add("lstm", f"lstm_{index}", num_units=units, hidden_bias=True, forget_bias=0)
        params["c0"] = np.zeros(units)
    elif widths == {3 * units}:
        memory.add("gru", f"gru_{index}", num_units=units, hidden_bias=True)
        # netspec's update gate is 1 minus PyTorch's, and 1 - σ(x) is σ(-x).
        signs = np.repeat(np.array([1, -1, 1], np.float32), units)
        params = {name: array * signs for name, array in params.items()}
    else:
        raise Unreadable(f"the tensors of {show(module)} fit neither an LSTM nor a GRU")
    memory.set_weights(memory.last_name, module, h0=np.zeros(units), **params)


def _add_residual_body(body: Stack, tensors: Tensors, module: str) -> Linear:
    """Adds a `ResidualMLP` up to its output layer, and gives its first linear module."""
    first = tensors.linear(f"{module}.input_layer", needs_bias=False)
    _add_batch_norm(body, "input_norm", tensors, f"{module}.input_norm")
    body.add_dense("input_layer", first)
    for index in itertools.count():
        block = f"{module}.blocks.{index}"
        if f"{block}.linear1.weight" not in tensors:
            break
        shortcut = body.last_name
        for half in (1, 2):
            linear = tensors.linear(f"{block}.linear{half}", needs_bias=False)
            body.add_dense(f"block_{index}_linear_{half}", linear)
            norm = f"block_{index}_norm_{half}"
            _add_batch_norm(body, norm, tensors, f"{block}.norm{half}", nonlinearity="relu")
        body.add("sum", f"block_{index}", incoming=[shortcut, body.last_name])
    body.add("rms_norm", "output_norm", epsilon=1e-6)
    gamma = tensors.take(f"{module}.output_norm.weight", ranks=(1,))
    body.set_weights("output_norm", f"{module}.output_norm", gamma=gamma)
    return first


def _add_batch_norm(
    body: Stack, name: str, tensors: Tensors, module: str, nonlinearity: str | None = None
) -> None:
    body.add("batch_norm", name, epsilon=1e-5, decay=0.99, nonlinearity=nonlinearity)
    keys = {"gamma": "weight", "beta": "bias", "mean": "running_mean", "variance": "running_var"}
    params = {param: tensors.take(f"{module}.{key}", ranks=(1,)) for param, key in keys.items()}
    body.set_weights(name, module, **params)
    tensors.ignore(f"{module}.num_batches_tracked")
