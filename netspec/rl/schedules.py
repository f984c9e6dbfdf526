"""Numbers that change with the step, such as an exploration rate.

`Schedule` applies `start`, `stop` and `floor`, and each subclass gives one formula. An argument
that is annotated `ScheduleLike` takes a schedule, its spec, or a number.
"""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from netspec.copies.descriptions import Value
from netspec.core import plain
from netspec.core.errors import SpecError
from netspec.core.kinds import (
    COUNT,
    NUMBER,
    Count,
    Flag,
    Forwarded,
    Kind,
    Number,
    Positive,
    Size,
    tuple_of,
)
from netspec.core.registry import register


class Schedule(Value):
    """The base class of schedules: `schedule(step)` returns a number, such as a learning rate.

    A schedule is immutable, and equals any other with the same spec.

    Args:
        start: The step at which the value starts to change. Steps are counted from there.
        stop: The step after which the value no longer changes.
        floor: A lower bound on the value.
    """

    def __init__(
        self, *, start: Count = 0, stop: Count | None = None, floor: Number | None = None
    ) -> None:
        if stop is not None and stop < start:
            raise SpecError(f"expected a step from start, {start}, on; found {stop}", ("stop",))
        self._start = start
        self._stop = math.inf if stop is None else stop
        self._floor = -math.inf if floor is None else floor

    def __call__(self, step: float) -> float:
        clamped = min(max(step, self._start), self._stop)
        return max(self._floor, self._after(clamped - self._start))

    def _after(self, steps: float) -> float:
        """The value at this many steps after `start`."""
        raise NotImplementedError


@register
class ConstantSchedule(Schedule):
    """Always returns `value`. Wherever a schedule is expected, you can pass a number instead."""

    def __init__(self, value: Number) -> None:
        super().__init__()
        self._value = value

    def _after(self, steps: float) -> float:
        return self._value


@register
class PiecewiseSchedule(Schedule):
    """A value that is constant between boundaries.

    It is `values[0]` up to and including step `boundaries[0]`, then `values[1]`, and so on. The
    `boundaries` must increase, and there must be one more value than there are boundaries.
    """

    def __init__(
        self,
        boundaries: Annotated[Sequence[int], tuple_of(COUNT)],
        values: Annotated[Sequence[float], tuple_of(NUMBER)],
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        if len(values) != len(boundaries) + 1 or list(boundaries) != sorted(set(boundaries)):
            raise SpecError(
                "expected rising boundaries, and one more value than boundaries", ("boundaries",)
            )
        self._boundaries = boundaries
        self._values = values

    def _after(self, steps: float) -> float:
        return self._values[bisect.bisect_left(self._boundaries, steps)]


@register
class PolynomialSchedule(Schedule):
    """Goes from `initial_value` to `final_value` in `decay_steps` steps, linearly by default.

    `power` is the exponent of the polynomial.
    """

    def __init__(
        self,
        initial_value: Number,
        final_value: Number,
        decay_steps: Size,
        power: Positive = 1.0,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._initial = initial_value
        self._final = final_value
        self._steps = decay_steps
        self._power = power

    def _after(self, steps: float) -> float:
        share_left = max(0.0, 1 - steps / self._steps)
        return self._final + (self._initial - self._final) * share_left**self._power


class _Decay(Schedule):
    """`initial_value` times a factor that depends on t.

    Args:
        decay_steps: The unit of time: t is the number of steps since `start`, divided by this.
        staircase: Rounds t down, so that the value changes only once every `decay_steps` steps.
    """

    def __init__(
        self,
        initial_value: Number,
        decay_steps: Size,
        decay_rate: Positive,
        *,
        staircase: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self._initial = initial_value
        self._steps = decay_steps
        self._rate = decay_rate
        self._staircase = staircase

    def _after(self, steps: float) -> float:
        t = steps // self._steps if self._staircase else steps / self._steps
        return self._initial * self._factor(t)

    def _factor(self, t: float) -> float:
        raise NotImplementedError


@register
class ExponentialSchedule(_Decay):
    """Exponential decay: `initial_value * decay_rate ** t`."""

    def _factor(self, t: float) -> float:
        return self._rate**t


@register
class NaturalExponentialSchedule(_Decay):
    """Exponential decay with base e: `initial_value * exp(-decay_rate * t)`."""

    def _factor(self, t: float) -> float:
        return math.exp(-self._rate * t)


@register
class InverseTimeSchedule(_Decay):
    """Inverse-time decay: `initial_value / (1 + decay_rate * t)`."""

    def _factor(self, t: float) -> float:
        return 1 / (1 + self._rate * t)


def _to_schedule(value: Any) -> Schedule:
    if isinstance(value, Mapping):
        return plain.build(value, Schedule)
    return value if isinstance(value, Schedule) else ConstantSchedule(NUMBER.convert(value))


ScheduleLike = Annotated[
    Any, Kind(_to_schedule, {"anyOf": [{"$ref": "#/$defs/Schedule"}, NUMBER.schema]})
]
