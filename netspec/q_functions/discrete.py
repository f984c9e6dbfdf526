"""The critic for a Discrete action."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Kind
from netspec.core.registry import register
from netspec.distributions import Categorical
from netspec.distributions.base import Formulas
from netspec.engine.stepping import step
from netspec.layers import DuelingLayer
from netspec.layers.base import Params
from netspec.layers.merge import DUELING_MODE
from netspec.models.signatures import Named, Signature, overrides, whole_vector
from netspec.ops import Array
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
        space = env_spec.action_space
        self._choices, self._dtype = Formulas(Categorical(space.n, space.start)), space.dtype
        hidden = self._hidden(self._features(), range(len(self._sizes)))
        output = self._linear(hidden, space.n, "advantage" if dueling else "output")
        self._complete(DuelingLayer([self._linear(hidden, 1, "value"), output], dueling) if dueling else output)

    def get_qvals(self, observations: Any) -> Array:
        """The value of every action, `[batch, n]`."""
        return self.get_output(self._l_output, self._flat_observations(observations))

    @no_autograph
    def get_qvals_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qvals` on tensors, for flattened observations. For the other arguments, see `get_output_sym`."""
        return self.get_output_sym(self._l_output, self._flat_input(observations), params, **mode)

    def _qval(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        values = self._evaluate(self._l_output, self._flat_input(observations), backend, **mode)
        rows = self._choices.as_rows(actions := backend.floats(actions, "actions"), len(values.shape))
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
        return self._best(values)

    def _best(self, values: Array) -> Array:
        return ops.cast(self._choices.mode({"logits": values}), self._dtype)

    def _signatures(self) -> dict[str, Signature]:
        program = self._graph.program([self._l_output], [self._l_observation])

        def predict(params: Params, inputs: Sequence[Array], state: Params, noise: Any) -> tuple[Named, Named]:
            if overrides(self, "get_qvals_sym"):
                values = self.get_qvals_sym(inputs[0], whole_vector(params))
            else:
                [values] = step(program, params, inputs, state)[0]
            return {"q": values, "action": self._best(values)}, {}

        return {
            "predict": Signature([self._observations_port()], predict, ("q", "value of action"), follows=["get_qvals"])
        }

    def act(self, observation: Any) -> Array:
        """The action of highest value."""
        return self.get_actions([observation])[0]
