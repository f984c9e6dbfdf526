"""TensorFlow's transformations. One graph serves all lengths of the axes that a spec leaves open.

XLA compiles a graph anew for each shape, so it is used only where asked for, on shapes that stay.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.imports import tf, traced
from netspec.ops.backends.base import Array
from netspec.ops.backends.tensorflow import BACKEND
from netspec.ops.transforms.base import Accumulator, Compiled, Pullback, Spec, Tensors, Transforms

ConcreteFunction = Any
"""One trace of a `tf.function`. TensorFlow ships no types."""

# Rows times parameters. Beyond it only the matrix products take time, and XLA's are no faster.
_MOST_WORK_FOR_XLA = 1 << 22

# Words in the names of operations that keep a graph from XLA.
_UNSUITED_TO_XLA = (
    "Random",  # XLA draws other numbers
    "CheckNumerics",  # it drops the check
    "Conv",  # its kernels for images are slow on a CPU
    "Pool",
    "Where",  # the result's shape depends on the data
    "Unique",
    "While",  # a scan would be compiled again for each length
    "PyFunc",
)

_TERMS_IN_A_GROUP = 4  # a group is one call into XLA, which has a fixed cost

# How many `tf.function`s `call` has put around the user's function.
_own_functions: ContextVar[int] = ContextVar("own_functions", default=0)


class _Graph(Compiled):
    def __init__(self, graph: ConcreteFunction, specs: Sequence[Spec]) -> None:
        operations = graph.graph.get_operations()
        stateful = {op.type for op in operations if op.op_def.is_stateful}
        super().__init__(graph, specs, is_pure=stateful <= {"ReadVariableOp"})

    def suits_xla(self, work: int) -> bool:
        if work > _MOST_WORK_FOR_XLA or not self.is_pure:
            return False
        names = _operation_names(self._function)
        return not any(word in name for name in names for word in _UNSUITED_TO_XLA)

    def under_xla(self) -> Compiled:
        graph = traced(self.__call__, *_tensor_specs(self.specs), xla=True)
        return Compiled(graph, self.specs, self.is_pure)


class _Accumulator(Accumulator):
    """Keeps its total in a variable, so that the graph needs no call of Python."""

    def __init__(self, term: Callable[..., Array], shape: tuple[int, ...]) -> None:
        self._term = term
        with tf.init_scope():
            self._variable = tf.Variable(np.zeros(shape), trainable=False)

    def add(self, *values: Array) -> None:
        self._variable.assign_add(self._term(*(tf.cast(value, tf.float64) for value in values)))

    def total(self) -> NDArray[np.float64]:
        return self._variable.numpy()

    def reset(self) -> None:
        self._variable.assign(np.zeros(self._variable.shape))


class TensorFlowTransforms(Transforms):
    framework = "tensorflow"
    backend = BACKEND
    traces = True
    live_packages = ("tensorflow", "keras")
    failures = (ValueError, tf.errors.OpError)

    def tensor(self, array: NDArray[Any]) -> Array:
        return tf.constant(array)

    def jit(self, function: Callable[..., Any], specs: Sequence[Spec]) -> Compiled:
        return _Graph(traced(function, *_tensor_specs(specs)), specs)

    def vjp(self, function: Callable[..., Tensors], xs: Tensors) -> tuple[Tensors, Pullback]:
        # New nodes, so that only the paths through `function`'s own arguments count.
        xs = [tf.identity(x) for x in xs]
        ys = function(*xs)

        def pullback(us: Tensors) -> list[Array | None]:
            pairs = zip(tf.gradients(ys, xs, us), xs, strict=True)
            return [None if grad is None else _dense_like(x, grad) for grad, x in pairs]

        return ys, pullback

    def to_numpy(self, tensor: Array) -> NDArray[Any]:
        return tensor.numpy()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except tf.errors.OperatorNotAllowedInGraphError:
            # It branches or loops on a tensor. That needs AutoGraph, which is slow to try first.
            token = _own_functions.set(1)
            try:
                return tf.function(function)(*args)
            finally:
                _own_functions.reset(token)

    def is_in_users_trace(self, tensor: Array) -> bool:
        return _functions_within(tensor.graph) > _own_functions.get()

    def misfit_in(self, error: Exception) -> str | None:
        if not isinstance(error, tf.errors.InvalidArgumentError):
            return None
        # The indented lines are a stack trace. The last of the others says what went wrong.
        lines = [line for line in error.message.splitlines() if line[:1] not in ("", " ", "\t")]
        return lines[-1] if lines else ""

    def accumulator(self, term: Callable[..., Array], shape: tuple[int, ...]) -> Accumulator:
        return _Accumulator(term, shape)

    def cond(self, holds: Any, then: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
        return tf.cond(tf.convert_to_tensor(holds), then, otherwise)

    def sum_over(self, term: Callable[..., Array], stacks: Tensors, like: Array) -> Array:
        """A loop over groups of terms. XLA compiles the sum within a group, if it suits `term`."""
        of_one = self.jit(term, [_spec_without_first_axis(stack) for stack in stacks])
        groups = [tf.reshape(x, [-1, _TERMS_IN_A_GROUP, *x.shape[1:]]) for x in stacks]
        group_specs = [_spec_without_first_axis(group) for group in groups]
        of_group = self.jit(lambda *group: _sum_in_loop(of_one, group, like.shape), group_specs)
        if of_one.suits_xla(work=stacks[0].shape[1] * like.shape[0]):
            of_group = of_group.under_xla()
        return _sum_in_loop(of_group, groups, like.shape)


def _tensor_specs(specs: Sequence[Spec]) -> list[Any]:
    return [tf.TensorSpec(shape, dtype) for shape, dtype in specs]


def _spec_without_first_axis(stack: Array) -> Spec:
    return Spec(tuple(stack.shape[1:]), np.dtype(stack.dtype.as_numpy_dtype))


def _sum_in_loop(term: Compiled, stacks: Sequence[Array], shape: Sequence[int]) -> Array:
    """The sum of `term(*tensors)`, which has this shape, over the first axis of the stacks."""
    count = tf.shape(stacks[0])[0]

    def add_term(index: Array, total: Array) -> tuple[Array, Array]:
        return index + 1, total + term(*(tf.gather(stack, index) for stack in stacks))

    start = (0, tf.zeros(shape))
    # Iterations that run side by side put all cores to work.
    _, total = tf.while_loop(lambda i, _: i < count, add_term, start, parallel_iterations=16)
    return total


def _dense_like(x: Array, grad: Array) -> Array:
    """A gradient as a plain tensor of known shape. That of a `gather` comes in sparse form."""
    return tf.ensure_shape(tf.convert_to_tensor(grad), x.shape)


def _operation_names(function: ConcreteFunction) -> set[str]:
    """The kinds of operation in a graph, and in the branches, loops and functions that it calls."""
    graph = function.graph.as_graph_def()
    names = {node.op for node in graph.node}
    for inner in graph.library.function:
        names.update(node.op for node in inner.node_def)
    return names


def _functions_within(outer_graph: Any) -> int:
    """How many `tf.function`s lie between that `tf.Graph` and the one that is being traced."""
    graph = tf.compat.v1.get_default_graph()
    count = 0
    while graph is not outer_graph and hasattr(graph, "outer_graph"):
        if not graph.is_control_flow_graph:
            count += 1
        graph = graph.outer_graph
    return count


TRANSFORMS = TensorFlowTransforms()
