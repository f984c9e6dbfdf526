"""Keeping an infinite input out of a network.

A tanh or a sigmoid turns infinity into an ordinary number, so a broken sensor would pass unnoticed
and stay in a cell's state. Layers that only move, shift or clip entries hide nothing. So the check
stands before the first layer of any other kind: a reading that was clipped or sliced off never gets
there, and nor does a -inf that is only added to logits.

Each `Subgraph` has a guard, and its runners pass every layer's call through `guarded`.
"""

import math
import sys
from collections.abc import Callable, Sequence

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
    TakeLayer,
)
from netspec.layers.base import declared_params, nonlinearity_of, one_member
from netspec.layers.history import History
from netspec.layers.recurrent import Cell
from netspec.layers.sets import SetLayer
from netspec.layers.statistics import Clip, Standardize
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY

_MOST_SCANNED_AS_BYTES = 256  # entries; for more, a dot product is quicker
_TOP_BYTE = 3 if sys.byteorder == "little" else 0  # of a float32
_PASS_INFINITY = (
    *(ConcatLayer, DimshuffleLayer, DropoutLayer, History, ReshapeLayer, SliceLayer, TakeLayer),
    *(BatchNormLayer, ClipLayer, NonlinearityLayer, RescaleLayer, Standardize),
    *(ElemwiseProductLayer, ElemwiseSumLayer),
)


class InfinityGuard:
    """Checks the inputs of those `layers` that are the first to compute with the `fed` arrays."""

    def __init__(self, fed: Sequence[Layer], layers: Sequence[Layer]) -> None:
        self._checked_layers = _first_to_compute(fed, layers)
        self._may_see_padding = _before_masked_sets(layers)
        observes = any(layer.name == "observations" for layer in fed)
        self._runs_episodes = observes or any(isinstance(layer, Cell) for layer in layers)

    def guarded(
        self, layer: Layer, name: str, call: Callable[..., Array], backend: Backend
    ) -> Callable[..., Array]:
        """`call`, which runs `layer`, with a check of its inputs if it needs one."""
        if layer not in self._checked_layers:
            return call

        def checked(*inputs: Array) -> Array:
            return call(*(self._check(x, layer, name, backend) for x in inputs))

        def checked_if_suspect(x: Array) -> Array:
            if x.size > _MOST_SCANNED_AS_BYTES or x.itemsize != 4:
                return call(x) if math.isfinite(np.vdot(x, x)) else checked(x)
            # Any call into NumPy would add a tenth to an action's time, so this looks at the bytes.
            # Only infinity, NaN and numbers above 1e38 have 0x7F or 0xFF as their top byte.
            top_bytes = x.tobytes()[_TOP_BYTE::4]
            return checked(x) if 0x7F in top_bytes or 0xFF in top_bytes else call(x)

        return checked_if_suspect if backend is NUMPY and len(layer.incoming) == 1 else checked

    def _check(self, x: Array, layer: Layer, name: str, backend: Backend) -> Array:
        """Raises if `x` holds infinity; or else, where it must not, turns that into NaN.

        No layer hides a NaN. It is used in exports that cannot fail, such as ONNX's, and for
        entries that a mask may yet drop.
        """
        if backend.traces and ops.is_numpy(x):  # a constant
            return x
        can_fail = backend is NUMPY or (backend.traces and x.tape.for_c)
        if not can_fail and not self._runs_episodes:  # a plain network's file is its layers alone
            return x
        is_infinite = ops.abs(x) == math.inf
        if not can_fail or layer in self._may_see_padding:
            return ops.where(is_infinite, np.float32(math.nan), x)
        if not backend.holds(~is_infinite):
            raise NetspecError(
                f"the observation holds infinity, which would enter the layer {show(name)}; "
                "bound it with observation_clip or a clip layer"
            )
        return x


def _first_to_compute(fed: Sequence[Layer], layers: Sequence[Layer]) -> set[Layer]:
    """The layers that an infinite input can reach, and that may hide it."""
    if not any(declared_params(layer) for layer in layers):
        return set()  # with no parameters it is a formula, which may well be defined at infinity
    may_be_infinite: set[Layer] = {layer for layer in fed if isinstance(layer, InputLayer)}
    first = set()
    for layer in layers:
        if may_be_infinite.isdisjoint(layer.incoming) or _gives_finite(one_member(layer)):
            continue
        if _passes_infinity(one_member(layer)):
            may_be_infinite.add(layer)
        else:
            first.add(layer)
    return first


def _passes_infinity(layer: Layer) -> bool:
    """Whether the layer hides no infinite input. A softmax counts, as -inf is a proper logit."""
    is_listed = isinstance(layer, _PASS_INFINITY) or getattr(layer, "passes_infinity", False)
    return is_listed and nonlinearity_of(layer) in (ops.identity, ops.softmax)


def _gives_finite(layer: Layer) -> bool:
    """Whether the layer bounds its input, ignores it, or checks it itself."""
    if isinstance(layer, ClipLayer):
        return bool(np.isfinite(layer.low).all() and np.isfinite(layer.high).all())
    return isinstance(layer, Clip | EmbeddingLayer | ParamLayer)


def _before_masked_sets(layers: Sequence[Layer]) -> set[Layer]:
    """The set layers with a mask, and all that feeds them. A masked entity may hold anything."""
    upstream: set[Layer] = set()
    for layer in reversed(layers):
        is_masked_set = isinstance(one_member(layer), SetLayer) and len(layer.incoming) > 1
        if is_masked_set or layer in upstream:
            upstream.update([layer, *layer.incoming])
    return upstream
