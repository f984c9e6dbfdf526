"""The critic of a state alone, which observes as a policy does."""

from typing import Any

from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Nonlinearity
from netspec.core.registry import register
from netspec.engine.signatures import Signature
from netspec.layers import BatchNormLayer, Layer
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.q_functions.critic import Critic, only_value
from netspec.spaces.env_spec import EnvSpecLike


@register
class MLPValueFunction(Critic):
    """A state-value function V(s), computed by an MLP.

    Args:
        bn: Applies batch normalization to the input and to the hidden layers.
        value_network: A network to use in place of the MLP. It must have one output, or
            `num_quantiles` of them. It may be recurrent, and so may `feature_network`.
    """

    _supersedes = {"value_network": (*MLP_OPTIONS, "output_nonlinearity", "bn")}  # noqa: RUF012
    _values_actions = False
    _output_name = "value"

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        output_nonlinearity: Nonlinearity | None = None,
        bn: Flag = False,
        value_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        features = self._features()
        size = self.num_quantiles or 1
        if value_network:
            self._complete(self._wiring.attach_to("value_network", value_network, features, size))
            return
        if bn:
            features = BatchNormLayer(features, name="input_bn")
        hidden = self._hidden(features, range(len(self._sizes)), bn)
        self._complete(self._linear(hidden, size, "output", nonlinearity=output_nonlinearity))

    def get_value(self, observations: Any, **state: Any) -> Array:
        """Returns the value of each observation: `[batch]`, or `[batch, ensemble]`.

        A recurrent value function takes flattened `[batch, time, ...]` observations and returns
        `[batch, time]`. It also accepts `initial_state` and `resets`, as `get_output` does.
        """
        return self._in_numpy(self._l_output, observations, **state)

    @no_autograph
    def get_value_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_value` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        return self._on_tensors(self._l_output, observations, params, **mode)

    def get_quantiles(self, observations: Any, **state: Any) -> Array:
        """The quantiles of the return from each observation, `[batch, num_quantiles]`."""
        return self._in_numpy(self._quantile_layer(), observations, **state)

    @no_autograph
    def get_quantiles_sym(
        self, observations: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_quantiles` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        return self._on_tensors(self._quantile_layer(), observations, params, **mode)

    def _in_numpy(self, layer: Layer, observations: Any, **state: Any) -> Array:
        feeds = {self._l_observation: self._flat_observations(observations)}
        return only_value(layer, self.get_output(layer, feeds, **state))

    def _on_tensors(self, layer: Layer, observations: Any, params: Array, **mode: Any) -> Array:
        feeds = {self._l_observation: self._flat_input(observations)}
        return only_value(layer, self.get_output_sym(layer, feeds, params, **mode))

    def _signatures(self) -> dict[str, Signature]:
        port = self._observations_port()
        return self._signatures_of_one_value({self._l_observation: port}, "value", "get_value")
