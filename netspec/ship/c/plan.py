"""The first stage of writing C: deciding what each node of a program becomes.

- A slice, a transposition, a broadcast and most reshapes become a view, and cost nothing.
- An element-wise node becomes a formula, and is fused into the loop that reads it. It is stored
  only where fusing would compute it more than once, or where its reader needs an array.
- Any other node becomes a statement that stores its result in a new buffer.

So `tanh(x @ W + b) @ V` is three statements: `t0 = x @ W + b`, `t1 = tanh(t0)`,
and `t2 = t1 @ V`.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from numpy.typing import NDArray

from netspec.ship import program
from netspec.ship.c.math import literals, template_for
from netspec.ship.c.statements import (
    Assign,
    Expression,
    FindLargest,
    Formula,
    LookUp,
    Number,
    Product,
    Reduce,
    Require,
    Statement,
    View,
    row_major_strides,
)
from netspec.ship.program import Node, nodes_for

_DEEPEST_FORMULA = 16  # a compiler need only take 63 nested brackets


class Placed(NamedTuple):
    """A node whose result lies in one of the function's arguments."""

    node: Node
    view: View


class Plan(NamedTuple):
    """A function's statements, in order, and the arrays that they use beside its arguments.

    Attributes:
        buffer_sizes: How many floats each buffer holds, by its name.
        batched_buffers: The names of those that hold a row's own numbers, not all rows'.
        tables: The constant arrays, by name.
    """

    statements: list[Statement]
    buffer_sizes: dict[str, int]
    batched_buffers: set[str]
    tables: dict[str, NDArray[Any]]


def make_plan(
    inputs: Sequence[Placed], outputs: Sequence[Placed], checks: Sequence[Node], table_prefix: str
) -> Plan:
    """Plans a function that reads `inputs`, runs `checks`, and only then writes `outputs`."""
    given = dict(inputs)
    results = [*checks, *(output.node for output in outputs)]
    nodes = nodes_for(results, given)
    use_counts = collections.Counter(results)
    for node in nodes:
        use_counts.update(node.args)

    planner = _Planner(given, use_counts, table_prefix)
    for node in nodes:
        planner.add(node)
    for node, view in outputs:
        planner.copy(node, view)
    return planner.plan


