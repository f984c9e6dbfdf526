"""The critic for a Discrete action."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import numpy as np

from netspec import ops
from netspec.copies import construction
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Kind
from netspec.core.registry import register
from netspec.distributions import Categorical
from netspec.distributions.base import Formulas
from netspec.engine.overrides import overrides
from netspec.engine.signatures import Named, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import DuelingLayer
from netspec.layers.base import Params
from netspec.layers.merge import DUELING_MODE
from netspec.models.wiring import last_hidden
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.base import QFunction
from netspec.q_functions.quantiles import QuantileDueling
from netspec.spaces import Discrete
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import backend_of, framework_of

Q = TypeVar("Q", bound="DiscreteMLPQFunction")

_DUELING = Kind(
    lambda value: (
        None if value is False else DUELING_MODE.convert("mean" if value is True else value)
    ),
    {"enum": [*DUELING_MODE.schema["enum"], True, False]},
)


@register
class DiscreteMLPQFunction(QFunction):
    """An MLP gives a value for each action. It acts greedily.

    Args:
        dueling: `mean`, `max` or `naive` makes the output a `DuelingLayer` on the last hidden layer.
        q_network: Takes the place of the MLP. It gives a value for each action, or each action's `num_quantiles` in
            turn. With `dueling`, those are the advantages.
    """

    _supersedes = {"q_network": MLP_OPTIONS}  # noqa: RUF012
    _compiled: Any = None

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        dueling: Annotated[str, _DUELING] | None = None,
        q_network: NetworkLike | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._require_actions(Discrete, instead="use ContinuousMLPQFunction for a Box")
        space = env_spec.action_space
        self._choices, self._dtype = Formulas(Categorical(space.n, space.start)), space.dtype
        features, count = self._features(), self.num_quantiles or 1
        if q_network:
            output = self._wiring.attach_to("q_network", q_network, features, space.n * count)
        else:
            hidden = self._hidden(features, range(len(self._sizes)))
            output = self._linear(hidden, space.n * count, "advantage" if dueling else "output")
        if dueling:
            value = self._linear(last_hidden(output), count, "value")
            output = (QuantileDueling if self.num_quantiles else DuelingLayer)(
                [value, output], dueling
            )
        self._complete(output)

    def get_qvals(self, observations: Any) -> Array:
        """The value of every action, `[batch, n]`."""
        return self.get_output(self._l_output, self._flat_observations(observations))

    @no_autograph
    def get_qvals_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qvals` on tensors, for flattened observations. For the other arguments, see `get_output_sym`."""
        return self.get_output_sym(self._l_output, self._flat_input(observations), params, **mode)

    def get_quantiles(self, observations: Any, actions: Any = None) -> Array:
        """The quantiles of every action's return, `[batch, n, num_quantiles]`, or of those given, without the n."""
        return self._quantiles(self._flat_observations(observations), actions, NUMPY)

    @no_autograph
    def get_quantiles_sym(
        self, observations: Any, actions: Any = None, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_quantiles` on tensors, for flattened observations. For the other arguments, see `get_output_sym`."""
        backend = framework_of(observations, actions, params, mode)
        return self._quantiles(observations, actions, backend, params=params, **mode)

    def _quantiles(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        values = self._evaluate(
            self._quantile_layer(), self._flat_input(observations), backend, **mode
        )
        if actions is None:
            return values
        return ops.sum(
            values * self._rows(actions, tuple(values.shape)[:-1], backend)[..., None], -2
        )

    def _qval(self, observations: Any, actions: Any, backend: Any, **mode: Any) -> Array:
        values = self._evaluate(self._l_output, self._flat_input(observations), backend, **mode)
        return ops.sum(values * self._rows(actions, tuple(values.shape), backend), -1)

    def _rows(self, actions: Any, shape: tuple[Any, ...], backend: Any) -> Array:
        """`actions` as one-hot rows, for values of this shape."""
        rows = self._choices.as_rows(actions := backend.floats(actions, "actions"), len(shape))
        if any(
            None not in pair and pair[0] != pair[1] for pair in zip(rows.shape, shape, strict=False)
        ):
            raise NetspecError(
                f"expected an action for each of the values {shape}, found shape {tuple(actions.shape)}"
            )
        return rows

    def get_actions(self, observations: Any) -> Array:
        """The action of highest value for each observation."""
        found = (
            self._compiled_step(self.observation_space.flatten_n, observations)
            if self._compiled
            else None
        )
        if found is not None:
            return found
        values = self.get_qvals(observations)
        if mask := self._wiring.mask:
            flat = self._flat_observations(observations)
            mask.require_legal(flat)
            values = mask.for_choosing(values, flat)
        if np.isnan(values).any():
            raise NetspecError(
                "cannot act, because a value is NaN: the observation or a parameter is not finite"
            )
        return self._best(values)

    def _best(self, values: Array) -> Array:
        return ops.cast(self._choices.mode({"logits": values}), self._dtype)

    def _signatures(self) -> dict[str, Signature]:
        outputs = [self._l_output, self._l_quantiles] if self.num_quantiles else [self._l_output]
        program = self._graph.program(outputs, [self._l_observation])
        methods = {"q": "get_qvals"} | (
            {"quantiles": "get_quantiles"} if self.num_quantiles else {}
        )

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            if self._wiring.mask and backend_of(inputs[0]).traces:
                self._wiring.mask.require_legal(inputs[0])
            named: Named = {}
            if self.num_quantiles or not overrides(self, "get_qvals_sym"):
                named |= zip(methods, step(program, params, inputs, state)[0], strict=True)
            if overrides(self, "get_qvals_sym"):
                named["q"] = self.get_qvals_sym(inputs[0], whole_vector(params))
            if self.num_quantiles and overrides(self, "get_quantiles_sym"):
                named["quantiles"] = self.get_quantiles_sym(inputs[0], None, whole_vector(params))
            values = (
                self._wiring.mask.for_choosing(named["q"], inputs[0])
                if self._wiring.mask
                else named["q"]
            )
            return {"q": named["q"], "action": self._best(values)} | named, {}

        ports, follows = [self._observations_port()], list(methods.values())
        return {
            "predict": Signature(
                ports, predict, ("q", "value of action"), finite=["q"], follows=follows
            )
        }

    def act(self, observation: Any, deterministic: bool = True) -> Array:
        """The action of highest value, whatever `deterministic` is: to explore, see `rl.EpsilonGreedy`."""
        action = (
            self._compiled_step(self.observation_space.flatten, observation)
            if self._compiled
            else None
        )
        return self.get_actions([observation])[0] if action is None else action

    def reset(self, dones: Any = None) -> None:
        """It has no state. This lets it stand where a policy would."""

    def compile(self: Q) -> Q:
        """Makes `act` and `get_actions` go through generated C, as `Policy.compile` does. It returns the critic."""
        from netspec.ship.native.buffers import BoundKernel
        from netspec.ship.native.kernel import Kernel

        kernel = Kernel(self._signatures()["predict"], self._param_layout, ["action"])
        if not any(overrides(self, name) for name in ("get_actions", "get_qvals", "get_qvals_sym")):
            self._compiled = BoundKernel(kernel, self._storage.vector)
        construction.tie(self)
        return self

    def _compiled_step(self, flatten: Any, observations: Any) -> Any:
        """None for whatever is left to NumPy, errors included."""
        try:
            flat = flatten(observations)
        except NetspecError:
            return None
        self._storage.refresh()
        buffers = self._compiled.buffers[flat.shape]
        if buffers is None:
            return None
        buffers.inputs[0][...] = flat
        failed = buffers.run()
        return None if failed else buffers.readers["action"]()
