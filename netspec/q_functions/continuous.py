"""The critic for a Box of actions."""

from collections.abc import Mapping
from typing import Any

from netspec.core.errors import expected
from netspec.core.kinds import Flag, Forwarded, Function, Integer
from netspec.core.registry import register
from netspec.layers import BatchNormLayer, ConcatLayer, InputLayer, Layer
from netspec.networks.assembled import as_vector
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
        self._merge = merge = action_merge_layer % (count + 1)
        before = self._hidden(BatchNormLayer(features, name="input_bn") if bn else features, range(merge), bn)
        after = self._hidden(ConcatLayer([as_vector(before), as_vector(self._l_action)]), range(merge, count))
        self._complete(self._linear(after, 1, "output", nonlinearity=output_nonlinearity))

    def _qval(self, observations: Any, actions: Any, symbolic: bool, **mode: Any) -> Array:
        feeds: dict[Layer, Any] = {self._l_observation: self._flat_input(observations), self._l_action: actions}
        return self._output(feeds, symbolic, **mode)[..., 0]

    def _data_feeds(self, inputs: Any) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping) and "actions" in inputs:
            inputs = inputs.get("observations"), inputs["actions"]
        if not isinstance(inputs, tuple | list) or len(inputs) != 2:
            raise expected("(observations, actions), or a batch with those keys", inputs)
        return super()._data_feeds(inputs[0]) | {self._l_action: inputs[1]}
