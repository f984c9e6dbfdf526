"""How a parameter's first values are drawn."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.descriptions import Value
from netspec.core import plain, registry
from netspec.core.errors import SpecError
from netspec.core.kinds import Kind, NonNegative, Number, Numbers, Positive
from netspec.core.registry import register

Shape = tuple[int, ...]


class Initializer(Value):
    """Called with a shape and a generator, gives an array. The last axis of a weight is its outputs."""

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        raise NotImplementedError


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs reach one output, and how many outputs one input reaches."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    return math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]


def _uniform(low: float, high: float, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values


@register("xavier")
class XavierUniformInitializer(Initializer):
    """Uniform, with variance gain² · 2 / (fan in + fan out) (Glorot and Bengio, 2010)."""

    def __init__(self, gain: Positive = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        bound = self.gain * math.sqrt(6 / sum(_fans(shape)))
        return _uniform(-bound, bound, shape, rng)


@register("he")
class HeUniformInitializer(Initializer):
    """Uniform, with variance gain² · 2 / fan in (He et al., 2015)."""

    def __init__(self, gain: Positive = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        bound = self.gain * math.sqrt(6 / _fans(shape)[0])
        return _uniform(-bound, bound, shape, rng)


@register("orthogonal")
class OrthogonalInitializer(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain` (Saxe et al., 2014)."""

    def __init__(self, gain: Positive = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
        q *= self.gain * np.sign(np.diag(r))
        return (q if rows >= columns else q.T).reshape(shape)


@register("normal")
class NormalInitializer(Initializer):
    """Gaussian draws."""

    def __init__(self, mean: Number = 0.0, std: NonNegative = 0.01) -> None:
        self.mean, self.std = mean, std

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return self.mean + self.std * rng.standard_normal(shape, np.float32)


@register("uniform")
class UniformInitializer(Initializer):
    """Uniform draws from [low, high)."""

    def __init__(self, low: Number = -0.05, high: Number = 0.05) -> None:
        if low > high:
            raise SpecError(f"low, {low}, is above high, {high}", ("low",))
        self.low, self.high = low, high

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return _uniform(self.low, self.high, shape, rng)


@register("constant")
class ConstantInitializer(Initializer):
    """One number everywhere, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Numbers = 0.0) -> None:
        self.value = np.asarray(value)
        if (np.abs(self.value) > np.finfo(np.float32).max).any():
            raise SpecError("expected values that are finite in float32", ("value",))

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return np.broadcast_to(self.value, shape)


XAVIER, ORTHOGONAL = XavierUniformInitializer(), OrthogonalInitializer()
ZEROS, ONES = ConstantInitializer(0.0), ConstantInitializer(1.0)

for _alias in ("xavier_uniform", "glorot_uniform"):
    register(XavierUniformInitializer, name=_alias)
register(HeUniformInitializer, name="he_uniform")


_DEFAULTS = {
    repr(x.to_spec()): x for x in (XAVIER, ORTHOGONAL, ZEROS)
}  # every stored spec spells these out
_CONSTANTS = {"zeros": ZEROS, "ones": ONES}


def _is_initializer(entry: Any) -> bool:
    return isinstance(entry, type) and issubclass(entry, Initializer)


def to_initializer(value: Any) -> Any:
    """An `Initializer`, its spec or name, or constant values; or a function of the shape, such as Keras has."""
    if isinstance(value, Initializer):
        return value
    constant = _CONSTANTS.get(value.strip().lower()) if isinstance(value, str) else None
    if constant and registry.find_own(value, _is_initializer) is None:
        return constant
    if isinstance(value, str) and value.strip()[:1].isalpha():
        value = {"type": value}
    if isinstance(value, Mapping):
        default = _DEFAULTS.get(repr(value))
        if default and type(default) is plain.class_of(value, Initializer):
            return default
        return plain.build(value, Initializer)
    if isinstance(value, type):
        value = value()
    if getattr(type(value), "__module__", "").startswith(("tensorflow.", "keras.")):
        return {"Zeros": ZEROS, "Ones": ONES}.get(type(value).__name__, value)
    return value if callable(value) else ConstantInitializer(value)


Init = Annotated[Any, Kind(to_initializer, {"$ref": "#/$defs/Initializer"})]
