"""What the critics share."""

from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Function, Sizes
from netspec.layers import BatchNormLayer, DenseLayer, DuelingLayer, Layer
from netspec.layers.statistics import Unstandardize, scale
from netspec.networks.observer import Observer
from netspec.networks.rescaling import is_linear, move_output_statistics
from netspec.ops import Array
from netspec.ops.arrays import to_tensor
from netspec.spaces.env_spec import EnvSpecLike


class QFunction(Observer):
    """Takes observations flattened or as the environment gives them, and actions as `get_action` gives them.

    Args:
        normalize_outputs: Gives the values a stored mean and scale, for `rl.PopArt` to move.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.relu,
        normalize_outputs: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._sizes, self._nonlinearity = hidden_sizes, hidden_nonlinearity
        self._normalize_outputs = normalize_outputs

    def _hidden(self, layer: Layer, indices: range, bn: bool = False) -> Layer:
        for i in indices:
            size, name, W = self._sizes[i], f"h{i + 1}", self._inits["hidden_W_init"]
            if bn:
                layer = DenseLayer(layer, size, None, W, None, name=name)
                layer = BatchNormLayer(layer, nonlinearity=self._nonlinearity, name=f"{name}_bn")
            else:
                layer = DenseLayer(layer, size, self._nonlinearity, W, self._inits["hidden_b_init"], name=name)
        return layer

    def _complete(self, output: Layer) -> None:
        self._l_linear = output.incoming if isinstance(output, DuelingLayer) else (output,)
        if self._normalize_outputs and not is_linear(self._l_linear[0]):
            raise SpecError("needs a linear output, so no output_nonlinearity", ("normalize_outputs",))
        self._l_output = (
            Unstandardize([output], name="output_normalizer", shape=(1,)) if self._normalize_outputs else output
        )
        self._finish([self._l_output])
        if self.recurrent:
            raise SpecError("a critic's network cannot be recurrent", ("feature_network",))

    def get_qval(self, observations: Any, actions: Any) -> Array:
        """The value of each action in its state, `[batch]`."""
        return self._qval(self._flat_observations(observations), actions, symbolic=False)

    @no_autograph
    def get_qval_sym(self, observations: Any, actions: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qval` in TensorFlow, on flattened observations. For the other arguments, see `get_output_sym`."""
        return self._qval(observations, actions, symbolic=True, params=params, **mode)

    @no_autograph
    def output_scale_sym(self, params: Array | None = None) -> Array:
        """The stored scale of the values, as a scalar tensor; 1 without `normalize_outputs`."""
        if not self._normalize_outputs:
            return to_tensor(1.0)
        return ops.stop_gradient(scale(self._graph.params_of(self._l_output, self._values(True, params))["std"])[0])

    def _output_statistics(self) -> list[float]:
        if not self._normalize_outputs:
            raise NetspecError("this critic has no output statistics; build it with normalize_outputs=True")
        return [float(value[0]) for value in self._running_statistics(self._l_output).values()]

    def _move_output_statistics(self, mean: float, std: float, count: float) -> None:
        values, new = (
            self.get_param_dict(),
            {"mean": np.array([mean]), "std": np.array([std]), "count": np.array([count])},
        )
        move_output_statistics(self._graph, values, self._l_output, new, self._l_linear[:1], scaled=self._l_linear[1:])
        self._set_running_statistics(self._l_output, new, values)

    def _qval(self, observations: Any, actions: Any, symbolic: bool, **mode: Any) -> Array:
        raise NotImplementedError

    def _output(self, feeds: dict[Layer, Any], symbolic: bool, **mode: Any) -> Array:
        return (self.get_output_sym if symbolic else self.get_output)(self._l_output, feeds, **mode)
