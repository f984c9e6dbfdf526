"""One forward pass of a module, as a function of its tensors and its arguments.

`Forward.run` takes any call, through the model's own method. That checks its arguments and binds
the layers anew each time, which adds a fifth to the time of a small network. So the usual call, one
batch of rows into a feed-forward model, has a shortcut whose layers are bound ahead of time.
"""

import contextlib
import inspect
import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from netspec.core.nests import map_leaves
from netspec.engine.graph import SubgraphCall
from netspec.engine.module_call import ModuleCall
from netspec.engine.powered import LayersPowered, graph_of
from netspec.engine.signatures import whole_vector
from netspec.interop.torch.methods import method_of
from netspec.interop.torch.observations import flattened
from netspec.interop.torch.tensors import tensors_of
from netspec.layers.base import bind_forward
from netspec.layers.normalization import decayed
from netspec.models.observer import Observer
from netspec.ops.backends.base import Backend
from netspec.ops.backends.torch import BACKEND
from netspec.ops.backends.torch_operands import PRECISION
from netspec.params.parameterized import storage_of
from netspec.params.views import is_target

FORWARDS: "weakref.WeakValueDictionary[int, Forward]" = weakref.WeakValueDictionary()
"""By the `id` of its module, since a compiled graph can only hold numbers and tensors."""


class Arguments(NamedTuple):
    """What a module was called with, and in which mode.

    Attributes:
        training: The module's own mode.
        training_layers: The names of the layers that are in training mode.
    """

    args: tuple[Any, ...]
    named: dict[str, Any]
    training: bool
    training_layers: list[str]


class _Bound(NamedTuple):
    """The whole graph as a function, on these very tensors."""

    tensors: Sequence[torch.Tensor]
    run: SubgraphCall


class Forward:
    """A model's computation. Each method takes its tensors in the order of the flat vector.

    Attributes:
        places: For each tensor, the dict in which the modules keep it, and its key there.
    """

    def __init__(self, model: LayersPowered) -> None:
        self.model = model
        self.method = method_of(model)
        self.storage = storage_of(model)
        self._graph = graph = graph_of(model)
        tensors = tensors_of(self.storage)
        self.places = [tensors.place_of(name) for name in graph.layout.names]
        self._slots = list(tensors.slots.values())
        self._is_target = is_target(graph.layout)  # only `soft_update` moves its statistics
        self._bound: _Bound | None = None
        self._shortcut_row = None  # the shape of an input's row, if there is a shortcut
        if self.method.from_outputs and self._slots and len(graph.inputs) == 1 and not graph.cells:
            self._shortcut_row = graph.inputs[0].output_shape[1:]

    def __call__(self, tensors: Sequence[torch.Tensor], arguments: Arguments) -> Any:
        """The module's result. In training mode, the batch statistics among `tensors` move."""
        if self.storage.has_live_variables:
            self.storage.synchronize()
        result, statistics = self.run(tensors, arguments)
        store(statistics, tensors)
        if statistics and self.storage.has_live_variables:
            self.storage.synchronize()
        return result

    def shortcut(self, tensors: Sequence[torch.Tensor], x: Any) -> Any:
        """The result for the input `x`, outside training mode. None if that takes a whole call."""
        if self.storage.has_live_variables:
            self.storage.synchronize()
        if type(x) is not torch.Tensor or x.shape[1:] != self._shortcut_row or not x.ndim:
            return None
        first = tensors[0]
        if not (x.dtype is first.dtype is torch.float32 and x.device == first.device):
            return None
        bound = self._bound
        if bound is None or not all(map(operator.is_, tensors, bound.tensors)):
            if not all(map(operator.is_, tensors, [slot.tensor for slot in self._slots])):
                return None  # `functional_call` has lent these, and they must not be kept
            bound = self._bound = self._bind(tensors)
        outputs = list(map(_independent, bound.run(x)))
        return self.method.from_outputs(outputs)  # type: ignore[misc]

    def _bind(self, tensors: Sequence[torch.Tensor]) -> _Bound:
        graph = self._graph
        values = dict(zip(graph.layout.names, tensors, strict=True))
        subgraph = graph.subgraph(graph.outputs, graph.inputs)
        run = subgraph.bind(values, lambda layer, params: bind_forward(layer, params, BACKEND))
        return _Bound(tensors, run)

    def run(
        self, tensors: Sequence[torch.Tensor], arguments: Arguments
    ) -> tuple[Any, dict[int, torch.Tensor]]:
        """The result, and the new values of the batch statistics that move, by their index.

        A module of a type narrower than float32 computes in float32, and rounds its result.
        """
        dtype = _dtype_of(tensors)
        backend = BACKEND.on_device_of([*tensors[:1], *arguments.args, torch.empty(0)])
        graph = self._graph
        with _computing_in(torch.promote_types(dtype, torch.float32)):
            values = dict(zip(graph.layout.names, map(backend.floats, tensors), strict=True))
            layers = [graph.by_name[name] for name in arguments.training_layers]
            call = ModuleCall(graph, values, arguments.training, layers)
            bound = self._for_the_method(arguments, values, backend)
            with call.active():
                result = self.method.call(*bound.args, **bound.named)

        def finished(output: Any) -> Any:
            if not isinstance(output, torch.Tensor):
                return output
            is_rounded = dtype.itemsize < 4 and output.is_floating_point()
            return _independent(output.to(dtype) if is_rounded else output)

        statistics = {} if self._is_target else _moved_statistics(call)
        return map_leaves(finished, result), statistics

    def _for_the_method(
        self, arguments: Arguments, values: Mapping[str, torch.Tensor], backend: Backend
    ) -> Arguments:
        """The arguments with the input first, as tensors, so that the method answers in PyTorch."""
        named = dict(arguments.named)
        parameters = self.method.signature.parameters
        args = list(arguments.args)
        first_name = next(iter(parameters), None)
        if not args and first_name in named:
            args.append(named.pop(first_name))
        if args:
            args[0] = self._as_input(args[0], backend)
        if self.method.is_users:
            args[1:] = [_with_tensors(arg, backend) for arg in args[1:]]
            named = {name: _with_tensors(arg, backend) for name, arg in named.items()}
            given = self.method.signature.bind_partial(*args, **named).arguments
            if values and "params" in parameters and "params" not in given:
                named["params"] = whole_vector(values)
            if arguments.training and _takes_keyword(parameters, "training"):
                named["training"] = True
        return arguments._replace(args=tuple(args), named=named)

    def _as_input(self, given: Any, backend: Backend) -> Any:
        if isinstance(self.model, Observer):
            return flattened(self.model.observation_space, given, backend)
        if isinstance(given, Mapping):
            return {key: backend.floats(value, "an input") for key, value in given.items()}
        return backend.floats(given, "the input")


