"""The first stage of writing C: deciding what each step of a program becomes.

- A slice, a transposition, a broadcast and most reshapes become a view, and cost nothing.
- An element-wise step becomes a formula, and is fused into the loop that reads it. It is stored
  only where fusing would compute it more than once, or where its reader needs an array.
- Any other step becomes a statement that stores its result in a new buffer.

So `tanh(x @ W + b) @ V` is three statements: `t0 = x @ W`, `t1 = tanh(t0 + b)` and `t2 = t1 @ V`.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
from netspec.ship.program import Step, steps_for

_DEEPEST_FORMULA = 16  # a compiler need only take 63 nested brackets


class Placed(NamedTuple):
    """A step whose result lies in one of the function's arguments."""

    step: Step
    view: View


class Plan(NamedTuple):
    """A function's statements, in order, and the arrays that they use beside its arguments.

    Attributes:
        buffer_sizes: How many floats each buffer holds, by its name.
        tables: The constant arrays, by name.
    """

    statements: list[Statement]
    buffer_sizes: dict[str, int]
    tables: dict[str, NDArray[Any]]


def make_plan(
    inputs: Sequence[Placed], outputs: Sequence[Placed], checks: Sequence[Step], table_prefix: str
) -> Plan:
    """Plans a function that reads `inputs`, runs `checks`, and only then writes `outputs`."""
    given = dict(inputs)
    results = [*checks, *(output.step for output in outputs)]
    steps = steps_for(results, given)
    use_counts = collections.Counter(results)
    for step in steps:
        use_counts.update(step.args)

    planner = _Planner(given, use_counts, table_prefix)
    for step in steps:
        planner.add(step)
    for step, view in outputs:
        planner.copy(step, view)
    return planner.plan


class _Planner:
    """Builds a plan one step at a time, and remembers how each step's result is read."""

    def __init__(
        self, inputs: Mapping[Step, View], use_counts: Mapping[Step, int], table_prefix: str
    ) -> None:
        self.plan = Plan(statements=[], buffer_sizes={}, tables={})
        self._expressions: dict[Step, Expression] = dict(inputs)
        self._use_counts = use_counts
        self._table_prefix = table_prefix

    def add(self, step: Step) -> None:
        """Plans one step, whose arguments have all been planned."""
        match step.op:
            case program.Constant(array):
                self._expressions[step] = self._constant(array)
            case program.ElementWise() as function:
                self._element_wise(step, function)
            case program.Slice(ranges):
                self._expressions[step] = _sliced(self._view(step.args[0]), ranges)
            case program.Transpose(axes):
                self._expressions[step] = _transposed(self._view(step.args[0]), axes)
            case program.Broadcast():
                self._expressions[step] = self._broadcast(step)
            case program.Reshape():
                self._expressions[step] = self._reshaped(step)
            case program.Concat(axis):
                self._concat(step, axis)
            case _:
                self.plan.statements.append(self._statement(step))

    def copy(self, step: Step, target: View) -> None:
        """Adds a statement that writes the result of `step` to `target`."""
        self.plan.statements.append(Assign(target, self._expressions[step], step.dims))

    # Storing

    def _new_buffer(self, step: Step) -> View:
        """A row-major buffer for the result of `step`, which later steps will read from there."""
        name = f"t{len(self.plan.buffer_sizes)}"
        self.plan.buffer_sizes[name] = step.size
        view = View(name, 0, row_major_strides(step.dims))
        self._expressions[step] = view
        return view

    def _store(self, step: Step) -> View:
        """Adds a statement that writes the result of `step` to a new buffer."""
        source = self._expressions[step]
        buffer = self._new_buffer(step)
        self.plan.statements.append(Assign(buffer, source, step.dims))
        return buffer

    def _view(self, step: Step) -> View:
        """The result of `step` in memory. It is stored now if it is not there yet."""
        expression = self._expressions[step]
        return expression if isinstance(expression, View) else self._store(step)

    # Steps that may need no statement

    def _constant(self, array: NDArray[Any]) -> Expression:
        """A literal for a single number, and otherwise a view of a new constant table."""
        if array.size == 0:
            return Number("0.0f")  # never read, and C has no empty arrays
        if array.size == 1:
            return Number(literals(array)[0])
        name = f"{self._table_prefix}{len(self.plan.tables)}"
        self.plan.tables[name] = array
        return View(name, 0, row_major_strides(array.shape))

    def _element_wise(self, step: Step, function: program.ElementWise) -> None:
        """Makes `step` a formula, and stores it if it has several readers or is too deep."""
        for arg in step.args:
            # A formula that is broadcast would be computed again for each repeat.
            if arg.size < step.size and isinstance(self._expressions[arg], Formula):
                self._store(arg)
        operands = tuple(self._expressions[arg] for arg in step.args)
        depth = 1 + max((x.depth for x in operands if isinstance(x, Formula)), default=0)
        self._expressions[step] = Formula(template_for(function, step), operands, depth)
        if self._use_counts[step] > 1 or depth > _DEEPEST_FORMULA:
            self._store(step)

    def _broadcast(self, step: Step) -> Expression:
        """A view with stride 0 on each new axis. A number is the same everywhere already."""
        [x] = step.args
        if isinstance(self._expressions[x], Number):
            return self._expressions[x]
        view = self._view(x)
        new_axes = (0,) * (len(step.dims) - len(x.dims))
        return view._replace(strides=new_axes + view.strides)

    def _reshaped(self, step: Step) -> View:
        """The argument's memory with new strides. Unless that is row-major, it is copied first."""
        [x] = step.args
        view = self._view(x)
        if view.strides != row_major_strides(x.dims):
            view = self._store(x)
        return view._replace(strides=row_major_strides(step.dims))

    # Steps that always need statements

    def _concat(self, step: Step, axis: int) -> None:
        """Copies each part into a new buffer, where the one before it ends along `axis`."""
        target = self._new_buffer(step)
        for part in step.args:
            self.copy(part, target)
            target = target._replace(offset=target.offset + part.dims[axis] * target.strides[axis])

    def _statement(self, step: Step) -> Statement:
        """The one statement of a check, a reduction, a lookup or a product."""
        first = step.args[0]
        # These two read each entry once, so they can take a formula.
        if isinstance(step.op, program.Check):
            return Require(self._expressions[first], first.dims)
        if isinstance(step.op, program.Sum | program.Max):
            return Reduce(self._new_buffer(step), self._expressions[first], first.dims, step.op)

        views = [self._view(arg) for arg in step.args]
        target = self._new_buffer(step)
        match step.op:
            case program.ArgMax():
                return FindLargest(target, views[0], first.dims)
            case program.Gather():
                return LookUp(target, views[0], views[1], step.dims)
            case program.MatMul():
                weights = _same_for_each_row(views[1])
                return Product(target, views[0], weights, step.dims, first.dims[-1:])
            case program.Conv2D(stride):
                window_dims = step.args[1].dims[:3]
                return Product(target, _windows(views[0], stride), views[1], step.dims, window_dims)
        raise NotImplementedError(f"C has no form of {step.op}")


def _sliced(view: View, ranges: Sequence[range]) -> View:
    """The view of a slice: a range's start moves the offset, and its step scales the stride."""
    offset = view.offset
    strides = []
    for kept, stride in zip(ranges, view.strides, strict=True):
        offset += kept.start * stride
        strides.append(kept.step * stride if len(kept) > 1 else 0)
    return View(view.array, offset, tuple(strides))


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
