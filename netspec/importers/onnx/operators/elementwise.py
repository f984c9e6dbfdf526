"""Operators that compute entry by entry. Integers and booleans are held as float32."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.importers.onnx.tensors import (
    NotCovered,
    Tensor,
    Value,
    activate,
    apply,
    clip,
    fold,
    known,
)
from netspec.networks.interface import LARGEST_EXACT_INTEGER

DType = np.dtype[Any]

_SELU = (1.6732632, 1.0507010)  # its alpha and gamma


def _op(name: str) -> Callable[..., Value]:
    return functools.partial(apply, name)


def _nonlinearity(name: str) -> Callable[..., Value]:
    return lambda x: activate(x, name)


exp, log, log1p, sqrt, square, where = map(_op, ["exp", "log", "log1p", "sqrt", "square", "where"])
absolute, sign, equal = map(_op, ["abs", "sign", "equal"])


def in_dtype(x: Value, dtype: DType) -> Value:
    """Drops the fraction of a result that is to be an integer."""
    return x if dtype.kind == "f" else apply("trunc", x)


def root(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, so that a norm of zeros can be trained."""
    return sqrt(x) if _has_epsilon(x) else where(x, sqrt(where(x, x, 1)), 0)


def _has_epsilon(x: Tensor) -> bool:
    """Whether `x` is a sum with a fixed positive number, which keeps it off 0."""
    options = x.draft.options
    terms = options["operands"] if options.get("op") == "add" else []
    return any(isinstance(term, float) and term > 0 for term in terms)


def _dividend(x: Value, dtype: DType) -> Value:
    """An integer that float32 may have rounded becomes infinite, so that no wrong one comes of it.

    A division would bring it back among those that pass for exact.
    """
    if dtype.kind == "f" or not isinstance(x, Tensor):
        return x
    return where(absolute(x) < LARGEST_EXACT_INTEGER, x, math.inf)


def _cast(x: Tensor, *, dtype: DType, input_dtype: DType) -> Tensor:
    if dtype.kind == "b":
        return x if input_dtype.kind == "b" else 1 - equal(x, 0)
    return in_dtype(x, dtype) if input_dtype.kind == "f" else x


def _clip(x: Value, low: Value = None, high: Value = None) -> Tensor:
    if isinstance(x, Tensor) and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        top = math.inf if high is None else float(high.item())
        bottom = -math.inf if low is None else float(low.item())
        return clip(x, min(bottom, top), top)
    x = x if low is None else apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


def _power(x: Value, y: Value, *, dtype: DType) -> Tensor:
    is_square = not isinstance(y, Tensor) and y.size == 1 and y == 2
    return square(x) if is_square else in_dtype(apply("power", x, y), dtype)


def _remainder(x: Value, y: Value, *, fmod: int, dtype: DType) -> Tensor:
    """With `fmod`, the result has the sign of x, as in C."""
    x = _dividend(x, dtype)
    if fmod:
        return sign(x) * apply("remainder", absolute(x), absolute(y))
    return apply("remainder", x, y)


def _elu(x: Tensor, *, alpha: float) -> Tensor:
    elu = activate(x, "elu")
    return elu if alpha == 1 else where(x < 0, alpha * elu, x)


def _selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    is_usual = np.allclose((alpha, gamma), _SELU, rtol=1e-6, atol=0)
    return activate(x, "selu") if is_usual else gamma * _elu(x, alpha=alpha)


def _leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    if 0 < alpha <= 1:
        return activate(x, "leaky_relu", slope=np.float32(alpha))
    return where(x < 0, alpha * x, x)


def _is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return detect_negative * equal(x, -math.inf) + detect_positive * equal(x, math.inf)


def _dropout(x: Tensor, ratio: Value = None, training: Value = None, *, seed: int) -> Tensor:
    if training is not None and known(training, "modes"):
        raise NotCovered("training_mode, in which it is random")
    return x


def _log1p(x: Tensor, *, dtype: DType) -> Tensor:
    if dtype == np.float64:
        raise NotCovered("float64, whose precision near -1 float32 cannot keep")
    return log1p(x)


def _expm1(x: Tensor) -> Tensor:
    """exp(x) - 1, in a form that is exact near 0."""
    return activate(x / 2, "tanh") * (exp(x) + 1)


TABLE: dict[str, Callable[..., Value]] = {
    # Arithmetic
    "Abs": absolute,
    "Add": _op("add"),
    "Ceil": _op("ceil"),
    "Clip": _clip,
    "Div": lambda x, y, *, dtype: in_dtype(_dividend(x, dtype) / y, dtype),
    "Floor": _op("floor"),
    "Max": fold("maximum"),
    "Mean": lambda *xs: fold("add")(*xs) / len(xs),
    "Min": fold("minimum"),
    "Mod": _remainder,
    "Mul": _op("multiply"),
    "Neg": _op("negative"),
    "Pow": _power,
    "Reciprocal": lambda x: 1 / x,
    "Round": _op("round"),
    "Sign": sign,
    "Sqrt": root,
    "Sub": _op("subtract"),
    "Sum": fold("add"),
    # Functions
    "Acos": lambda x: 2 * apply("atan", sqrt((1 - x) / (1 + x))),
    "Acosh": lambda x: log(x + sqrt(x - 1) * sqrt(x + 1)),
    "Asin": lambda x: 2 * apply("atan", x / (1 + sqrt((1 - x) * (1 + x)))),
    "Atan": _op("atan"),
    "Atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "Cos": _op("cos"),
    "Cosh": lambda x: (exp(x) + exp(-x)) / 2,
    "Erf": _op("erf"),
    "Exp": exp,
    "Expm1": _expm1,
    "Log": log,
    "Log1p": _log1p,
    "Sin": _op("sin"),
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) / 2,
    "Tan": lambda x: apply("sin", x) / apply("cos", x),
    # Activations
    "Dropout": _dropout,
    "Elu": _elu,
    "Gelu": lambda x, *, approximate: activate(x, "gelu_tanh" if approximate == "tanh" else "gelu"),
    "LeakyRelu": _leaky_relu,
    "Mish": _nonlinearity("mish"),
    "Relu": _nonlinearity("relu"),
    "Selu": _selu,
    "Sigmoid": _nonlinearity("sigmoid"),
    "Softplus": _nonlinearity("softplus"),
    "Swish": lambda x, *, alpha: x * activate(x if alpha == 1 else alpha * x, "sigmoid"),
    "Tanh": _nonlinearity("tanh"),
    # Conditions
    "And": _op("multiply"),
    "Cast": _cast,
    "CastLike": lambda x, _, *, dtype, input_dtype: _cast(x, dtype=dtype, input_dtype=input_dtype),
    "Equal": equal,
    "Greater": lambda x, y: apply("less", y, x),
    "GreaterOrEqual": lambda x, y: apply("less_equal", y, x),
    "IsInf": _is_infinite,
    "IsNaN": lambda x: 1 - equal(x, x),
    "Less": _op("less"),
    "LessOrEqual": _op("less_equal"),
    "Not": lambda x: 1 - x,
    "Or": _op("maximum"),
    "Where": where,
    "Xor": lambda x, y: 1 - equal(x, y),
}
