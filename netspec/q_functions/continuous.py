"""The critic for a Box of actions."""

from collections.abc import Mapping, Sequence
from typing import Any

from netspec.core.errors import expected
from netspec.core.kinds import Flag, Forwarded, Function, Integer
from netspec.core.registry import register
from netspec.engine.stepping import step
from netspec.layers import BatchNormLayer, ConcatLayer, InputLayer, Layer
from netspec.layers.base import Params
from netspec.models.signatures import Named, Port, Signature, overrides, whole_vector
from netspec.models.wiring import as_vector
from netspec.ops import Array
from netspec.q_functions.base import QFunction
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike


@register
class ContinuousMLPQFunction(QFunction):
    """An MLP on the observation, which the action joins on the way.

    Args:
        action_merge_layer: The layer whose input the action joins, modulo the number of layers: 0 is the first hidden
            layer, and -1 the output.
        bn: Batch-normalizes the input and the hidden layers before the action joins (Lillicrap et al., 2016).
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        action_merge_layer: Integer = -2,
        output_nonlinearity: Function | None = None,
        bn: Flag = False,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Box, instead="use DiscreteMLPQFunction for choices")
        self._l_action = InputLayer((None, *env_spec.action_space.shape), "actions")
        count, features = len(self._sizes), self._features()
        merge = action_merge_layer % (count + 1)
        before = self._hidden(BatchNormLayer(features, name="input_bn") if bn else features, range(merge), bn)
        after = self._hidden(ConcatLayer([as_vector(before), as_vector(self._l_action)]), range(merge, count))
        self._complete(self._linear(after, 1, "output", nonlinearity=output_nonlinearity))

    def _qval(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        feeds = {self._l_observation: self._flat_input(observations), self._l_action: actions}
        return self._evaluate(self._l_output, feeds, backend, **mode)[..., 0]

    def _signatures(self) -> dict[str, Signature]:
        program = self._graph.program([self._l_output], [self._l_observation, self._l_action])

        def predict(params: Params, inputs: Sequence[Array], state: Params, noise: Any) -> tuple[Named, Named]:
            if overrides(self, "get_qval_sym"):
                return {"q": self.get_qval_sym(inputs[0], inputs[1], whole_vector(params))}, {}
            return {"q": step(program, params, inputs, state)[0][0][:, 0]}, {}

        ports = [self._observations_port(), Port("actions", self._l_action.output_shape[1:])]
        return {"predict": Signature(ports, predict, ("q", "value of action 0"), follows=["get_qval"])}

    def _data_feeds(self, inputs: Any, backend: Any) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping) and "actions" in inputs:
            inputs = inputs.get("observations"), inputs["actions"]
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise expected("(observations, actions), or a batch with those keys", inputs)
        return super()._data_feeds(inputs[0], backend) | {self._l_action: inputs[1]}
