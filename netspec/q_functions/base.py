"""What the critics share."""

from typing import Any

from netspec import ops
from netspec.core.errors import SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Function, Sizes
from netspec.layers import BatchNormLayer, DenseLayer, Layer
from netspec.networks.observer import Observer
from netspec.ops import Array
from netspec.spaces.env_spec import EnvSpecLike


class QFunction(Observer):
    """Takes observations flattened or as the environment gives them, and actions as `get_action` gives them."""

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.relu,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._sizes, self._nonlinearity = hidden_sizes, hidden_nonlinearity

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
        self._l_output = output
        self._finish([output])
        if self.recurrent:
            raise SpecError("a critic's network cannot be recurrent", ("feature_network",))

    def get_qval(self, observations: Any, actions: Any) -> Array:
        """The value of each action in its state, `[batch]`."""
        return self._qval(self._flat_observations(observations), actions, symbolic=False)

    @no_autograph
    def get_qval_sym(self, observations: Any, actions: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qval` in TensorFlow, on flattened observations. For the other arguments, see `get_output_sym`."""
        return self._qval(observations, actions, symbolic=True, params=params, **mode)

    def _qval(self, observations: Any, actions: Any, symbolic: bool, **mode: Any) -> Array:
        raise NotImplementedError

    def _output(self, feeds: dict[Layer, Any], symbolic: bool, **mode: Any) -> Array:
        return (self.get_output_sym if symbolic else self.get_output)(self._l_output, feeds, **mode)