def store(statistics: Mapping[int, torch.Tensor], tensors: Sequence[torch.Tensor]) -> None:
    """Writes the statistics that `Forward.run` gave into their buffers."""
    for index, value in statistics.items():
        tensors[index].copy_(value)


def _dtype_of(tensors: Sequence[torch.Tensor]) -> torch.dtype:
    """The module's dtype. Its statistics stay float32 if that is narrower."""
    others = (tensor.dtype for tensor in tensors if tensor.dtype is not torch.float32)
    return next(others, torch.float32)


@contextlib.contextmanager
def _computing_in(dtype: torch.dtype) -> Iterator[None]:
    before = PRECISION.dtype
    PRECISION.dtype = dtype
    try:
        yield
    finally:
        PRECISION.dtype = before


def _with_tensors(argument: Any, backend: Backend) -> Any:
    """An argument for a user's method, whose arithmetic may not take NumPy's arrays."""

    def converted(leaf: Any) -> Any:
        is_float_array = isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"
        return backend.floats(leaf) if is_float_array else leaf

    return map_leaves(converted, argument)


def _takes_keyword(parameters: Mapping[str, inspect.Parameter], name: str) -> bool:
    return name in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


def _independent(output: torch.Tensor) -> torch.Tensor:
    """A copy of a view. It may be a parameter's, as `log_std` is, and would change with that."""
    return output.clone() if output._is_view() else output


def _moved_statistics(call: ModuleCall) -> dict[int, torch.Tensor]:
    """The stored statistics of each batch norm that ran, moved toward those of its batch."""
    moved = {}
    for layer, (moments, rows) in call.seen.items():
        stored = call.graph.params_of(layer, call.values)
        for key, value in decayed(layer, stored, moments).items():
            if isinstance(rows, torch.Tensor):
                value = torch.where(rows > 0, value, stored[key])
            elif rows == 0:
                continue
            index = call.graph.layout.names.index(call.graph.full_name(layer, key))
            moved[index] = value.detach()
    return moved
