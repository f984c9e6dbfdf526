"""Which dtype a traced operation computes in. A program's arithmetic is in float32 or int64."""

from collections.abc import Iterable

import numpy as np

from netspec.ship.program import BOOL, FLOAT, INT, DType, ElementWise
from netspec.ship.tracer.tape import TraceError

_ON_FLOATS = {
    ElementWise.ATAN,
    ElementWise.COS,
    ElementWise.DIVIDE,
    ElementWise.ERF,
    ElementWise.EXP,
    ElementWise.LOG,
    ElementWise.LOG1P,
    ElementWise.POWER,
    ElementWise.RELU,
    ElementWise.RINT,
    ElementWise.SIGMOID,
    ElementWise.SIN,
    ElementWise.SQRT,
    ElementWise.TANH,
}
_ON_BOOLS = {ElementWise.AND, ElementWise.NOT, ElementWise.OR}
_COMPARISONS = {ElementWise.EQUAL, ElementWise.LESS, ElementWise.LESS_EQUAL}

ARITHMETIC_ON_BOOLS = {
    ElementWise.ADD: ElementWise.OR,
    ElementWise.MAXIMUM: ElementWise.OR,
    ElementWise.MINIMUM: ElementWise.AND,
    ElementWise.MULTIPLY: ElementWise.AND,
}
"""What NumPy means by these functions when every argument is a bool."""


def argument_dtype(function: ElementWise, common: DType) -> DType:
    """The dtype that the arguments of `function` are cast to, if `common` holds them all."""
    if function in _ON_BOOLS:
        if common != BOOL:
            raise TraceError("it works on the bits of integers")
        return BOOL
    if function in _ON_FLOATS or common == FLOAT:
        return FLOAT
    return INT


def result_dtype(function: ElementWise, argument: DType) -> DType:
    return BOOL if function in _COMPARISONS else argument


def require_supported(function: ElementWise, dtypes: Iterable[DType]) -> None:
    """Refuses arithmetic in a dtype like float64 or uint8, which rounds or wraps differently."""
    if function in _ON_BOOLS or function in _COMPARISONS:
        return
    for dtype in dtypes:
        if dtype not in (BOOL, FLOAT, INT, np.int32):
            raise TraceError(f"it computes in {dtype}; cast to float32 first")
