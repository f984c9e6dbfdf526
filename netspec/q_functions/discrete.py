"""The critic for a Discrete action."""

from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Kind
from netspec.core.layout import as_floats
from netspec.core.registry import register
from netspec.distributions import Categorical
from netspec.layers import DuelingLayer
from netspec.layers.merge import DUELING_MODE
from netspec.ops import Array
from netspec.ops.arrays import to_tensor
from netspec.q_functions.base import QFunction
from netspec.spaces import Discrete
from netspec.spaces.env_spec import EnvSpecLike

_DUELING = Kind(
    lambda value: None if value is False else DUELING_MODE.convert("mean" if value is True else value),
    {"enum": [*DUELING_MODE.schema["enum"], True, False]},
)


@register
class DiscreteMLPQFunction(QFunction):
    """An MLP gives a value for each action. It acts greedily.

    Args:
        dueling: `mean`, `max` or `naive` makes the output a `DuelingLayer` on the last hidden layer.
    """

    def __init__(
        self, env_spec: EnvSpecLike, *, dueling: Annotated[str, _DUELING] | None = None, **options: Forwarded
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Discrete, instead="use ContinuousMLPQFunction for a Box")
        self._choices = Categorical(env_spec.action_space.n, env_spec.action_space.start)
        self._dtype = env_spec.action_space.dtype
        hidden = self._hidden(self._features(), range(len(self._sizes)))
        output = self._linear(hidden, self._choices.dim, "advantage" if dueling else "output")
        self._complete(DuelingLayer([self._linear(hidden, 1, "value"), output], dueling) if dueling else output)

    def get_qvals(self, observations: Any) -> Array:
        """The value of every action, `[batch, n]`."""
        return self._output({self._l_observation: self._flat_observations(observations)}, symbolic=False)

    @no_autograph
    def get_qvals_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qvals` in TensorFlow, on flattened observations. For the other arguments, see `get_output_sym`."""
        return self._output({self._l_observation: self._flat_input(observations)}, True, params=params, **mode)

    def _qval(self, observations: Any, actions: Any, symbolic: bool, **mode: Any) -> Array:
        values = self._output({self._l_observation: self._flat_input(observations)}, symbolic, **mode)
        actions = to_tensor(actions) if symbolic else as_floats(actions, "actions")
        rows = self._choices._as_rows(actions, len(values.shape))
        if any(None not in pair and pair[0] != pair[1] for pair in zip(rows.shape, values.shape, strict=False)):
            raise NetspecError(
                f"expected an action for each of the values {tuple(values.shape)}, found shape {tuple(actions.shape)}"
            )
        return ops.sum(values * rows, -1)

    def get_actions(self, observations: Any) -> Array:
        """The action of highest value for each observation."""
        values = self.get_qvals(observations)
        if np.isnan(values).any():
            raise NetspecError("cannot act, because a value is NaN: the observation or a parameter is not finite")
        return self._choices._choose(values).astype(self._dtype, copy=False)

    def act(self, observation: Any) -> Array:
        """The action of highest value."""
        return self.get_actions([observation])[0]
