"""Where each parameter lies in a flat vector, and the parts of that vector that tags select.

A model's `Layout` describes its whole vector, `params`. `layout.select(tags)` is another `Layout`,
a selection. It describes a shorter vector, such as `theta`, and where that lies in the whole:

    whole       | W W W W | mean | b b |
    trainable   | W W W W | b b |          runs: [0:4, 5:7]
"""

import functools
import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show, unknown
from netspec.support.arrays import Floats, as_floats, non_finite_word

WantedTags = Mapping[str, bool | None]
"""For each tag, whether a parameter must have it (True), must lack it (False), or may (None)."""

EITHER = "|"
"""Joins tags into one: a parameter has `actor|critic` if it has either of the two."""


@dataclass(frozen=True)
class ParamInfo:
    """Where a parameter is in the flat vector: `flat[offset : offset + size].reshape(shape)`."""

    name: str
    shape: tuple[int, ...]
    offset: int
    size: int
    tags: frozenset[str]


class Layout:
    """Parameters end to end in one vector, made from the name, shape and tags of each.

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
            size = math.prod(shape)
            self.records.append(ParamInfo(name, shape, self.size, size, tags))
            self.size += size
        self.names = [record.name for record in self.records]
        self._sizes = [record.size for record in self.records]
        self.runs = [slice(0, self.size)]
        self._selections: dict[Hashable, Layout] = {}

    @functools.cached_property
    def as_data(self) -> list[tuple[str, tuple[int, ...], list[str]]]:
        """The name, shape and tags of each parameter, as a pickle holds them."""
        return [(record.name, record.shape, sorted(record.tags)) for record in self.records]

    def select(self, tags: WantedTags) -> "Layout":
        """The parameters that have each tag that is True and lack each that is False."""
        if not tags:
            return self
        key = tuple(tags.items())
        if key not in self._selections:
            self._selections[key] = self._new_selection(tags)
        return self._selections[key]

    def _known_tags(self) -> set[str]:
        return {"trainable", "regularizable"}.union(*(record.tags for record in self.records))

    def _new_selection(self, tags: WantedTags) -> "Layout":
        known = self._known_tags()
        kept = self.records
        for tag, wanted in tags.items():
            alternatives = {tag} if tag in known else set(tag.split(EITHER))
            if strangers := alternatives - known:
                raise NetspecError(unknown("tag", min(strangers), sorted(known)))
            if wanted is not None:
                kept = [x for x in kept if bool(x.tags & alternatives) == bool(wanted)]
        return self.only({record.name for record in kept})

    def with_any(self, tags: frozenset[str]) -> "Layout":
        """The parameters that have at least one of these tags."""
        if tags not in self._selections:
            self._selections[tags] = self.only({x.name for x in self.records if x.tags & tags})
        return self._selections[tags]

    def only(self, names: Container[str]) -> "Layout":
        """The selection of the parameters that have these names."""
        kept = [record for record in self.records if record.name in names]
        selection = Layout((record.name, record.shape, record.tags) for record in kept)
        selection.runs = _runs(kept)
        return selection

    def trainable(self, tags: WantedTags | None = None) -> "Layout":
        """The layout of `theta`, the trainable part of the vector, narrowed by `tags`."""
        return self.select({"trainable": True, **(tags or {})})

    def take(self, whole: NDArray[Any]) -> NDArray[Any]:
        """A copy of this selection's entries of the whole vector."""
        return np.concatenate([whole[run] for run in self.runs])

    def put(self, whole: NDArray[Any], flat: NDArray[Any]) -> None:
        """Writes this selection's entries, `flat`, into `whole` in place, along the last axis."""
        start = 0
        for run in self.runs:
            stop = start + run.stop - run.start
            whole[..., run] = flat[..., start:stop]
            start = stop

    def merge(self, whole: Any, flat: Any, backend: Any) -> Any:
        """A new vector in any framework: `whole`, with this selection's entries from `flat`."""
        runs = [run for run in self.runs if run.stop > run.start]
        replacements = backend.split(flat, [run.stop - run.start for run in runs])
        pieces = []
        start = 0
        for run, replacement in zip(runs, replacements, strict=False):
            pieces += [whole[start : run.start], replacement]
            start = run.stop
        pieces.append(whole[start:])
        return backend.concat(pieces, 0)

    def views(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Each parameter in its shape, as a view of the last axis of `flat`. Other axes stay."""
        rows = flat.shape[:-1]
        views = {}
        for record in self.records:
            entries = flat[..., record.offset : record.offset + record.size]
            views[record.name] = entries.reshape(rows + record.shape)
        return views

    def split(self, whole: Any, backend: Any) -> dict[str, Any]:
        """Each parameter in its shape, from this layout's vector in any framework."""
        if not self.size:
            return {}
        whole = self.checked(whole, self, "params", backend.floats)
        params = {}
        for record, piece in zip(self.records, backend.split(whole, self._sizes), strict=True):
            is_flat = len(record.shape) == 1
            params[record.name] = piece if is_flat else backend.reshape(piece, record.shape)
        return params

    def require_finite(self, flat: Floats, what: str) -> None:
        """Raises if `flat`, which a message calls `what`, holds NaN or an infinite value."""
        # The sum of squares is finite only if every entry is, and takes a quarter as long to find.
        if not math.isfinite(np.vdot(flat, flat)) and not np.isfinite(flat).all():
            cause = self.first_non_finite(flat)
            raise NetspecError(f"{what} must be finite in float32, but {cause}")

    def first_non_finite(self, flat: Floats) -> str:
        """A phrase such as `'output/W' holds NaN`, or "" if all of `flat` is finite."""
        for name, view in self.views(flat).items():
            if not np.isfinite(view).all():
                return f"{show(name)} holds {non_finite_word(view)}"
        return ""

    def checked(
        self,
        flat: Any,
        selection: "Layout",
        what: str,
        convert: Callable[[Any, str], Any] = as_floats,
    ) -> Any:
        """`flat` in float32. It raises unless that is a vector of the length of `selection`.

        This layout is the whole vector's, whose length the message gives too. `convert` may be a
        backend's `floats`, to get a tensor and not a NumPy array.
        """
        flat = convert(flat, what)
        if flat.shape != (selection.size,) and not _is_unknown(flat.shape):
            raise self._length_error(what, tuple(flat.shape), selection.size)
        return flat

    def _length_error(self, what: str, shape: tuple[Any, ...], size: int) -> NetspecError:
        found = f"length {shape[0]}" if len(shape) == 1 else f"shape {shape}"
        return NetspecError(
            f"{what} has {found}, expected a vector of length {size} (the whole vector, params, "
            f"has length {self.size}; its trainable part, theta, has length "
            f"{self.trainable().size})"
        )


def _is_unknown(shape: Any) -> bool:
    """Whether a shape in a `tf.function` leaves the rank, or a vector's length, open."""
    return getattr(shape, "rank", 1) is None or tuple(shape) == (None,)


def _runs(records: list[ParamInfo]) -> list[slice]:
    """The stretches that these parameters fill, with neighbours joined."""
    runs = [slice(0, 0)]  # so that an empty selection still has something to concatenate
    for record in records:
        stop = record.offset + record.size
        if runs[-1].stop == record.offset:
            runs[-1] = slice(runs[-1].start, stop)
        else:
            runs.append(slice(record.offset, stop))
    return runs
