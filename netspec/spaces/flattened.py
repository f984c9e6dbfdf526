"""Flattened elements that remember the order of a Dict's parts, and of an image's axes.

A model's order of keys decides its flat vector, and an imported one may have its channels first.
So two models, or a model and a buffer, may flatten one observation differently. The arrays in
paths, segments and samples therefore carry their order, and whoever takes them puts the columns
into its own.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.spaces.base import Space

Order = tuple[tuple[Any, ...], ...]
"""The parts, end to end: `(name, size)`, or for an image `(name, *shape)`.

It is empty if there is no order, or none known.
"""

# NumPy would keep the order on the results of these, whose columns may lie anyhow.
_MAY_MOVE_COLUMNS = (np.take, np.take_along_axis, np.roll, np.sort, np.empty_like, np.zeros_like)
# It would drop the order from the results of these, whose columns stay where they were.
_KEEP_COLUMNS = (np.copy, np.where)


class Flattened(np.ndarray[Any, Any]):
    """An array whose last axis, its columns, lies in `order`.

    What is made from it keeps the order for as long as that axis is whole and in place. Each method
    is the hook by which NumPy reports one way of making an array.
    """

    order: Order = ()

    def __array_finalize__(self, source: Any) -> None:
        """For a view or a copy of `source`."""
        if isinstance(source, Flattened) and self.shape[-1:] == source.shape[-1:]:
            self.order = source.order

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """For the result of a ufunc, which `context` starts with."""
        array = np.asarray(array)
        if not array.ndim:
            return array[()]
        is_elementwise = context is not None and context[0].signature is None  # unlike matmul
        return self._passed_on_to(array) if is_elementwise else array

    def _passed_on_to(self, array: NDArray[Any]) -> NDArray[Any]:
        """`array`, which was computed from this one entry by entry, with its order."""
        return marked(array, self.order) if array.shape[-1:] == self.shape[-1:] else array

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """For any other function of NumPy's."""
        if function is np.concatenate and kwargs.get("out") is None:
            return _concatenated(*args, **kwargs)
        result = super().__array_function__(function, types, args, kwargs)
        if function in _KEEP_COLUMNS and isinstance(result, np.ndarray):
            return self._passed_on_to(result)
        return np.asarray(result) if function in _MAY_MOVE_COLUMNS else result

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        if isinstance(result, Flattened) and _picks_columns(key, self.ndim):
            return np.asarray(result)
        return result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Stored pickles name `marked` in this module."""
        return marked, (np.asarray(self), self.order)


def _concatenated(arrays: Any, axis: Any = 0, *args: Any, **options: Any) -> NDArray[Any]:
    """Joins rows in the first order that any of the arrays has. Joined columns have no order."""
    order = next(filter(None, map(order_in, arrays)), ())
    joins_columns = axis in (None, -1, np.ndim(arrays[0]) - 1)
    if joins_columns:
        order = ()
    plain = [reordered(np.asarray(array), order_in(array), order) for array in arrays]
    return marked(np.concatenate(plain, axis, *args, **options), order)


def _picks_columns(key: Any, ndim: int) -> bool:
    """Whether the index `key` does anything to the last of `ndim` axes."""
    if not isinstance(key, tuple):
        key = (key,)
    indices = [index for index in key if index is not None]  # None only adds an axis
    if not indices:
        return False
    last = indices[-1]
    if last is Ellipsis or (isinstance(last, slice) and last == slice(None)):
        return False
    return len(indices) >= ndim or any(index is Ellipsis for index in indices)


def order_of(space: Space) -> Order:
    """How `space` lays out its parts, if it has keys or an image that could lie otherwise."""
    return getattr(space, "_order_of_parts", ())


def order_in(array: Any) -> Order:
    """The order that an array carries."""
    return array.order if isinstance(array, Flattened) else ()


def marked(array: NDArray[Any], order: Order) -> NDArray[Any]:
    """A view of `array` that carries `order`, if there is one."""
    if not order:
        return array
    view = array.view(Flattened)
    view.order = order
    return view


def differ(a: Order, b: Order) -> bool:
    """Whether these are the same parts in two orders."""
    ours, theirs = _shapes(a), _shapes(b)
    if a == b or ours.keys() != theirs.keys():
        return False
    return all(_channel_move(ours[name], theirs[name]) for name in ours)


def describe(order: Order) -> str:
    """The order in words, for a message."""
    shapes = _shapes(order)
    facts = [f"a Dict's parts in the order {list(shapes)}"] if len(shapes) > 1 else []
    facts += [f"images of shape {shape}" for shape in shapes.values() if len(shape) > 1]
    return " and ".join(facts)


def _shapes(order: Order) -> dict[str, tuple[int, ...]]:
    return {name: tuple(shape) for name, *shape in order}


def _channel_move(old: tuple[int, ...], new: tuple[int, ...]) -> tuple[int, int] | None:
    """From and to where an axis moves to make the `new` shape, counted from the end."""
    if old == new:
        return -1, -1
    if old == (*new[1:], new[0]):
        return -1, -3
    return (-3, -1) if new == (*old[1:], old[0]) else None


def reordered(array: NDArray[Any], old: Order, new: Order) -> NDArray[Any]:
    """`array`, whose columns lie in the `old` order, with them in the `new` one."""
    if not differ(old, new):
        return array
    shapes = _shapes(old)
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    pieces = dict(zip(shapes, np.split(np.asarray(array), ends[:-1], -1), strict=True))
    return np.concatenate(
        [_laid_out(pieces[x], shapes[x], to) for x, to in _shapes(new).items()], -1
    )


def _laid_out(flat: NDArray[Any], old: tuple[int, ...], new: tuple[int, ...]) -> NDArray[Any]:
    """One part's columns, which lie in the `old` shape, as they lie in the `new` one."""
    source, destination = _channel_move(old, new) or (-1, -1)
    unflattened = flat.reshape(*flat.shape[:-1], *old)
    return np.moveaxis(unflattened, source, destination).reshape(flat.shape)


def as_flattened_by(space: Space, value: Any) -> Any:
    """`value` as a plain array in the order of `space`, if it carries an order; else as it is."""
    if not isinstance(value, Flattened):
        return value
    return reordered(np.asarray(value), value.order, order_of(space))
