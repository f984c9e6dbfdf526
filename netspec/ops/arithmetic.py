"""The functions that an `op` layer can name: arithmetic, comparisons and rounding.

Python has operators for most of these, but a spec needs a name. Layers pass float32 to one another,
so a condition is 0 or 1.
"""

from netspec.core.registry import register
from netspec.ops import arrays
from netspec.ops.arrays import Array, cast
from netspec.ops.nonlinearities import log_softmax
from netspec.support.arrays import BACKENDS

for _function in (
    *(arrays.abs, arrays.square, arrays.sqrt, arrays.exp, arrays.log, arrays.log1p),
    *(arrays.sin, arrays.cos, arrays.atan, arrays.erf, arrays.maximum, arrays.minimum),
    *(arrays.matmul, arrays.argmax, arrays.stop_gradient, arrays.zeros_like, log_softmax),
):
    register(_function)
register(arrays.clip, name="clamp")  # a layer has its name; as an `op`, `clip` finds it too


@register
def add(x: Array, y: Array) -> Array:
    """x + y."""
    return x + y


@register
def subtract(x: Array, y: Array) -> Array:
    """x - y."""
    return x - y


@register
def multiply(x: Array, y: Array) -> Array:
    """x * y."""
    return x * y


@register
def divide(x: Array, y: Array) -> Array:
    """x / y."""
    return x / y


@register
def power(x: Array, y: Array) -> Array:
    """x to the power y."""
    return x**y


@register
def remainder(x: Array, y: Array) -> Array:
    """x % y, which has the sign of y."""
    return x % y


@register
def negative(x: Array) -> Array:
    """-x."""
    return -x


@register
def less(x: Array, y: Array) -> Array:
    """1 where x < y, else 0."""
    return cast(x < y)


@register
def less_equal(x: Array, y: Array) -> Array:
    """1 where x <= y, else 0."""
    return cast(x <= y)


@register
def equal(x: Array, y: Array) -> Array:
    """1 where x == y, else 0."""
    return cast(x == y)


@register
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` is not 0, else `y`."""
    return arrays.where(condition != 0, x, y)


@register
def sign(x: Array) -> Array:
    """-1, 0 or 1. NaN stays NaN."""
    return arrays.where(x == x, less(0.0, x) - less(x, 0.0), x)


@register
def round(x: Array) -> Array:
    """The nearest integer; the even one at a tie."""
    return BACKENDS[type(x)].round(x)


@register
def floor(x: Array) -> Array:
    """The nearest integer that is not above x."""
    nearest = round(x)
    return nearest - less(x, nearest)


@register
def ceil(x: Array) -> Array:
    """The nearest integer that is not below x."""
    return -floor(-x)


@register
def trunc(x: Array) -> Array:
    """x without its fraction."""
    return arrays.where(x < 0, ceil(x), floor(x))
