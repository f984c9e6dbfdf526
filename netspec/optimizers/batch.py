"""A user's nest of arrays, checked and ready to be cut into rows and passed to a traced function."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.core.imports import tf
from netspec.support.arrays import as_floats, non_finite_word

_LEAF = ("leaf",)


class Batch:
    """Arrays with one leading axis, and scalars, in a nest of dicts, lists and tuples.

    Floats, Python numbers and `valids` become float32. NumPy's integers and booleans keep their dtype.

    Attributes:
        structure: The nest without its arrays; hashable.
        leaves: Each array, by a name for messages.
        size: The length of the leading axis; 1 if there are only scalars.
    """

    def __init__(self, structure: Any, leaves: dict[str, NDArray[Any]]) -> None:
        self.structure, self.leaves = structure, leaves
        lengths = {name: len(leaf) for name, leaf in leaves.items() if leaf.ndim}
        self.size = next(iter(lengths.values()), 1)
        if any(length != self.size for length in lengths.values()):
            found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise NetspecError(
                f"every array in a batch must have the same number of rows, but {found}"
            )
        self.valids = leaves.get("batch['valids']")

    @staticmethod
    def of(nest: Any) -> "Batch":
        leaves: dict[str, NDArray[Any]] = {}
        batch = Batch(_flatten(nest, "batch", leaves), leaves)
        if not batch.size:
            raise NetspecError("the batch is empty")
        return batch

    @property
    def weight(self) -> float:
        """How many samples it holds."""
        return float(self.size if self.valids is None else self.valids.sum(dtype=np.float64))

    @functools.cached_property
    def tensors(self) -> list[Any]:
        return [tf.constant(leaf) for leaf in self.leaves.values()]

    def rebuild(self, leaves: Sequence[Any]) -> Any:
        """The nest, with these in place of its arrays."""
        return _rebuild(self.structure, iter(leaves))

    def nest(self) -> Any:
        return self.rebuild(list(self.leaves.values()))

    def rows(self, index: slice | NDArray[Any]) -> "Batch":
        if isinstance(index, slice) and index == slice(None):
            return self
        return Batch(
            self.structure,
            {name: leaf[index] if leaf.ndim else leaf for name, leaf in self.leaves.items()},
        )

    def slices(self, count: int) -> list["Batch"]:
        """At most `count` stretches of rows, without those that hold only padding."""
        step = -(-self.size // count)
        parts = (
            [self]
            if count == 1
            else [self.rows(slice(i, i + step)) for i in range(0, self.size, step)]
        )
        return [part for part in parts if part.weight > 0]

    def subsample(self, share: float, rng: np.random.Generator) -> "Batch":
        """A random share of the rows that are not all padding."""
        rows = (
            np.arange(self.size)
            if self.valids is None
            else np.flatnonzero(self.valids.reshape(self.size, -1).any(1))
        )
        return self.rows(np.sort(rng.choice(rows, max(1, round(share * len(rows))), replace=False)))

    def beside(self, nest: Any) -> "Batch":
        """A batch that is the pair of this one and `nest`."""
        leaves = dict(self.leaves)
        pair = Batch((tuple, None, (self.structure, _flatten(nest, "beside", leaves))), leaves)
        pair.tensors = self.tensors + [
            tf.constant(leaf) for leaf in list(leaves.values())[len(self.leaves) :]
        ]
        return pair

    def non_finite(self) -> str:
        """Says which array holds a value that is not finite, if one does."""
        bad = (
            f"{name} holds {non_finite_word(x)}"
            for name, x in self.leaves.items()
            if not np.isfinite(x).all()
        )
        return next(bad, "")


def _flatten(nest: Any, name: str, leaves: dict[str, NDArray[Any]]) -> Any:
    if nest is None or isinstance(nest, str):
        return ("constant", nest)
    if isinstance(nest, Mapping):
        keys = tuple(sorted(nest, key=str))
        return (dict, keys, tuple(_flatten(nest[key], f"{name}[{key!r}]", leaves) for key in keys))
    if isinstance(nest, tuple) or (isinstance(nest, list) and not _holds_numbers(nest)):
        return (
            type(nest),
            None,
            tuple(_flatten(item, f"{name}[{i}]", leaves) for i, item in enumerate(nest)),
        )
    try:
        leaf = np.asarray(nest)
    except ValueError:
        raise NetspecError(f"{name} must be an array, found {show(nest)}") from None
    keeps_dtype = leaf.dtype.kind in "iub" and type(nest) is not int and name != "batch['valids']"
    leaves[name] = leaf if keeps_dtype else as_floats(leaf, name)
    return _LEAF


def _holds_numbers(items: Any) -> bool:
    return bool(items) and (
        _holds_numbers(items[0])
        if isinstance(items[0], list)
        else isinstance(items[0], Number | np.bool_)
    )


def _rebuild(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure == _LEAF:
        return next(leaves)
    if structure[0] == "constant":
        return structure[1]
    kind, keys, children = structure
    items = [_rebuild(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)
