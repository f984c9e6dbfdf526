"""The critic for a Box of actions: a graph with two inputs, the observation and the action."""

from collections.abc import Mapping
from typing import Any

from netspec.core.errors import SpecError, expected
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Integer, Nonlinearity
from netspec.core.registry import register
from netspec.engine.signatures import Port, Signature
from netspec.layers import BatchNormLayer, ConcatLayer, InputLayer, Layer
from netspec.models.wiring import as_vector, in_shape
from netspec.networks.network import Network, NetworkLike, blueprint_of
from netspec.networks.nodes import Node
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.base import QFunction
from netspec.q_functions.critic import only_value
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import framework_of


@register
class ContinuousMLPQFunction(QFunction):
    """A Q-function for continuous actions: an MLP on the observation and the action.

    Args:
        action_merge_layer: The index of the layer at whose input the action is concatenated, modulo
            the number of layers: 0 is the first hidden layer, and -1 is the output layer.
        bn: Applies batch normalization to the input, and to the hidden layers before the action is
            concatenated (Lillicrap et al., 2016).
        q_network: A network to use in place of the MLP. It gets the features and the action
            concatenated, or separately if it has inputs named `observations` and `actions`. It must
            have one output, or `num_quantiles` of them.
    """

    _supersedes = {"q_network": (*MLP_OPTIONS, "action_merge_layer", "output_nonlinearity", "bn")}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        action_merge_layer: Integer = -2,
        output_nonlinearity: Nonlinearity | None = None,
        bn: Flag = False,
        q_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use DiscreteMLPQFunction for choices")
        self._l_action = InputLayer((None, *env_spec.action_space.shape), "actions")
        features = self._features()
        size = self.num_quantiles or 1
        if q_network:
            self._complete(self._attach(q_network, features, size))
            return
        depth = len(self._sizes)
        merge_at = action_merge_layer % (depth + 1)
        if bn:
            features = BatchNormLayer(features, name="input_bn")
        before = self._hidden(features, range(merge_at), bn)
        joined = ConcatLayer([as_vector(before), as_vector(self._l_action)])
        after = self._hidden(joined, range(merge_at, depth))
        self._complete(self._linear(after, size, "output", nonlinearity=output_nonlinearity))

    def _attach(self, network: Network, features: Layer, size: int) -> Layer:
        """Wires a `q_network` to the features and the action, joined or apart."""
        names = sorted(node.name for node in blueprint_of(network).inputs)
        action = as_vector(self._l_action)
        if len(names) == 1 and names[0] not in ("actions", "observations"):
            joined = ConcatLayer([as_vector(features), action])
            return self._wiring.attach("q_network", network, joined, size)
        if names != ["actions", "observations"]:
            raise SpecError(
                "expected two inputs named 'observations' and 'actions', or one of another name, "
                f"found {names}",
                ("q_network",),
            )

        def source(node: Node) -> Layer:
            if node.name == "actions":
                return in_shape(action, node, self._l_action.output_shape[1:])
            if features is self._wiring.scaled and isinstance(self.observation_space, Box):
                return in_shape(features, node, self.observation_space.shape)
            return in_shape(features, node)

        return self._wiring.attach("q_network", network, source, size)

    def get_quantiles(self, observations: Any, actions: Any) -> Array:
        """The quantiles of each action's return in its state, `[batch, num_quantiles]`."""
        layer = self._quantile_layer()
        return self._run(layer, self._flat_observations(observations), actions, NUMPY)

    @no_autograph
    def get_quantiles_sym(
        self, observations: Any, actions: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_quantiles` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        backend = framework_of(observations, actions, params, mode)
        layer = self._quantile_layer()
        return self._run(layer, observations, actions, backend, params=params, **mode)

    def _qval(self, observations: Array, actions: Array, backend: Backend, **mode: Any) -> Array:
        return self._run(self._l_output, observations, actions, backend, **mode)

    def _run(
        self, layer: Layer, observations: Array, actions: Array, backend: Backend, **mode: Any
    ) -> Array:
        """The values or the quantiles that `layer` gives."""
        feeds = {self._l_observation: self._flat_input(observations), self._l_action: actions}
        return only_value(layer, self._evaluate(layer, feeds, backend, **mode))

    def _signatures(self) -> dict[str, Signature]:
        ports: dict[Layer, Port] = {
            self._l_observation: self._observations_port(),
            self._l_action: Port("actions", self._l_action.output_shape[1:]),
        }
        return self._signatures_of_one_value(ports, "value of action 0", "get_qval")

    def _data_feeds(self, inputs: Any, backend: Backend) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping) and "actions" in inputs:
            inputs = inputs.get("observations"), inputs["actions"]
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise expected("(observations, actions), or a batch with those keys", inputs)
        observations, actions = inputs
        return super()._data_feeds(observations, backend) | {self._l_action: actions}
