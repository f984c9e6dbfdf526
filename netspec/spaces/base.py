"""What all spaces share."""

import contextlib
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.descriptions import Value
from netspec.core import plain, registry
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.kinds import Kind
from netspec.support.arrays import BACKENDS, Floats, as_floats, to_generator


class Space(Value):
    """A set of observations or actions, and their form as flat float32 vectors. Equal specs make equal spaces.

    Attributes:
        flat_dim: The length of a flattened element.
    """

    flat_dim: int

    def flatten(self, x: Any) -> Floats:
        """One element as a new `[flat_dim]` array."""
        raise NotImplementedError

    def flatten_n(self, xs: Any) -> Floats:
        """A list of elements, or a vector env's batch, as a new `[n, flat_dim]` array."""
        raise NotImplementedError

    def unflatten(self, flat: Any) -> Any:
        """The element that `[flat_dim]` stands for."""
        return self._unflatten(self._checked_flat(flat, 1)[None])[0]

    def unflatten_n(self, flat: Any) -> Any:
        """The elements that `[n, flat_dim]` stands for: an array, or a list for `Tuple` and `Dict`."""
        return self._unflatten(self._checked_flat(flat, 2))

    def contains(self, x: Any) -> bool:
        """Whether `x` is an element."""
        raise NotImplementedError

    def sample(self, rng: np.random.Generator | int | None = None) -> Any:
        """A random element, from a generator, a seed, or fresh entropy."""
        return self._sample(to_generator(rng))

    def __contains__(self, x: Any) -> bool:
        return self.contains(x)

    def _unflatten(self, flat: Floats) -> Any:
        raise NotImplementedError

    def _sample(self, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def _is_batch(self, x: Any) -> bool:
        """Whether `x` has the form in which a vector env gives several elements."""
        raise NotImplementedError

    def _checked_flat(self, flat: Any, ndim: int) -> Floats:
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
        return xs.astype(np.float32, order="C").reshape(len(xs), self.flat_dim)

    def _holds(self, x: NDArray[Any]) -> NDArray[np.bool_]:
        """Which entries are within the space."""
        raise NotImplementedError

    def _is_batch(self, x: Any) -> bool:
        return isinstance(x, np.ndarray) and x.ndim == len(self.shape) + 1

    def _checked(self, x: Any, batch: bool) -> NDArray[Any]:
        try:
            array = x if type(x) is np.ndarray else BACKENDS[type(x)].to_numpy(x)
        except NetspecError:
            raise
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "fiub":
            raise NetspecError(
                f"expected numbers of shape {self.shape} for {self!r}, found {show(x)}"
            )
        if batch and array.shape == (0,):
            return array.reshape(0, *self.shape)
        if array.shape[batch:] != self.shape or array.ndim < batch:
            wanted = f"a batch of rows of shape {self.shape}" if batch else f"shape {self.shape}"
            raise NetspecError(f"expected {wanted} for {self!r}, found shape {array.shape}")
        return array


_GYM_ATTRIBUTES = {
    "box": ("low", "high", "shape", "dtype"),
    "discrete": ("n", "start"),
    "multi_discrete": ("nvec", "start"),
    "multi_binary": ("n",),
    "tuple": ("spaces",),
    "dict": ("spaces",),
}


def to_space(value: Any) -> Space:
    """A space from a space, its spec, or Gymnasium's."""
    if isinstance(value, Space):
        return value
    if isinstance(value, dict):
        return plain.build(value, Space)
    gym_classes = {
        cls.__name__
        for cls in type(value).__mro__
        if cls.__module__.startswith(("gymnasium.", "gym."))
    }
    for name, attributes in _GYM_ATTRIBUTES.items():
        cls = registry.builtin(name)
        if cls.__name__ in gym_classes:
            arguments = {key: getattr(value, key) for key in attributes if hasattr(value, key)}
            if name == "dict":
                arguments["spaces"] = {key: _or_unread(part) for key, part in value.spaces.items()}
            if name.endswith("discrete"):
                with contextlib.suppress(
                    SpecError
                ):  # gym lets choices have a dtype that does not suit them
                    return cls(**arguments, dtype=getattr(value, "dtype", None))
            return cls(**arguments)
    if not isinstance(value, Mapping):
        raise expected(
            "a Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict space, or its spec", value
        )
    return plain.build(value, Space)


def _or_unread(part: Any) -> Any:
    """A part of Gymnasium's Dict, or a stand-in if it is no array, so that a model can read the others."""
    names = {cls.__name__ for cls in type(part).__mro__}
    if names & {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}:
        return part
    inner = part.spaces if names & {"Dict", "Tuple"} else None
    if inner is not None and all(
        _or_unread(x) is x for x in (inner.values() if "Dict" in names else inner)
    ):
        return part
    return registry.builtin("unread")(type(part).__name__)


SPACE = Kind(to_space, {"$ref": "#/$defs/Space"})
SpaceLike = Annotated[Any, SPACE]
