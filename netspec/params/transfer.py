"""Carrying values from one model to another so that they keep their meaning.

Two parameters of one shape need not mean the same. A weight's rows may stand for the parts of a
Dict observation in another order, or it may have been learned in the units of a normalizer that
the other model lacks. Each model says what its parameters mean. Here the rows are reordered where
that makes the two agree, and the copy is refused where nothing does.

`copy_params_from`, `soft_update` and `clone` all come through here.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.params.layout import Layout
from netspec.support.arrays import Floats

Pairs = Mapping[str, str]
"""For each parameter to be written, the name of the source's that it comes from."""

Rename = Callable[[str], str]
"""From the name of a parameter or a layer in one model to its name in another."""

_BY_NAME = (
    "to copy the numbers all the same, use set_param_dict(other.get_param_dict(), strict=False)"
)


class Run(NamedTuple):
    """The entries `start:stop` of one part of the observation. Other inputs have the part ""."""

    part: str
    start: int
    stop: int


@dataclass(frozen=True)
class Meaning:
    """What a parameter's values depend on, beyond its name and shape.

    Attributes:
        inputs: What its layer reads, in order, if that has parts of a Dict observation.
        by_rows: Whether its first axis has one entry for each of those inputs.
        observed: All parts of the model's observation.
        ages: How many steps old the observations are that its rows read, if those come from a
            history. If the same values serve each frame, as a filter's do, it has only the newest.
        input_scale: The layer whose statistics standardize what it reads.
        output_scale: The layer whose statistics scale what it gives.
    """

    inputs: tuple[Run, ...] = ()
    by_rows: bool = False
    observed: frozenset[str] = frozenset()
    ages: frozenset[int] = frozenset()
    input_scale: str | None = None
    output_scale: str | None = None

    def renamed(self, rename: Rename) -> "Meaning":
        """The same in a model that has other names for the layers."""
        return replace(
            self,
            input_scale=self.input_scale and rename(self.input_scale),
            output_scale=self.output_scale and rename(self.output_scale),
        )


Meanings = Mapping[str, Meaning]
"""By parameter. Those with nothing to say are left out."""


def pairs_that_fit(ours: Layout, theirs: Layout) -> dict[str, str]:
    """Pairs the parameters that have the same name and shape in both layouts.

    A normalizer's count is left out if its mean is, since it says how many samples that mean has.
    """
    shapes = {record.name: record.shape for record in theirs.records}
    pairs = {x.name: x.name for x in ours.records if shapes.get(x.name) == x.shape}
    for name in ours.names:
        if name.endswith("/mean") and name not in pairs:
            pairs.pop(name.removesuffix("mean") + "count", None)
    return pairs


def counterparts(ours: Layout, theirs: Layout) -> dict[str, str]:
    """Pairs all parameters: by name if both layouts have the same names, and else by position."""
    if set(ours.names) == set(theirs.names):
        return {name: name for name in ours.names}
    return dict(zip(ours.names, theirs.names, strict=False))


def row_orders(pairs: Pairs, ours: Meanings, theirs: Meanings) -> dict[str, NDArray[np.intp]]:
    """For each parameter whose rows the source orders otherwise, the index that gives ours.

    With our inputs `a, b` and the source's `b, a`, of one entry each, that is `[1, 0]`. It raises
    if a part of the observation lies elsewhere and no order of the rows makes up for that.
    """
    orders = {}
    for name, meaning in ours.items():
        source = theirs.get(pairs[name]) if name in pairs else None
        if source is None or source.inputs == meaning.inputs:
            continue
        if meaning.by_rows and source.by_rows and sorted(source.inputs) == sorted(meaning.inputs):
            orders[name] = _rows_in_order_of(meaning.inputs, source.inputs)
        else:
            _require_parts_in_place(name, meaning, source)
    return orders


def _require_parts_in_place(name: str, ours: Meaning, theirs: Meaning) -> None:
    """Raises unless each part that we observe starts at the row at which the source read it."""
    our_places = _placed(ours.inputs)
    for run, row in _placed(theirs.inputs):
        if run.part in ours.observed and (run, row) not in our_places:
            raise NetspecError(
                f"the part {show(run.part)} of the observation would move, while the weights that "
                f"read it, {show(name)}, stay; build both models from one env_spec, or, {_BY_NAME}"
            )


def _placed(runs: tuple[Run, ...]) -> list[tuple[Run, int]]:
    """Each run with the row at which it starts."""
    placed = []
    row = 0
    for run in runs:
        placed.append((run, row))
        row += run.stop - run.start
    return placed


def _rows_in_order_of(ours: tuple[Run, ...], theirs: tuple[Run, ...]) -> NDArray[np.intp]:
    """The source's row for each of ours. A run that a layer reads twice is matched in turn."""
    unmatched = _placed(theirs)
    rows = []
    for run in ours:
        first_row = next(row for other, row in unmatched if other == run)
        unmatched.remove((run, first_row))
        rows.append(np.arange(first_row, first_row + run.stop - run.start))
    return np.concatenate(rows)


class Side(NamedTuple):
    """One of the two models of a copy."""

    values: Mapping[str, Floats]
    meanings: Meanings


def carried_over(pairs: Pairs, target: Side, source: Side) -> dict[str, Floats]:
    """The source's values, under the target's names and with the target's meaning."""
    for name, source_name in pairs.items():
        _require_same_scales(name, source_name, pairs, target, source)
        ours = target.meanings.get(name, Meaning())
        theirs = source.meanings.get(source_name, Meaning())
        _require_same_ages(name, ours.ages, theirs.ages)
    values = {name: source.values[source_name] for name, source_name in pairs.items()}
    for name, rows in row_orders(pairs, target.meanings, source.meanings).items():
        values[name] = values[name][rows]
    return values


def _require_same_ages(name: str, ours: frozenset[int], theirs: frozenset[int]) -> None:
    """Raises if a weight would read the observations of other steps after the copy.

    A model with no history may get its frames from the environment, so it suits any that are read
    up to the present one.
    """
    may_be_stacked_outside = not (ours and theirs) and 0 in ours | theirs
    if ours != theirs and not may_be_stacked_outside:
        raise NetspecError(
            f"{show(name)} would read the observations of other steps than it was learned on; "
            f"give both models the same history, or, {_BY_NAME}"
        )


def _require_same_scales(
    name: str, source_name: str, pairs: Pairs, target: Side, source: Side
) -> None:
    """Raises if a parameter's inputs or outputs would be normalized otherwise after the copy."""
    ours = target.meanings.get(name, Meaning())
    theirs = source.meanings.get(source_name, Meaning())
    scales = [(ours.input_scale, theirs.input_scale), (ours.output_scale, theirs.output_scale)]
    for our_scale, their_scale in scales:
        statistics_come_along = pairs.get(f"{our_scale}/mean") == f"{their_scale}/mean"
        if statistics_come_along:
            continue
        if _rescales(source, their_scale):
            raise NetspecError(
                f"{show(source_name)} was learned in the units of {show(their_scale)}, and the new "
                f"model has no place for those statistics; give it that normalizer, or, {_BY_NAME}"
            )
        if _rescales(target, our_scale):
            raise NetspecError(
                f"{show(source_name)} was learned without the statistics that {show(our_scale)} "
                f"holds here; copy before you update those, or, {_BY_NAME}"
            )


def _rescales(side: Side, layer: str | None) -> bool:
    """Whether there is such a normalizer, and its statistics are other than mean 0 and std 1."""
    if layer is None:
        return False
    return bool(side.values[f"{layer}/mean"].any() or (side.values[f"{layer}/std"] != 1).any())
