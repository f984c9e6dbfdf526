"""Spaces made of other spaces. They flatten to their parts, end to end.

The functions after the classes walk through nested Tuples and Dicts, for the packages that treat
each part apart. They take any space: one that has no parts is its own only part.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.kinds import is_list, mapping_of, tuple_of
from netspec.core.registry import register
from netspec.spaces.base import SPACE, Space
from netspec.spaces.box import Box
from netspec.spaces.flattened import Order, as_flattened_by, order_of
from netspec.spaces.goals import GoalBox
from netspec.spaces.images import Image
from netspec.support.arrays import Floats


class _Composite(Space):
    """What Tuple and Dict share. The key of a part is its index or its name."""

    def __init__(self, parts: Mapping[Any, Space]) -> None:
        if not parts:
            raise SpecError("expected at least one space", ("spaces",))
        self._spaces = dict(parts)
        self._slices: dict[Any, slice] = {}
        self.flat_dim = 0
        for key, space in parts.items():
            self._slices[key] = slice(self.flat_dim, self.flat_dim + space.flat_dim)
            self.flat_dim += space.flat_dim

    def _split(self, x: Any) -> list[Any]:
        """The parts of an element, in order."""
        raise NotImplementedError

    def _join(self, parts: Any) -> Any:
        """The element that has these parts, in order."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Space:
        return self._spaces[key]

    def flatten(self, x: Any) -> Floats:
        return np.concatenate(self._flatten_parts("flatten", self._split(x)))

    def _batches_of_parts(self, xs: Any) -> list[Any]:
        """A batch for each part, from a batch of elements."""
        if isinstance(xs, Mapping) or self._is_batch(xs):
            return self._split(xs)
        if not is_list(xs):
            raise NetspecError(f"expected a batch of elements of {self!r}, found {show(xs)}")
        rows = [self._split(x) for x in xs]
        return [[row[i] for row in rows] for i in range(len(self._spaces))]

    def flatten_n(self, xs: Any) -> Floats:
        parts = self._flatten_parts("flatten_n", self._batches_of_parts(xs))
        if len({len(part) for part in parts}) > 1:
            lengths = [len(part) for part in parts]
            raise NetspecError(f"the parts of a batch must have one length, found {lengths}")
        return np.concatenate(parts, axis=1)

    def _flatten_parts(self, method: str, parts: list[Any]) -> list[Floats]:
        """Calls `flatten` or `flatten_n` of each part's space. An error names the part."""
        results = []
        for (key, space), part in zip(self._spaces.items(), parts, strict=True):
            try:
                results.append(getattr(space, method)(part))
            except NetspecError as error:
                raise NetspecError(f"part {show(key)}: {error}") from None
        return results

    def contains(self, x: Any) -> bool:
        try:
            pairs = zip(self._spaces.values(), self._split(x), strict=True)
            return all(space.contains(part) for space, part in pairs)
        except NetspecError:
            return False

    @functools.cached_property
    def _order_of_parts(self) -> Order:
        """What `flattened.order_of` gives. It is empty unless keys or axes could lie otherwise."""
        parts = array_parts(self).values()
        if len(places(self)) < 2 and not any(map(order_of, parts)):
            return ()
        return tuple(
            (name, *part.shape) if order_of(part) else (name, size)
            for (name, size), part in zip(part_sizes(self).items(), parts, strict=True)
        )

    def _checked_flat(self, flat: Any, ndim: int) -> Floats:
        return super()._checked_flat(as_flattened_by(self, flat), ndim)

    def _unflatten(self, flat: Floats) -> Any:
        columns = [
            space._unflatten(flat[:, self._slices[key]]) for key, space in self._spaces.items()
        ]
        return [self._join(parts) for parts in zip(*columns, strict=True)]

    def _sample(self, rng: np.random.Generator) -> Any:
        return self._join(space._sample(rng) for space in self._spaces.values())

    def _is_batch(self, x: Any) -> bool:
        if not isinstance(x, tuple | Mapping) or len(x) != len(self._spaces):
            return False
        if isinstance(x, Mapping) != isinstance(self, Dict):
            return False
        pairs = zip(self._spaces.values(), self._split(x), strict=True)
        return all(space._is_batch(part) for space, part in pairs)


@register("tuple")
class Tuple(_Composite):
    """Tuples with one element of each of `spaces`. Flattening concatenates the flattened parts.

    A batch is a list of tuples, or a tuple of arrays.
    """

    def __init__(self, spaces: Annotated[Any, tuple_of(SPACE)]) -> None:
        super().__init__(dict(enumerate(spaces)))
        self.spaces: tuple[Space, ...] = spaces

    def _split(self, x: Any) -> list[Any]:
        if not is_list(x) or len(x) != len(self.spaces):
            raise NetspecError(
                f"expected a tuple of {len(self.spaces)} parts for {self!r}, found {show(x)}"
            )
        return list(x)

    def _join(self, parts: Any) -> Any:
        return tuple(parts)

    def __repr__(self) -> str:
        return f"Tuple({list(self.spaces)})"


Product = register(Tuple, name="Product")


