"""The user's batch: checked, and ready to be cut into rows and passed to a traced function.

A batch is any nest of arrays. `Batch.of` takes it apart into a flat dict of arrays and a hashable
structure, so that a trace can be looked up by the structure and called with the arrays:

    {"xs": xs, "scale": 2}  ->  leaves {"batch['scale']": 2.0, "batch['xs']": xs}
                                structure Container(dict, ("scale", "xs"), (Leaf(), Leaf()))
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.ops import Array
from netspec.ops.transforms.base import Transforms
from netspec.support.arrays import as_floats, backend_of, non_finite_word

Leaves = dict[str, NDArray[Any]]
"""A batch's arrays, by the names that messages give them, such as `batch['xs']`."""

Rows = slice | NDArray[np.intp]
"""Some rows of a batch, as an index into its leading axis."""

ALL_ROWS = slice(None)
_VALIDS = "batch['valids']"


class Leaf(NamedTuple):
    """The place of an array or a scalar in a nest."""


class Constant(NamedTuple):
    """None or a string, which reaches the loss as it is."""

    value: str | None


class Container(NamedTuple):
    """A dict, list, tuple or named tuple. Only a dict has `keys`."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple["Structure", ...]


Structure = Leaf | Constant | Container


class Batch:
    """Arrays with one leading axis, and scalars, in a nest of dicts, lists and tuples.

    Floats, Python numbers and `valids` become float32. NumPy's integers and booleans keep their
    dtype.

    Attributes:
        structure: The nest without its arrays.
        leaves: The arrays, in the order in which the structure takes them. A scalar has no axes.
        size: The number of rows; 1 if there are only scalars.
        valids: The weight of each row, or of each time step in it; 0 for padding. None if the batch
            has no such entry.
    """

    def __init__(self, structure: Structure, leaves: Leaves) -> None:
        self.structure = structure
        self.leaves = leaves
        self.size = _row_count(leaves)
        self.valids = leaves.get(_VALIDS)
        self._tensors: dict[str, Array] = {}
        self._first_of_pair: Batch | None = None

    @staticmethod
    def of(nest: Any) -> "Batch":
        """Checks and converts the nest that a user gave."""
        structure, values = flatten(nest)
        batch = Batch(structure, _as_leaves(values))
        if not batch.size:
            raise NetspecError("the batch is empty")
        return batch

    @property
    def weight(self) -> float:
        """How many samples it holds: the sum of `valids`, or else the number of rows."""
        if self.valids is None:
            return float(self.size)
        return float(self.valids.sum(dtype=np.float64))

    def tensors(self, transforms: Transforms) -> list[Array]:
        """The leaves as tensors. One step passes the same batch many times, so they are kept."""
        return [self._tensor(name, transforms) for name in self.leaves]

    def _tensor(self, name: str, transforms: Transforms) -> Array:
        if self._first_of_pair and name in self._first_of_pair.leaves:
            return self._first_of_pair._tensor(name, transforms)
        if name not in self._tensors:
            self._tensors[name] = transforms.tensor(self.leaves[name])
        return self._tensors[name]

    def nest(self) -> Any:
        """The batch in the form that the user gave, with NumPy arrays."""
        return rebuild(self.structure, self.leaves.values())

    def rows(self, index: Rows) -> "Batch":
        """A batch of these rows, with the same scalars."""
        if index is ALL_ROWS:
            return self
        leaves = {name: leaf[index] if leaf.ndim else leaf for name, leaf in self.leaves.items()}
        return Batch(self.structure, leaves)

    def slices(self, count: int) -> list["Batch"]:
        """At most `count` stretches of rows, without those that hold only padding."""
        if count == 1:
            parts = [self]
        else:
            length = math.ceil(self.size / count)
            starts = range(0, self.size, length)
            parts = [self.rows(slice(start, start + length)) for start in starts]
        return [part for part in parts if part.weight > 0]

    def subsample(self, share: float, rng: np.random.Generator) -> "Batch":
        """A random share of the rows that are not all padding, in their order."""
        if self.valids is None:
            candidates = np.arange(self.size)
        else:
            candidates = np.flatnonzero(self.valids.reshape(self.size, -1).any(axis=1))
        count = max(1, round(share * len(candidates)))
        chosen = rng.choice(candidates, count, replace=False)
        return self.rows(np.sort(chosen))

    def paired_with(self, extra: Any) -> "Batch":
        """A batch whose nest is the tuple `(this batch, extra)`.

        That is how a seed, or a KL's old distribution, reaches a trace along with the user's data.
        """
        structure, values = flatten(extra, "beside")
        both = Container(tuple, (), (self.structure, structure))
        pair = Batch(both, self.leaves | _as_leaves(values))
        pair._first_of_pair = self
        return pair

    def first_non_finite(self) -> str:
        """Names the first array that holds NaN or infinity, for a message; "" if none does."""
        for name, leaf in self.leaves.items():
            if not np.isfinite(leaf).all():
                return f"{name} holds {non_finite_word(leaf)}"
        return ""


def valids_in(batch: Any) -> Array | None:
    """The weights of the samples in the user's nest, if it has them."""
    return batch.get("valids") if isinstance(batch, Mapping) else None


