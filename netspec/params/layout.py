"""Where each parameter lies in a flat vector, and the parts of that vector that tags select."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show, unknown
from netspec.support.arrays import Floats, as_floats, non_finite_word


@dataclass(frozen=True)
class ParamInfo:
    """One parameter: it is `flat[offset : offset + size].reshape(shape)`."""

    name: str
    shape: tuple[int, ...]
    offset: int
    size: int
    tags: frozenset[str]


class Layout:
    """Parameters end to end in one vector.

    Attributes:
        records: Each parameter, with its offset in this vector.
        names: Their names.
        size: The vector's length.
        runs: For a selection, the stretches of the whole vector that it is made of.
    """

    def __init__(self, params: Iterable[tuple[str, tuple[int, ...], frozenset[str]]]) -> None:
        self.records: list[ParamInfo] = []
        self.size = 0
        for name, shape, tags in params:
            self.records.append(ParamInfo(name, shape, self.size, math.prod(shape), tags))
            self.size += math.prod(shape)
        self.names = [record.name for record in self.records]
        self._sizes = [record.size for record in self.records]
        self.runs = [slice(0, self.size)]
        self._selections: dict[Any, Layout] = {}

    def select(self, tags: Mapping[str, bool | None]) -> "Layout":
        """The parameters that have each tag that is True and lack each that is False."""
        if not tags:
            return self
        key = tuple(tags.items())
        if key not in self._selections:
            known = sorted(
                {"trainable", "regularizable"}.union(*(record.tags for record in self.records))
            )
            if strange := [tag for tag in tags if tag not in known]:
                raise NetspecError(unknown("tag", strange[0], known))
            wanted = [(tag, bool(on)) for tag, on in key if on is not None]
            kept = [
                record
                for record in self.records
                if all((tag in record.tags) == on for tag, on in wanted)
            ]
            selection = Layout((record.name, record.shape, record.tags) for record in kept)
            selection.runs = _runs(kept)
            self._selections[key] = selection
        return self._selections[key]

    def trainable(self, tags: Mapping[str, bool | None] | None = None) -> "Layout":
        """The layout of `theta`, narrowed by `tags`."""
        return self.select({"trainable": True, **(tags or {})})

    def take(self, whole: NDArray[Any]) -> NDArray[Any]:
        """A copy of this selection's entries."""
        return np.concatenate([whole[run] for run in self.runs])

    def put(self, whole: NDArray[Any], flat: NDArray[Any]) -> None:
        """Writes this selection's entries into `whole`, along the last axis."""
        start = 0
        for run in self.runs:
            stop = start + run.stop - run.start
            whole[..., run] = flat[..., start:stop]
            start = stop

    def merge(self, whole: Any, flat: Any, backend: Any) -> Any:
        """A new vector in any framework: `whole`, with this selection's entries from `flat`."""
        runs = [run for run in self.runs if run.stop > run.start]
        pieces, start = [], 0
        for run, piece in zip(
            runs, backend.split(flat, [run.stop - run.start for run in runs]), strict=False
        ):
            pieces += [whole[start : run.start], piece]
            start = run.stop
        return backend.concat([*pieces, whole[start:]], 0)

    def views(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Each parameter as a view of the last axis of `flat`."""
        rows = flat.shape[:-1]
        return {
            r.name: flat[..., r.offset : r.offset + r.size].reshape(rows + r.shape)
            for r in self.records
        }

    def require_finite(self, flat: Floats, what: str) -> None:
        # The sum of squares is finite only if every entry is, and takes a quarter as long to find.
        if not math.isfinite(np.vdot(flat, flat)) and not np.isfinite(flat).all():
            raise NetspecError(
                f"{what} must be finite in float32, but {self.first_non_finite(flat)}"
            )

    def first_non_finite(self, flat: Floats) -> str:
        for name, view in self.views(flat).items():
            if not np.isfinite(view).all():
                return f"{show(name)} holds {non_finite_word(view)}"
        return ""

    def split(self, whole: Any, backend: Any) -> dict[str, Any]:
        """Each parameter, from the whole vector in any framework."""
        pieces = (
            backend.split(self.checked(whole, self, "params", backend.floats), self._sizes)
            if self.size
            else []
        )
        pairs = zip(self.records, pieces, strict=True)
        return {
            r.name: piece if len(r.shape) == 1 else backend.reshape(piece, r.shape)
            for r, piece in pairs
        }

    def checked(self, flat: Any, selection: "Layout", what: str, convert: Any = as_floats) -> Any:
        """`flat` in float32, if it has the length of `selection`."""
        shape = (flat := convert(flat, what)).shape
        if (
            shape != (selection.size,)
            and getattr(shape, "rank", 1) is not None
            and tuple(shape) != (None,)
        ):
            raise self._length_error(what, tuple(shape), selection.size)
        return flat

    def _length_error(self, what: str, shape: tuple[Any, ...], size: int) -> NetspecError:
        found = f"length {shape[0]}" if len(shape) == 1 else f"shape {shape}"
        return NetspecError(
            f"{what} has {found}, expected a vector of length {size} (the whole vector, params, has length "
            f"{self.size}; its trainable part, theta, has length {self.trainable().size})"
        )


def _runs(records: list[ParamInfo]) -> list[slice]:
    runs = [slice(0, 0)]
    for record in records:
        start = runs.pop().start if runs[-1].stop == record.offset else record.offset
        runs.append(slice(start, record.offset + record.size))
    return runs