class _Planner:
    """Builds a plan one node at a time, and remembers how each node's result is read."""

    def __init__(
        self, inputs: Mapping[Node, View], use_counts: Mapping[Node, int], table_prefix: str
    ) -> None:
        self.plan = Plan(statements=[], buffer_sizes={}, batched_buffers=set(), tables={})
        self._product_places: dict[Node, int] = {}  # among the statements
        self._expressions: dict[Node, Expression] = dict(inputs)
        self._use_counts = use_counts
        self._table_prefix = table_prefix

    def add(self, node: Node) -> None:
        """Plans one node, whose arguments have all been planned."""
        match node.op:
            case program.Constant(array):
                self._expressions[node] = self._constant(array)
            case program.ElementWise.ADD if self._adds_bias(node):
                self._start_product_at_bias(node)
            case program.ElementWise() as function:
                self._element_wise(node, function)
            case program.Slice(ranges):
                self._expressions[node] = _sliced(self._view(node.args[0]), ranges)
            case program.Transpose(axes):
                self._expressions[node] = _transposed(self._view(node.args[0]), axes)
            case program.Broadcast():
                self._expressions[node] = self._broadcast(node)
            case program.Reshape():
                self._expressions[node] = self._reshaped(node)
            case program.Concat(axis):
                self._concat(node, axis)
            case _:
                self.plan.statements.append(self._statement(node))
                if isinstance(node.op, program.MatMul | program.Conv2D):
                    self._product_places[node] = len(self.plan.statements) - 1

    def copy(self, node: Node, target: View) -> None:
        """Adds a statement that writes the result of `node` to `target`."""
        self.plan.statements.append(Assign(target, self._expressions[node], node.dims))

    # Storing

    def _new_buffer(self, node: Node) -> View:
        """A row-major buffer for the result of `node`, which later nodes will read from there."""
        name = f"t{len(self.plan.buffer_sizes)}"
        self.plan.buffer_sizes[name] = node.size
        if node.batched:
            self.plan.batched_buffers.add(name)
        view = View(name, 0, row_major_strides(node.dims))
        self._expressions[node] = view
        return view

    def _store(self, node: Node) -> View:
        """Adds a statement that writes the result of `node` to a new buffer."""
        source = self._expressions[node]
        buffer = self._new_buffer(node)
        self.plan.statements.append(Assign(buffer, source, node.dims))
        return buffer

    def _view(self, node: Node) -> View:
        """The result of `node` in memory. It is stored now if it is not there yet."""
        expression = self._expressions[node]
        return expression if isinstance(expression, View) else self._store(node)

    # Nodes that may need no statement

    def _constant(self, array: NDArray[Any]) -> Expression:
        """A literal for a single number, and otherwise a view of a new constant table."""
        if array.size == 0:
            return Number("0.0f")  # never read, and C has no empty arrays
        if array.size == 1:
            return Number(literals(array)[0])
        name = f"{self._table_prefix}{len(self.plan.tables)}"
        self.plan.tables[name] = array
        return View(name, 0, row_major_strides(array.shape))

    def _element_wise(self, node: Node, function: program.ElementWise) -> None:
        """Makes `node` a formula, and stores it if it has several readers or is too deep."""
        for arg in node.args:
            # A formula that is broadcast would be computed again for each repeat.
            if arg.size < node.size and isinstance(self._expressions[arg], Formula):
                self._store(arg)
        operands = tuple(self._expressions[arg] for arg in node.args)
        depth = 1 + max((x.depth for x in operands if isinstance(x, Formula)), default=0)
        self._expressions[node] = Formula(template_for(function, node), operands, depth)
        if self._use_counts[node] > 1 or depth > _DEEPEST_FORMULA:
            self._store(node)

    def _adds_bias(self, node: Node) -> bool:
        """Whether the sum is of a product that nothing else reads, and a stored vector."""
        product, bias = node.args
        if product not in self._product_places or self._use_counts[product] > 1:
            return False
        view = self._expressions[bias]
        if not isinstance(view, View) or view.array in self.plan.buffer_sizes or bias.batched:
            return False
        return bias.dims == product.dims[-1:] and view.strides == row_major_strides(bias.dims)

    def _start_product_at_bias(self, node: Node) -> None:
        product, bias = node.args
        place = self._product_places[product]
        statement = cast(Product, self.plan.statements[place])
        self.plan.statements[place] = statement._replace(bias=self._view(bias))
        self._expressions[node] = statement.target

    def _broadcast(self, node: Node) -> Expression:
        """A view with stride 0 on each new axis. A number is the same everywhere already."""
        [x] = node.args
        if isinstance(self._expressions[x], Number):
            return self._expressions[x]
        view = self._view(x)
        new_axes = (0,) * (len(node.dims) - len(x.dims))
        return view._replace(strides=new_axes + view.strides)

    def _reshaped(self, node: Node) -> View:
        """The argument's memory with new strides. Unless that is row-major, it is copied first."""
        [x] = node.args
        view = self._view(x)
        if view.strides != row_major_strides(x.dims):
            view = self._store(x)
        return view._replace(strides=row_major_strides(node.dims))

    # Nodes that always need statements

    def _concat(self, node: Node, axis: int) -> None:
        """Copies each part into a new buffer, where the one before it ends along `axis`."""
        target = self._new_buffer(node)
        for part in node.args:
            self.copy(part, target)
            target = target._replace(offset=target.offset + part.dims[axis] * target.strides[axis])

    def _statement(self, node: Node) -> Statement:
        """The one statement of a check, a reduction, a lookup or a product."""
        first = node.args[0]
        # These two read each entry once, so they can take a formula.
        if isinstance(node.op, program.Check):
            return Require(self._expressions[first], first.dims)
        if isinstance(node.op, program.Sum | program.Max):
            return Reduce(self._new_buffer(node), self._expressions[first], first.dims, node.op)

        views = [self._view(arg) for arg in node.args]
        target = self._new_buffer(node)
        match node.op:
            case program.ArgMax():
                return FindLargest(target, views[0], first.dims)
            case program.Gather():
                return LookUp(target, views[0], views[1], node.dims)
            case program.MatMul():
                weights = _same_for_each_row(views[1])
                return Product(target, views[0], weights, node.dims, first.dims[-1:])
            case program.Conv2D(stride):
                window_dims = node.args[1].dims[:3]
                return Product(target, _windows(views[0], stride), views[1], node.dims, window_dims)
        raise NotImplementedError(f"C has no form of {node.op}")


def _sliced(view: View, ranges: Sequence[range]) -> View:
    """The view of a slice: a range's start moves the offset, and its step scales the stride."""
    offset = view.offset
    strides = []
    for kept, stride in zip(ranges, view.strides, strict=True):
        offset += kept.start * stride
        strides.append(kept.step * stride if len(kept) > 1 else 0)
    return view._replace(offset=offset, strides=tuple(strides))


def _transposed(view: View, axes: Sequence[int]) -> View:
    return view._replace(strides=tuple(view.strides[axis] for axis in axes))


def _same_for_each_row(matrices: View) -> View:
    """A view of `[..., k, j]` as `[..., row, k, j]`, which is how a `Product` reads its weights."""
    *leading, down, across = matrices.strides
    return matrices._replace(strides=(*leading, 0, down, across))


def _windows(images: View, stride: Sequence[int]) -> View:
    """A view of `[image, window's row, window's column, row within, column within, channel]`."""
    image, row, column, channel = images.strides
    strides = (image, row * stride[0], column * stride[1], row, column, channel)
    return images._replace(strides=strides)