def _row_count(leaves: Leaves) -> int:
    """The length of the leading axis, on which all arrays must agree."""
    lengths = {name: len(leaf) for name, leaf in leaves.items() if leaf.ndim}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise NetspecError(
            f"every array in a batch must have the same number of rows, but {listed}"
        )
    return next(iter(lengths.values()), 1)


def flatten(nest: Any, name: str = "batch") -> tuple[Structure, dict[str, Any]]:
    """The structure of a nest called `name`, and its arrays, tensors and numbers by their names."""
    leaves: dict[str, Any] = {}
    return _flatten(nest, name, leaves), leaves


def _flatten(nest: Any, name: str, leaves: dict[str, Any]) -> Structure:
    """Adds the nest's arrays to `leaves`, and gives its structure. `name` is the nest's own."""
    if nest is None or isinstance(nest, str):
        return Constant(nest)
    if isinstance(nest, Mapping):
        keys = tuple(sorted(nest, key=str))
        children = [_flatten(nest[key], f"{name}[{key!r}]", leaves) for key in keys]
        return Container(dict, keys, tuple(children))
    if isinstance(nest, tuple) or (isinstance(nest, list) and not _holds_numbers(nest)):
        children = [_flatten(item, f"{name}[{i}]", leaves) for i, item in enumerate(nest)]
        return Container(type(nest), (), tuple(children))
    leaves[name] = nest
    return Leaf()


def _holds_numbers(items: list[Any]) -> bool:
    """Whether a list is an array written out, such as `[[1, 2], [3, 4]]`, and so no container."""
    if not items:
        return False
    if isinstance(items[0], list):
        return _holds_numbers(items[0])
    return isinstance(items[0], Number | np.bool_)


def _as_leaves(values: dict[str, Any]) -> Leaves:
    return {name: _as_leaf(value, name) for name, value in values.items()}


def _as_leaf(value: Any, name: str) -> NDArray[Any]:
    """The value as an array, in the dtype that the loss will see."""
    try:
        leaf = backend_of(value).to_numpy(value)
    except ValueError:
        raise NetspecError(f"{name} must be an array, found {show(value)}") from None
    # A Python int becomes a float, so that `{"scale": 1}` and `{"scale": 0.5}` share a trace.
    keeps_dtype = leaf.dtype.kind in "iub" and type(value) is not int and name != _VALIDS
    return leaf if keeps_dtype else as_floats(leaf, name)


def rebuild(structure: Structure, leaves: Iterable[Array]) -> Any:
    """The nest of this structure, with these arrays or tensors in the places of its leaves."""
    return _fill(structure, iter(leaves))


def _fill(structure: Structure, leaves: Iterator[Array]) -> Any:
    """One part of a nest. It takes as many of the remaining leaves as it has places for."""
    if isinstance(structure, Leaf):
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    items = [_fill(child, leaves) for child in structure.children]
    if structure.kind is dict:
        return dict(zip(structure.keys, items, strict=True))
    is_named_tuple = hasattr(structure.kind, "_fields")
    return structure.kind(*items) if is_named_tuple else structure.kind(items)
