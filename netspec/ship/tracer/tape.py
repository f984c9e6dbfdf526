"""The record of one trace: each distinct step once, in the order in which it was first taken."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ship.program import (
    BOOL,
    FLOAT,
    Broadcast,
    Check,
    Constant,
    Dims,
    Draw,
    DType,
    ElementWise,
    NoiseKind,
    Primitive,
    Step,
)


class TraceError(NetspecError):
    """A formula does what no program can, since its steps are fixed and treat rows apart."""


def mixes_rows(what: str) -> TraceError:
    return TraceError(f"{what} moves or mixes the rows of the batch")


class Tape:
    """The steps so far. Asking for a step that is already here gives that one again.

    Attributes:
        for_c: Whether the program becomes C, which runs the checks and holds integers as floats.
            The few formulas that differ for C read this.
        whole_activations: Whether relu, sigmoid and softmax each stay one step, for a target that
            has them. Otherwise their formulas are traced.
        checks: The `Check` steps, in order.
        draws: The `Draw` steps, in order.
    """

    def __init__(self, *, for_c: bool = False, whole_activations: bool = False) -> None:
        self.for_c = for_c
        self.whole_activations = whole_activations
        self.checks: list[Step] = []
        self.draws: list[Step] = []
        self._steps: dict[Hashable, Step] = {}

    def add(
        self, op: Primitive, args: Iterable[Step], dims: Iterable[int], dtype: DType, batched: bool
    ) -> Step:
        """The step that applies `op` to `args`, and gives an array of this shape and dtype."""
        step = Step(len(self._steps), op, tuple(args), tuple(map(int, dims)), dtype, batched)
        what = op.array.tobytes() if isinstance(op, Constant) else op
        return self._steps.setdefault((what, step.args, step.dims, dtype, batched), step)

    def constant(self, value: Any, dtype: DType) -> Step:
        """A NumPy array or a number as a constant of `dtype`."""
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype, order="C")
        return self.add(Constant(array), [], array.shape, dtype, batched=False)

    def cast(self, step: Step, dtype: DType) -> Step:
        """`step` in `dtype`. A constant stays a constant."""
        if step.dtype == np.float16:
            raise TraceError("it computes in float16")
        if step.dtype == dtype:
            return step
        if isinstance(step.op, Constant):
            return self.constant(step.op.array, dtype)
        return self.add(ElementWise.CAST, [step], step.dims, dtype, step.batched)

    def broadcast(self, step: Step, dims: Dims, batched: bool) -> Step:
        """`step`, repeated up to `dims` if it is smaller."""
        if step.dims == dims and step.batched == batched:
            return step
        return self.add(Broadcast(), [step], dims, step.dtype, batched)

    def draw(self, kind: NoiseKind, like: Step) -> Step:
        """New noise, in the shape of `like`."""
        step = self.add(Draw(kind, len(self.draws)), [], like.dims, FLOAT, like.batched)
        self.draws.append(step)
        return step

    def check(self, condition: Step) -> None:
        """Makes the program fail unless every entry of `condition` is true."""
        step = self.add(Check(), [condition], condition.dims, BOOL, condition.batched)
        if step not in self.checks:
            self.checks.append(step)
