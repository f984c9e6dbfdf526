"""Where the rows lie in a module's inputs and outputs.

A module does not say, so each choice of axes that the example allows is tried, the likeliest first.
The right one is that for which several rows in one call give what each gives alone.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.onnx.check import Arrays, Run, sample_runs
from netspec.importers.pytorch.modules.function import Function
from netspec.networks.interface import Port

_SEVERAL = 3
_MOST_CHOICES = 1_000
_MOST_EXAMPLE_ROWS = 16
_RELATIVE_ERROR = 1e-3  # of an output's largest entry; the check of the network is stricter

Axes = Mapping[str, int | None]
"""The batch axis of each array, or None for one that all rows share."""


class Layout(NamedTuple):
    """The ports of a module, with no layers yet, and runs of it to check a network against."""

    inputs: list[Port]
    outputs: list[Port]
    runs: list[Run]


class _Mixed(Unreadable):
    """The module runs with these batch axes, but its rows depend on each other."""


def find_layout(function: Function) -> Layout:
    """If the module takes no other number of rows than the example's, that is one row."""
    example = function.example
    lead = max(example, key=lambda name: example[name].ndim > 0)  # the first that is no scalar
    is_matrix = example[lead].ndim > 1  # a vector may well be one row
    mixed = None
    for axes in itertools.islice(_choices(example, lead), _MOST_CHOICES):
        try:
            return _batched(function, axes)
        except _Mixed as error:
            if is_matrix and axes[lead] == 0:
                mixed = mixed or error
        except Unreadable:
            continue
    if mixed:
        raise mixed
    has_one_row = is_matrix and _axis_of_one(example[lead]) is not None
    inputs, outputs = (
        [_port(name, x, _axis_of_one(x) if has_one_row else None) for name, x in arrays.items()]
        for arrays in (example, function(example))
    )
    return Layout(inputs, outputs, _runs(function, inputs, Run(example, function(example), 1), 1))


def rows_of(arrays: Arrays, ports: Sequence[Port], rows: Sequence[int]) -> Arrays:
    """Those rows of each port's array. The rows repeat if there are too few."""
    chosen = {}
    for port in ports:
        x, axis = arrays[port.name], port.batch_axis
        chosen[port.name] = x if axis is None else x.take(rows, axis, mode="wrap")
    return chosen


def _choices(example: Arrays, lead: str) -> Iterator[Axes]:
    """The `lead` input has a batch axis. Each other input may have one of the same length."""
    for lead_axis in _possible_axes(example[lead]):
        rows = example[lead].shape[lead_axis]
        options: dict[str, Sequence[int | None]] = {
            name: [*(axis for axis in _possible_axes(x) if x.shape[axis] == rows), None]
            for name, x in example.items()
        }
        options[lead] = [lead_axis]
        for axes in itertools.product(*options.values()):
            yield dict(zip(options, axes, strict=True))


def _possible_axes(x: Any) -> range:
    """The first; or the second, as in `[layers, rows, units]` and `[time, rows, features]`."""
    return range(2 if x.ndim > 2 else min(x.ndim, 1))


def _axis_of_one(x: Any) -> int | None:
    return next((axis for axis in _possible_axes(x) if x.shape[axis] == 1), None)


def _port(name: str, x: Any, axis: int | None) -> Port:
    shape = tuple("batch" if other == axis else n for other, n in enumerate(x.shape))
    return Port(name, x.dtype.name, shape, axis)


def _batched(function: Function, axes: Axes) -> Layout:
    """The layout with these batch axes for the inputs. Raises if they are not right."""
    example = function.example
    inputs = [_port(name, x, axes[name]) for name, x in example.items()]
    of_two, of_three = (function(rows_of(example, inputs, range(rows))) for rows in (2, 3))
    outputs = [_port(name, y, _grown_axis(name, of_two[name], y)) for name, y in of_three.items()]

    given = next(example[name].shape[axis] for name, axis in axes.items() if axis is not None)
    count = min(max(given, _SEVERAL), _MOST_EXAMPLE_ROWS)
    feeds = rows_of(example, inputs, range(count))
    layout = Layout(inputs, outputs, _runs(function, inputs, Run(feeds, function(feeds), count)))
    for run in layout.runs:
        _require_separate_rows(function, layout, run)
    return layout


def _grown_axis(name: str, of_two: Any, of_three: Any) -> int | None:
    """An output's batch axis, from its values for two rows and for three."""
    if of_two.shape == of_three.shape:
        return None
    for axis in range(of_three.ndim):
        before, after = of_three.shape[:axis], of_three.shape[axis + 1 :]
        if of_two.shape == (*before, 2, *after) and of_three.shape[axis] == 3:
            return axis
    raise _Mixed(
        f"its output {show(name)} has no axis with an entry for each row: its shape is "
        f"{of_two.shape} for two rows, and {of_three.shape} for three"
    )


def _runs(
    function: Function, inputs: Sequence[Port], on_example: Run, rows: int = _SEVERAL
) -> list[Run]:
    try:
        return [on_example, *sample_runs(function, inputs, rows)]
    except Unreadable:  # it accepts only inputs like the example
        return [on_example]


def _require_separate_rows(function: Function, layout: Layout, run: Run) -> None:
    for row in range(_SEVERAL):
        try:
            alone = function(rows_of(run.inputs, layout.inputs, [row]))
        except Unreadable as error:
            raise _Mixed(f"it takes several rows, but on one alone, {error}") from error
        for name, among_others in rows_of(run.outputs, layout.outputs, [row]).items():
            if not _is_close(alone[name].ravel(), among_others.ravel()):
                raise _Mixed(
                    f"its output {show(name)} for one row depends on the other rows of the batch, "
                    "or on something that is no input. If the example has no batch axis, add one"
                )


def _is_close(x: Any, y: Any) -> bool:
    scale = np.max(np.abs(y.astype(float)), where=np.isfinite(y), initial=0.01)
    return x.shape == y.shape and np.allclose(x, y, 0, _RELATIVE_ERROR * scale, equal_nan=True)
