"""How a parameter's first values are drawn.

A layer annotates an option such as `W` with `Init`. It then takes any of the forms that
`to_initializer` lists.
"""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.descriptions import Value
from netspec.core import plain, registry
from netspec.core.errors import SpecError
from netspec.core.kinds import Kind, NonNegative, Number, Numbers, Positive, publish_kinds
from netspec.core.registry import register

Shape = tuple[int, ...]

ForeignInitializer = Callable[[Shape], Any]
"""A function of the shape alone, such as Keras has. A model's seed does not make it repeatable."""


class Initializer(Value):
    """The base class of initializers, which give a parameter its initial weights.

    `initializer(shape, rng)` returns an array of `shape`, where `rng` is a NumPy generator. The
    last axis of `shape` is taken to be the output units.
    """

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        raise NotImplementedError


def _fan_in(shape: Shape) -> int:
    """The inputs for each output of a `[*window, in, out]` weight. For a vector, its length."""
    return math.prod(shape[:-1]) if len(shape) > 1 else math.prod(shape)


def _fan_out(shape: Shape) -> int:
    """The outputs for each input of a `[*window, in, out]` weight. For a vector, its length."""
    return math.prod(shape[:-2]) * shape[-1] if len(shape) > 1 else math.prod(shape)


def _uniform(low: float, high: float, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
    """float32 draws from [low, high), scaled in place so that a large weight is made once."""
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
        bound = self.gain * math.sqrt(6 / (_fan_in(shape) + _fan_out(shape)))
        return _uniform(-bound, bound, shape, rng)


@register("he")
class HeUniformInitializer(Initializer):
    """Uniform, with variance gain² · 2 / fan in (He et al., 2015)."""

    def __init__(self, gain: Positive = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        bound = self.gain * math.sqrt(6 / _fan_in(shape))
        return _uniform(-bound, bound, shape, rng)


@register("orthogonal")
class OrthogonalInitializer(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain` (Saxe et al., 2014)."""

    def __init__(self, gain: Positive = 1.0) -> None:
        self.gain = gain

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        rows = math.prod(shape[:-1])
        columns = shape[-1]
        tall = rng.normal(size=(max(rows, columns), min(rows, columns)))
        q, r = np.linalg.qr(tall)
        q *= self.gain * np.sign(np.diag(r))  # the signs make every such matrix equally likely
        return (q if rows >= columns else q.T).reshape(shape)


@register("normal")
class NormalInitializer(Initializer):
    """Samples from a Gaussian with this `mean` and `std`."""

    def __init__(self, mean: Number = 0.0, std: NonNegative = 0.01) -> None:
        self.mean = mean
        self.std = std

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return self.mean + self.std * rng.standard_normal(shape, np.float32)


@register("uniform")
class UniformInitializer(Initializer):
    """Samples uniformly from [low, high)."""

    def __init__(self, low: Number = -0.05, high: Number = 0.05) -> None:
        if low > high:
            raise SpecError(f"low, {low}, is above high, {high}", ("low",))
        self.low = low
        self.high = high

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return _uniform(self.low, self.high, shape, rng)


@register("constant")
class ConstantInitializer(Initializer):
    """Fills the parameter with `value`: a number, or an array that broadcasts to its shape."""

    def __init__(self, value: Numbers = 0.0) -> None:
        self.value = np.asarray(value)
        if (np.abs(self.value) > np.finfo(np.float32).max).any():
            raise SpecError("expected values that are finite in float32", ("value",))

    def __call__(self, shape: Shape, rng: np.random.Generator) -> NDArray[Any]:
        return np.broadcast_to(self.value, shape)


XAVIER = XavierUniformInitializer()
ORTHOGONAL = OrthogonalInitializer()
ZEROS = ConstantInitializer(0.0)
ONES = ConstantInitializer(1.0)

# Other names that a spec may use.
register(XavierUniformInitializer, name="xavier_uniform")
register(XavierUniformInitializer, name="glorot_uniform")
register(HeUniformInitializer, name="he_uniform")
_CONSTANTS_BY_NAME = {"zeros": ZEROS, "ones": ONES}

_CONSTANTS_BY_KERAS_CLASS = {"Zeros": ZEROS, "Ones": ONES}

# Every stored spec spells the defaults out, for each layer. Loading is faster if it builds none.
_DEFAULTS_BY_SPEC = {repr(default.to_spec()): default for default in (XAVIER, ORTHOGONAL, ZEROS)}


def to_initializer(value: Any) -> Initializer | ForeignInitializer:
    """Converts any of these.

    - An `Initializer`, its class, its spec or its name; or `zeros` or `ones`.
    - A number or an array, for constant values.
    - A function of the shape, such as one of Keras's initializers.
    """
    if isinstance(value, Initializer):
        return value
    if isinstance(value, str) and value.strip()[:1].isalpha():  # other text is a number
        return _from_name(value)
    if isinstance(value, Mapping):
        return _from_spec(value)
    if isinstance(value, type):
        value = value()
    if getattr(type(value), "__module__", "").startswith(("tensorflow.", "keras.")):
        # Keras's constants become ours, which a spec can hold. Its others stay functions.
        return _CONSTANTS_BY_KERAS_CLASS.get(type(value).__name__, value)
    return value if callable(value) else ConstantInitializer(value)


def _from_name(name: str) -> Initializer:
    """The initializer of that name. If the user has registered a `zeros` or `ones`, theirs wins."""
    constant = _CONSTANTS_BY_NAME.get(name.strip().lower())
    if constant and registry.find_own(name, _is_initializer_class) is None:
        return constant
    return _from_spec({"type": name})


def _from_spec(spec: Mapping[str, Any]) -> Initializer:
    """Builds the initializer, unless the spec is that of a default, which is shared."""
    default = _DEFAULTS_BY_SPEC.get(repr(spec))
    # The user may have registered another class under the default's name.
    if default and type(default) is plain.class_of(spec, Initializer):
        return default
    return plain.build(spec, Initializer)


def _is_initializer_class(entry: Any) -> bool:
    return isinstance(entry, type) and issubclass(entry, Initializer)


Init = Annotated[Any, Kind(to_initializer, {"$ref": "#/$defs/Initializer"})]
"""Annotates an option that takes whatever `to_initializer` does."""

publish_kinds(__name__)
