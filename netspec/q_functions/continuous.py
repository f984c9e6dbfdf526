"""The critic for a Box of actions."""

from collections.abc import Mapping, Sequence
from typing import Any

from netspec import ops
from netspec.core.errors import SpecError, expected
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Function, Integer
from netspec.core.registry import register
from netspec.engine.overrides import overrides
from netspec.engine.signatures import Named, Port, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import BatchNormLayer, ConcatLayer, InputLayer, Layer
from netspec.layers.base import Params
from netspec.models.wiring import as_vector, in_shape
from netspec.networks.network import Network, NetworkLike, blueprint_of
from netspec.networks.nodes import Node
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.base import QFunction
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import framework_of


@register
class ContinuousMLPQFunction(QFunction):
    """An MLP on the observation, which the action joins on the way.

    Args:
        action_merge_layer: The layer whose input the action joins, modulo the number of layers: 0 is the first hidden
            layer, and -1 the output.
        bn: Batch-normalizes the input and the hidden layers before the action joins (Lillicrap et al., 2016).
        q_network: Takes the place of the MLP. It gets the features and the action joined, or apart as two inputs named
            `observations` and `actions`. It gives one value, or `num_quantiles`.
    """

    _supersedes = {"q_network": (*MLP_OPTIONS, "action_merge_layer", "output_nonlinearity", "bn")}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        action_merge_layer: Integer = -2,
        output_nonlinearity: Function | None = None,
        bn: Flag = False,
        q_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use DiscreteMLPQFunction for choices")
        self._l_action = InputLayer((None, *env_spec.action_space.shape), "actions")
        count, features = len(self._sizes), self._features()
        if q_network:
            self._complete(self._attach(q_network, features))
            return
        merge = action_merge_layer % (count + 1)
        before = self._hidden(
            BatchNormLayer(features, name="input_bn") if bn else features, range(merge), bn
        )
        after = self._hidden(
            ConcatLayer([as_vector(before), as_vector(self._l_action)]), range(merge, count)
        )
        self._complete(
            self._linear(after, self.num_quantiles or 1, "output", nonlinearity=output_nonlinearity)
        )

    def _attach(self, network: Network, features: Layer) -> Layer:
        names, size = (
            sorted(node.name for node in blueprint_of(network).inputs),
            self.num_quantiles or 1,
        )
        action, space = as_vector(self._l_action), self.observation_space
        sources = {
            "observations": (
                features,
                space.shape if features is self._wiring.scaled and isinstance(space, Box) else None,
            ),
            "actions": (action, self._l_action.output_shape[1:]),
        }
        if len(names) == 1 and names[0] not in sources:
            return self._wiring.attach(
                "q_network", network, ConcatLayer([as_vector(features), action]), size
            )
        if names != sorted(sources):
            problem = f"expected two inputs named 'observations' and 'actions', or one of another name, found {names}"
            raise SpecError(problem, ("q_network",))

        def source(node: Node) -> Layer:
            layer, natural = sources[node.name]
            return in_shape(layer, node, natural)

        return self._wiring.attach("q_network", network, source, size)

    def get_quantiles(self, observations: Any, actions: Any) -> Array:
        """The quantiles of each action's return in its state, `[batch, num_quantiles]`."""
        return ops.flatten(
            self._run(
                self._quantile_layer(), self._flat_observations(observations), actions, NUMPY
            ),
            2,
        )

    @no_autograph
    def get_quantiles_sym(
        self, observations: Any, actions: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_quantiles` on tensors, for flattened observations. For the other arguments, see `get_output_sym`."""
        backend = framework_of(observations, actions, params, mode)
        return ops.flatten(
            self._run(
                self._quantile_layer(), observations, actions, backend, params=params, **mode
            ),
            2,
        )

    def _qval(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        return self._run(self._l_output, observations, actions, backend, **mode)[..., 0]

    def _run(
        self, layer: Layer, observations: Any, actions: Any, backend: Any, **mode: Any
    ) -> Array:
        feeds = {self._l_observation: self._flat_input(observations), self._l_action: actions}
        return self._evaluate(layer, feeds, backend, **mode)

    def _signatures(self) -> dict[str, Signature]:
        outputs = [self._l_output, self._l_quantiles] if self.num_quantiles else [self._l_output]
        program = self._graph.program(outputs, [self._l_observation, self._l_action])
        methods = {"q": "get_qval"} | ({"quantiles": "get_quantiles"} if self.num_quantiles else {})

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            named = {
                key: getattr(self, f"{name}_sym")(*inputs, whole_vector(params))
                for key, name in methods.items()
                if overrides(self, f"{name}_sym")
            }
            if len(named) < len(methods):
                ys = step(program, params, inputs, state)[0]
                named = {key: y[:, 0] for key, y in zip(methods, ys, strict=True)} | named
            return named, {}

        ports = [self._observations_port(), Port("actions", self._l_action.output_shape[1:])]
        return {
            "predict": Signature(
                ports, predict, ("q", "value of action 0"), follows=list(methods.values())
            )
        }

    def _data_feeds(self, inputs: Any, backend: Any) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping) and "actions" in inputs:
            inputs = inputs.get("observations"), inputs["actions"]
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise expected("(observations, actions), or a batch with those keys", inputs)
        return super()._data_feeds(inputs[0], backend) | {self._l_action: inputs[1]}