@register("dict")
class Dict(_Composite):
    """Dicts with one element of each of `spaces`, which maps names to spaces.

    Flattening concatenates the flattened parts, in the order of the keys in `spaces`. A batch is a
    list of dicts, or a dict of arrays.
    """

    def __init__(
        self, spaces: Annotated[Any, mapping_of(SPACE, "a mapping of names to spaces")]
    ) -> None:
        super().__init__(spaces)

    @property
    def spaces(self) -> dict[str, Space]:
        """A dict of the subspaces, by name."""
        return dict(self._spaces)

    def _split(self, x: Any) -> list[Any]:
        by_name = {str(key): part for key, part in x.items()} if isinstance(x, Mapping) else {}
        if by_name.keys() != self._spaces.keys():
            found = f"the keys {show(list(x))}" if isinstance(x, Mapping) else show(x)
            raise NetspecError(f"expected a dict with the keys {list(self._spaces)}, found {found}")
        return [by_name[key] for key in self._spaces]

    def _join(self, parts: Any) -> Any:
        return dict(zip(self._spaces, parts, strict=True))

    def __repr__(self) -> str:
        return f"Dict({self._spaces})"


def in_order_of(model: Space, space: Space) -> Space:
    """`space`, with each Dict in the order of the one in `model` that has the same keys.

    `model` is the space that a model was made with, and `space` is an environment's. An `Image` in
    `model` stands in for a Box that it takes, so that the order of its axes stays too. So does a
    `GoalBox` for the Dict that it takes.
    """
    if isinstance(model, Image) and isinstance(space, Box) and model.takes(space.shape):
        return model
    if isinstance(model, GoalBox) and isinstance(space, Dict) and model.takes(space.spaces):
        return model
    if not isinstance(space, _Composite) or not isinstance(model, _Composite):
        return space
    if type(space) is not type(model) or space._spaces.keys() != model._spaces.keys():
        return space
    parts = {key: in_order_of(part, space[key]) for key, part in model._spaces.items()}
    return _made_like(space, parts)


def _made_like(space: _Composite, parts: dict[Any, Space]) -> Space:
    """A Dict of these parts if `space` is a Dict, and else a Tuple."""
    return Dict(parts) if isinstance(space, Dict) else Tuple(list(parts.values()))


def places(space: Space, prefix: str = "", start: int = 0) -> dict[str, int]:
    """Where each part of each Dict starts in a flattened element, by a name like "arm/angles"."""
    starts: dict[str, int] = {}
    if isinstance(space, _Composite):
        for key, piece in space._slices.items():
            name = f"{prefix}{key}"
            if isinstance(space, Dict):
                starts[name] = start + piece.start
            starts |= places(space[key], f"{name}/", start + piece.start)
    return starts


def slices_of(space: Space) -> dict[Any, slice]:
    """Where each part of a Tuple or Dict lies in a flattened element. Another space has none."""
    return space._slices if isinstance(space, _Composite) else {}


def leaves_of(space: Space, element: Any, flat: bool) -> Iterator[tuple[Space, Any]]:
    """Each innermost space, with its share of an element. With `flat`, the element is flattened."""
    if not isinstance(space, _Composite):
        yield space, element
        return
    if flat:
        values = [element[..., piece] for piece in space._slices.values()]
    else:
        values = space._split(element)
    for part, value in zip(space._spaces.values(), values, strict=True):
        yield from leaves_of(part, value, flat)


def boxes_of(space: Space, xs: Any, start: int = 0) -> Iterator[tuple[slice, Any]]:
    """Where each Box lies in a flattened element, with its share of a batch of elements."""
    if isinstance(space, Box):
        yield slice(start, start + space.flat_dim), xs
    elif isinstance(space, _Composite):
        for key, column in zip(space._spaces, space._batches_of_parts(xs), strict=True):
            yield from boxes_of(space[key], column, start + space._slices[key].start)


def array_parts(space: Space, path: tuple[Any, ...] = ()) -> dict[tuple[Any, ...], Any]:
    """Each innermost space, by the keys that lead to it."""
    if not isinstance(space, _Composite):
        return {path: space}
    parts: dict[tuple[Any, ...], Any] = {}
    for key, part in space._spaces.items():
        parts |= array_parts(part, (*path, key))
    return parts


def part_sizes(space: Space) -> dict[str, int]:
    """The flattened size of each of `array_parts`, by a name such as "arm/angles"."""
    return {"/".join(map(str, path)): part.flat_dim for path, part in array_parts(space).items()}


def nested(space: Space, values: Iterator[Any]) -> Any:
    """Takes the next of `values` for each of `array_parts`, and nests them as an element is."""
    if not isinstance(space, _Composite):
        return next(values)
    return space._join([nested(part, values) for part in space._spaces.values()])


def with_parts(space: Space, parts: Iterator[Space]) -> Space:
    """`space`, with the next of `parts` in the place of each of its `array_parts`."""
    if not isinstance(space, _Composite):
        return next(parts)
    replaced = {key: with_parts(part, parts) for key, part in space._spaces.items()}
    return _made_like(space, replaced)
