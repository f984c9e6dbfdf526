"""What the critics share."""

from typing import Any

import numpy as np

from netspec import ops
from netspec.core.arrays import framework_of
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Function, Sizes
from netspec.engine.powered import graph_of
from netspec.layers import BatchNormLayer, DenseLayer, DuelingLayer, Layer
from netspec.layers.dense import is_linear
from netspec.layers.statistics import Unstandardize, scale
from netspec.models.observer import Observer, running_statistics, set_running_statistics
from netspec.models.rescaling import move_output_statistics
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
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
            size, name, W = self._sizes[i], f"h{i + 1}", self._wiring.hidden_W_init
            if bn:
                layer = DenseLayer(layer, size, None, W, None, name=name)
                layer = BatchNormLayer(layer, nonlinearity=self._nonlinearity, name=f"{name}_bn")
            else:
                layer = DenseLayer(layer, size, self._nonlinearity, W, self._wiring.hidden_b_init, name=name)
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
        return self._qval(self._flat_observations(observations), actions, NUMPY)

    @no_autograph
    def get_qval_sym(self, observations: Any, actions: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qval` on tensors, for flattened observations. For the other arguments, see `get_output_sym`."""
        return self._qval(
            observations, actions, framework_of(observations, actions, params, mode), params=params, **mode
        )

    @no_autograph
    def output_scale_sym(self, params: Array | None = None) -> Array:
        """The stored scale of the values, as a scalar tensor; 1 without `normalize_outputs`."""
        backend = framework_of(params)
        if not self._normalize_outputs:
            return backend.floats(1.0)
        return ops.stop_gradient(scale(self._graph.params_of(self._l_output, self._values(backend, params))["std"])[0])

    def _qval(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        raise NotImplementedError


def output_statistics(critic: QFunction) -> list[float]:
    """The mean, the standard deviation and the count that its values are scaled by."""
    if not critic._normalize_outputs:
        raise NetspecError("this critic has no output statistics; build it with normalize_outputs=True")
    return [float(value[0]) for value in running_statistics(critic, critic._l_output).values()]


def set_output_statistics(critic: QFunction, *statistics: float) -> None:
    """Its values stay as they were."""
    values, new = (
        critic.get_param_dict(),
        dict(zip(("mean", "std", "count"), np.array(statistics)[:, None], strict=True)),
    )
    move_output_statistics(graph_of(critic), values, critic._l_output, new, critic._l_linear[:1], critic._l_linear[1:])
    set_running_statistics(critic, critic._l_output, new, values)
