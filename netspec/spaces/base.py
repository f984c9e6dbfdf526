"""What all spaces share, and `to_space`, which makes one from a spec or from another library's.

A space converts between an element, as an environment has it, and a flat float32 vector, as a
network takes it. The public methods check what they are given. A subclass supplies the private
ones, which take checked batches.
"""

import contextlib
from collections.abc import Mapping
from inspect import ismethod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.descriptions import Value
from netspec.core import plain, registry
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.kinds import Kind
from netspec.support.arrays import BACKENDS, Floats, as_floats, to_generator


class Space(Value):
    """The base class of observation and action spaces.

    A space converts between its elements, as an environment uses them, and the flat float32 vectors
    that a network reads. Two spaces are equal if their specs are. Wherever netspec expects a space,
    you can also pass one of Gymnasium's.

    Attributes:
        flat_dim: The length of a flattened element.
    """

    flat_dim: int

    def flatten(self, x: Any) -> Floats:
        """Converts one element to a new float32 array, `[flat_dim]`."""
        raise NotImplementedError

    def flatten_n(self, xs: Any) -> Floats:
        """Flattens a list of elements, or a vector environment's batch, to `[n, flat_dim]`."""
        raise NotImplementedError

    def unflatten(self, flat: Any) -> Any:
        """Converts a `[flat_dim]` vector back to an element."""
        return self._unflatten(self._checked_flat(flat, 1)[None])[0]

    def unflatten_n(self, flat: Any) -> Any:
        """Converts `[n, flat_dim]` back to `n` elements.

        The result is an array, or a list for a `Tuple` or `Dict` space.
        """
        return self._unflatten(self._checked_flat(flat, 2))

    def contains(self, x: Any) -> bool:
        """Whether `x` belongs to the space. `x in space` does the same."""
        raise NotImplementedError

    def sample(self, rng: np.random.Generator | int | None = None) -> Any:
        """Returns a random element. `rng` is a NumPy generator, a seed, or None for no seed."""
        return self._sample(to_generator(rng))

    def __contains__(self, x: Any) -> bool:
        return self.contains(x)

    def _unflatten(self, flat: Floats) -> Any:
        """The `n` elements that `[n, flat_dim]` stands for."""
        raise NotImplementedError

    def _sample(self, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def _is_batch(self, x: Any) -> bool:
        """Whether `x` has the form in which a vector env gives several elements."""
        raise NotImplementedError

    def _checked_flat(self, flat: Any, ndim: int) -> Floats:
        """`flat` in float32. It must be `[flat_dim]` if `ndim` is 1, and else `[n, flat_dim]`."""
        array = as_floats(flat, "a flattened value")
        if array.ndim != ndim or array.shape[-1] != self.flat_dim:
            wanted = f"({self.flat_dim},)" if ndim == 1 else f"(n, {self.flat_dim})"
            raise NetspecError(
                f"expected a flattened shape of {wanted} for {self!r}, found shape {array.shape}"
            )
        return array


class ArraySpace(Space):
    """A space whose elements are arrays of one `shape` and `dtype`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def flatten(self, x: Any) -> Floats:
        return self._encode(self._checked(x, batch=False)[None])[0]

    def flatten_n(self, xs: Any) -> Floats:
        return self._encode(self._checked(xs, batch=True))

    def contains(self, x: Any) -> bool:
        try:
            return bool(self._holds(self._checked(x, batch=False)).all())
        except NetspecError:
            return False

    def _encode(self, xs: NDArray[Any]) -> Floats:
        """A batch `[n, *shape]` as a new `[n, flat_dim]` array."""
        return xs.astype(np.float32, order="C").reshape(len(xs), self.flat_dim)

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        """Which entries are within the space."""
        raise NotImplementedError

    def _is_batch(self, x: Any) -> bool:
        return hasattr(x, "shape") and len(x.shape) == len(self.shape) + 1

    def _checked(self, x: Any, batch: bool) -> NDArray[Any]:
        """`x` as a NumPy array of numbers, of `shape` or, as a batch, `[n, *shape]`."""
        try:
            array = x if type(x) is np.ndarray else BACKENDS[type(x)].to_numpy(x)
        except NetspecError:
            raise
        except ValueError:  # its rows differ in length
            array = None
        if array is None or array.dtype.kind not in "fiub":
            raise NetspecError(
                f"expected numbers of shape {self.shape} for {self!r}, found {show(x)}"
            )
        if batch and array.shape == (0,):  # an empty list
            return array.reshape(0, *self.shape)
        batch_axes = 1 if batch else 0
        if array.ndim < batch_axes or array.shape[batch_axes:] != self.shape:
            wanted = f"a batch of rows of shape {self.shape}" if batch else f"shape {self.shape}"
            raise NetspecError(f"expected {wanted} for {self!r}, found shape {array.shape}")
        return array


# For each registered name, the attributes of Gymnasium's space that are our class's arguments.
# gymnax's have the same. The classes are found in the registry, since they derive from those in
# this module.
_GYM_ATTRIBUTES = {
    "box": ("low", "high", "shape", "dtype"),
    "discrete": ("n", "start"),
    "multi_discrete": ("nvec", "start"),
    "multi_binary": ("n",),
    "tuple": ("spaces",),
    "dict": ("spaces",),
}


def to_space(value: Any) -> Space:
    """A space from a space, its spec, Gymnasium's or gymnax's."""
    if isinstance(value, Space):
        return value
    if isinstance(value, dict):
        return plain.build(value, Space)
    gym_modules = ("gymnasium.", "gym.", "gymnax.")
    gym_classes = {x.__name__ for x in type(value).__mro__ if x.__module__.startswith(gym_modules)}
    for name in _GYM_ATTRIBUTES:
        if registry.builtin(name).__name__ in gym_classes:
            return _from_gym(value, name)
    if isinstance(value, Mapping):  # only now, since Gymnasium's Dict is a mapping too
        return plain.build(value, Space)
    what = "a Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict space, or its spec"
    hint = "call it for the space, as in env.action_space(params)" if ismethod(value) else ""
    raise expected(what, value, hint)


def _from_gym(space: Any, name: str) -> Space:
    """Our space of the registered `name`, with the attributes of Gymnasium's."""
    cls = registry.builtin(name)
    keys = [key for key in _GYM_ATTRIBUTES[name] if hasattr(space, key)]
    arguments = {key: _as_argument(getattr(space, key)) for key in keys}
    if name == "dict":
        # A stand-in for each part such as a Text lets a model read the other parts.
        unread = registry.builtin("unread")
        arguments["spaces"] = {
            key: part if _is_numeric(part) else unread(type(part).__name__)
            for key, part in space.spaces.items()
        }
    if name in ("discrete", "multi_discrete"):
        # Gymnasium lets choices have a dtype that does not suit them. Those get the default.
        with contextlib.suppress(SpecError):
            return cls(**arguments, dtype=getattr(space, "dtype", None))
    return cls(**arguments)


def _as_argument(value: Any) -> Any:
    """An attribute of a space as our classes take it. gymnax's may be tensors or booleans."""
    backend = BACKENDS[type(value)]
    if backend.differentiates and not isinstance(value, type):  # `jnp.float32` is no tensor
        value = backend.to_numpy(value)[()]
    return int(value) if isinstance(value, bool | np.bool_) else value


def _is_numeric(space: Any) -> bool:
    """Whether a Gymnasium space holds only arrays, at any depth."""
    classes = {cls.__name__ for cls in type(space).__mro__}
    if classes & {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}:
        return True
    if "Dict" in classes:
        return all(map(_is_numeric, space.spaces.values()))
    return "Tuple" in classes and all(map(_is_numeric, space.spaces))


SPACE = Kind(to_space, {"$ref": "#/$defs/Space"})
SpaceLike = Annotated[Any, SPACE]
