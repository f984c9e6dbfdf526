"""The layer that applies a function: one of netspec's, by its name, or a user's own."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, cast

import numpy as np

from netspec import ops
from netspec.core import registry
from netspec.core.errors import expected, printable
from netspec.core.kinds import SIZE, Forwarded, Kind, to_array, to_function, tuple_of
from netspec.layers.base import BatchShape, Layer, OutputShape, Params, checked_output
from netspec.layers.initializers import ZEROS
from netspec.ops import Array, arithmetic
from netspec.ops.arrays import constant_like
from netspec.ops.foreign import on_any_backend

INCOMING = "incoming"
"""The operand that stands for the output of the next incoming layer."""

# An `op` with no `output_shape` is tried on this many rows, if those are not too large.
_TRIAL_ROWS = 3
_LARGEST_TRIAL_ROW = 1_000_000

# With the incoming as their first operand, these turn no infinite input into an ordinary number.
_PASS_INFINITY = (arithmetic.add, arithmetic.subtract, arithmetic.multiply, arithmetic.divide)


def _to_operand(value: Any) -> Any:
    """`incoming`, `{param: shape}`, or a number or nested lists of numbers."""
    if isinstance(value, str) and value == INCOMING:
        return value
    if not isinstance(value, Mapping):
        return to_array(value).tolist()
    if list(value) != ["param"]:
        raise expected("`incoming`, numbers, or a parameter's shape as {param: [4]}", value)
    return {"param": list(tuple_of(SIZE, 1).convert(value["param"]))}


def _to_op(value: Any) -> Any:
    """Between layers a condition is 0 or 1, which `ops.where` does not take in every framework."""
    return arithmetic.where if value is ops.where else to_function(value)


_OP = Kind(_to_op, {"$ref": "#/$defs/function"})
_OPERAND = Kind(_to_operand, {"type": ["string", "number", "array", "object"]})


@registry.register("op")
class OpLayer(Layer):
    """Applies a function to the outputs of the incoming layers, as `op(x, ...)`.

    Args:
        op: A function or its registered name, such as "exp". It gets whole batches, and must not
            mix their samples. When the model runs in NumPy, so does a registered function that is
            written with `netspec.ops`; any other function needs TensorFlow.
        output_shape: `(None, ...)`. If you leave it out, the constructor calls `op` to find it.
        operands: The arguments of `op`, if it needs more than the incoming layers. Each is
            "incoming" for the next of those layers, a number or array, or `{"param": shape}` for a
            learned parameter that starts at 0. The parameter at index i is named `operand_i`.
    """

    def __init__(
        self,
        incoming: Layer | Sequence[Layer],
        op: Annotated[Callable[..., Array] | str, _OP],
        output_shape: BatchShape | None = None,
        *,
        operands: Annotated[Any, tuple_of(_OPERAND, 1)] | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(incoming, **options)
        self.op = cast(Callable[..., Array], op)  # a name has become its function by now
        self._op = on_any_backend(self.op)
        self._is_builtin = registry.is_builtin(self.op)
        self._read_operands(operands or [INCOMING] * len(self.incoming))
        self.passes_infinity = self.op in _PASS_INFINITY and self._incoming_places == [0]
        self.output_shape = output_shape or self._output_shape_by_trial()

    def _read_operands(self, operands: Sequence[Any]) -> None:
        """Sorts the places of `op`'s arguments into three kinds, and declares the parameters."""
        self._incoming_places: list[int] = []
        self._param_places: dict[int, str] = {}
        self._fixed_operands: dict[int, Array] = {}
        for place, operand in enumerate(operands):
            if operand == INCOMING:
                self._incoming_places.append(place)
            elif isinstance(operand, dict):
                self._param_places[place] = name = f"operand_{place}"
                self.add_param(name, operand["param"], ZEROS)
            else:
                with np.errstate(over="ignore"):
                    self._fixed_operands[place] = np.array(operand, np.float32)
        if len(self._incoming_places) != len(self.incoming):
            raise self.error(
                f"expected `incoming` among its operands once for each of its "
                f"{len(self.incoming)} incoming layers, found it {len(self._incoming_places)} times"
            )

    def _apply_op(self, params: Params, inputs: Sequence[Array]) -> Array:
        by_place = dict(zip(self._incoming_places, inputs, strict=True))
        by_place |= {place: params[name] for place, name in self._param_places.items()}
        for place, fixed in self._fixed_operands.items():
            by_place[place] = constant_like(fixed, inputs[0])
        y = self._op(*(by_place[place] for place in range(len(by_place))))
        return ops.cast(y) if self._is_builtin else y  # `argmax` gives integers

    def _output_shape_by_trial(self) -> OutputShape:
        """Calls `op` on a few rows of ones."""
        rows = [layer.output_shape[1:] for layer in self.incoming]
        shapes = [*rows, *(param.shape for param in self._params.values())]
        if not rows or sum(map(math.prod, shapes)) > _LARGEST_TRIAL_ROW:
            raise self.error("needs an output_shape, since its inputs are too large to try")
        try:
            inputs = [np.ones((_TRIAL_ROWS, *row), np.float32) for row in rows]
            params = {key: np.ones(param.shape, np.float32) for key, param in self._params.items()}
            with np.errstate(all="ignore"):
                shape = self._apply_op(params, inputs).shape
        except Exception as error:
            found = " and ".join(str(layer.output_shape) for layer in self.incoming)
            raise self.error(
                f"its op fails on inputs of shape {found}: {printable(str(error))[:300]}"
            ) from error
        if shape[:1] != (_TRIAL_ROWS,):
            raise self.error(
                f"its op must keep the batch axis, but gave shape {shape} for {_TRIAL_ROWS} rows"
            )
        return (None, *shape[1:])

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        return checked_output(self, self._apply_op(params, inputs))
