"""Keeping an infinite reading out of a network.

A tanh or a sigmoid turns infinity into an ordinary number, so a broken sensor would pass unnoticed
and stay in a cell's state. Layers that only move, shift or clip entries hide nothing. So the check
stands before the first layer of any other kind: a reading that was clipped or sliced off never gets
there, and nor does a -inf that is only added to logits.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.layers import (
    BatchNormLayer,
    ClipLayer,
    ConcatLayer,
    DimshuffleLayer,
    DropoutLayer,
    ElemwiseProductLayer,
    ElemwiseSumLayer,
    EmbeddingLayer,
    InputLayer,
    Layer,
    NonlinearityLayer,
    ParamLayer,
    RescaleLayer,
    ReshapeLayer,
    SliceLayer,
)
from netspec.layers.base import declared_params, nonlinearity_of
from netspec.layers.recurrent import Cell
from netspec.layers.sets import SetLayer
from netspec.layers.statistics import Clip, Standardize
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY

_FEW = 256
_TOP_BYTE = 3 if sys.byteorder == "little" else 0  # of a float32
_PASSING = (
    *(ConcatLayer, DimshuffleLayer, DropoutLayer, ReshapeLayer, SliceLayer),
    *(BatchNormLayer, ClipLayer, NonlinearityLayer, RescaleLayer, Standardize),
    *(ElemwiseProductLayer, ElemwiseSumLayer),
)


class Readings:
    """The layers of a program that are the first to compute with its inputs."""

    def __init__(self, fed: Sequence[Layer], layers: Sequence[Layer]) -> None:
        self._first: set[Layer] = set()
        # One without parameters is a formula, and may well be defined at infinity.
        is_model = any(declared_params(layer) for layer in layers)
        exposed: set[Layer] = {layer for layer in fed if is_model and isinstance(layer, InputLayer)}
        for layer in layers:
            if exposed.isdisjoint(layer.incoming) or _gives_finite(layer):
                continue
            (exposed if _passes_infinity(layer) else self._first).add(layer)
        observes = any(layer.name == "observations" for layer in fed)
        self._runs_episodes = observes or any(isinstance(layer, Cell) for layer in layers)
        self._may_be_padding = _before_masked_sets(layers)

    def guarded(
        self, layer: Layer, name: str, call: Callable[..., Array], backend: Any
    ) -> Callable[..., Array]:
        """`call`, which runs `layer`, with a check of its inputs if it needs one."""
        if layer not in self._first:
            return call

        def checked(*inputs: Array) -> Array:
            return call(*(self._checked(x, layer, name, backend) for x in inputs))

        def quickly_checked(x: Array) -> Array:
            if x.size > _FEW or x.itemsize != 4:
                return call(x) if math.isfinite(np.vdot(x, x)) else checked(x)
            # Any call into NumPy would add a tenth to an action's time. Infinity's top byte is 0x7f or 0xff.
            top_bytes = x.tobytes()[_TOP_BYTE::4]
            return checked(x) if 0x7F in top_bytes or 0xFF in top_bytes else call(x)

        return quickly_checked if backend is NUMPY and len(layer.incoming) == 1 else checked

    def _checked(self, x: Array, layer: Layer, name: str, backend: Any) -> Array:
        """Where nothing can raise, or a mask may yet drop the entry, infinity becomes NaN, which no layer hides."""
        if backend.traces and ops.is_numpy(x):  # a constant
            return x
        can_fail = backend is NUMPY or (backend.traces and x.tape.for_c)
        if not can_fail and not self._runs_episodes:  # a plain network's file is its layers alone
            return x
        is_infinite = ops.abs(x) == math.inf
        if not can_fail or layer in self._may_be_padding:
            return ops.where(is_infinite, np.float32(math.nan), x)
        if not backend.holds(~is_infinite):
            raise NetspecError(
                f"the observation holds infinity, which would enter the layer {show(name)}; "
                "bound it with observation_clip or a clip layer"
            )
        return x


def _passes_infinity(layer: Layer) -> bool:
    is_listed = isinstance(layer, _PASSING) or getattr(layer, "passes_infinity", False)
    return is_listed and nonlinearity_of(layer) in (
        ops.identity,
        ops.softmax,
    )  # where -inf rules an entry out


def _gives_finite(layer: Layer) -> bool:
    """Whether it bounds its input, ignores it, or checks it itself."""
    if isinstance(layer, ClipLayer):
        return bool(np.isfinite(layer.low).all() and np.isfinite(layer.high).all())
    return isinstance(layer, Clip | EmbeddingLayer | ParamLayer)


def _before_masked_sets(layers: Sequence[Layer]) -> set[Layer]:
    """The set layers that have a mask, and all that feeds them. A masked entity may hold anything."""
    found: set[Layer] = set()
    for layer in reversed(layers):
        if layer in found or (isinstance(layer, SetLayer) and len(layer.incoming) > 1):
            found.update([layer, *layer.incoming])
    return found
