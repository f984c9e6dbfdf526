"""The critic for a Discrete action: one pass gives the value of every action.

It can also act, greedily, so it has the part of a policy's interface that `rl` and the command use.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Forwarded, Kind
from netspec.core.registry import register
from netspec.distributions import Categorical
from netspec.distributions.base import Formulas
from netspec.engine.overrides import overrides
from netspec.engine.signatures import Named, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import DuelingLayer, Layer
from netspec.layers.base import Params
from netspec.layers.merge import DUELING_MODE
from netspec.models.wiring import last_hidden
from netspec.networks.network import NetworkLike
from netspec.networks.stacks import MLP_OPTIONS
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.base import QFunction
from netspec.q_functions.critic import mean_of_members
from netspec.q_functions.quantiles import QuantileDueling
from netspec.spaces import Discrete
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import Floats, backend_of, framework_of

Q = TypeVar("Q", bound="DiscreteMLPQFunction")

_METHOD_BY_OUTPUT = {"q": "get_qvals", "quantiles": "get_quantiles"}


def _to_dueling_mode(value: Any) -> str | None:
    if value is False:
        return None
    return DUELING_MODE.convert("mean" if value is True else value)


_DUELING = Kind(_to_dueling_mode, {"enum": [*DUELING_MODE.schema["enum"], True, False]})


class _CompiledActing(NamedTuple):
    """The compiled steps from one flat observation, and from a batch, to the greedy actions."""

    on_one: Callable[..., Any]
    on_rows: Callable[..., Any]


@register
class DiscreteMLPQFunction(QFunction):
    """A Q-function for discrete actions, as in DQN: an MLP with one output for each action.

    It can also act, greedily, like a policy.

    Args:
        dueling: `mean`, `max` or `naive` adds a dueling head, a `DuelingLayer`, to the last hidden
            layer.
        q_network: A network to use in place of the MLP. It must have one output for each action, or
            `num_quantiles` consecutive outputs for each. With `dueling`, those are the advantages.
    """

    _supersedes = {"q_network": MLP_OPTIONS}  # noqa: RUF012
    _compiled: _CompiledActing | None = None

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
        self._choices = Formulas(Categorical(space.n, space.start))
        self._dtype = space.dtype
        features = self._features()
        per_action = self.num_quantiles or 1
        if q_network:
            output = self._wiring.attach_to("q_network", q_network, features, space.n * per_action)
        else:
            hidden = self._hidden(features, range(len(self._sizes)))
            name = "advantage" if dueling else "output"
            output = self._linear(hidden, space.n * per_action, name)
        if dueling:
            value = self._linear(last_hidden(output), per_action, "value")
            dueling_layer = QuantileDueling if self.num_quantiles else DuelingLayer
            output = dueling_layer([value, output], dueling)
        self._complete(output)

    # Values

    def get_qvals(self, observations: Any) -> Array:
        """The value of every action, `[batch, n]`, or `[batch, n, ensemble]`."""
        return self.get_output(self._l_output, self._flat_observations(observations))

    @no_autograph
    def get_qvals_sym(self, observations: Any, params: Array | None = None, **mode: Any) -> Array:
        """`get_qvals` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        return self.get_output_sym(self._l_output, self._flat_input(observations), params, **mode)

    def get_quantiles(self, observations: Any, actions: Any = None) -> Array:
        """The quantiles of every action's return, `[batch, n, num_quantiles]`.

        With `actions`, only theirs: `[batch, num_quantiles]`.
        """
        return self._quantiles(self._flat_observations(observations), actions, NUMPY)

    @no_autograph
    def get_quantiles_sym(
        self, observations: Any, actions: Any = None, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_quantiles` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        backend = framework_of(observations, actions, params, mode)
        return self._quantiles(observations, actions, backend, params=params, **mode)

    def _quantiles(self, observations: Array, actions: Any, backend: Backend, **mode: Any) -> Array:
        layer = self._quantile_layer()
        quantiles = self._evaluate(layer, self._flat_input(observations), backend, **mode)
        if actions is None:
            return quantiles
        return self._of_actions(layer, quantiles, actions, backend)

    def _qval(self, observations: Array, actions: Array, backend: Backend, **mode: Any) -> Array:
        values = self._evaluate(self._l_output, self._flat_input(observations), backend, **mode)
        return self._of_actions(self._l_output, values, actions, backend)

    def _of_actions(self, layer: Layer, output: Array, actions: Any, backend: Backend) -> Array:
        """The entries for `actions` in the `output` of a layer of `(None, n, ...)`."""
        later_axes = len(layer.output_shape) - 2  # of quantiles and of members
        axis = len(output.shape) - later_axes - 1
        taken = self._one_hot(actions, tuple(output.shape)[: axis + 1], backend)
        return ops.sum(output * taken[(..., *[None] * later_axes)], axis)

    def _one_hot(self, actions: Any, shape: tuple[int | None, ...], backend: Backend) -> Array:
        """`actions` as one-hot rows, for values of this `shape`. A traced size may be None."""
        actions = backend.floats(actions, "actions")
        rows = self._choices.as_rows(actions, len(shape))
        for found, wanted in zip(rows.shape, shape, strict=False):
            if found is not None and wanted is not None and found != wanted:
                raise NetspecError(
                    f"expected an action for each of the values {shape}, "
                    f"found shape {tuple(actions.shape)}"
                )
        return rows

    # Acting

    def get_actions(self, observations: Any) -> Array:
        """The action of highest value for each observation; in an ensemble, of highest mean."""
        if self._compiled:
            flatten = self.observation_space.flatten_n
            actions = self._act_compiled(self._compiled.on_rows, flatten, observations)
            if actions is not None:
                return actions
        values = mean_of_members(self, self.get_qvals(observations))
        mask = self._wiring.mask
        if mask:
            flat = self._flat_observations(observations)
            mask.require_legal(flat)
            values = mask.for_choosing(values, flat)
        if np.isnan(values).any():
            raise NetspecError(
                "cannot act, because a value is NaN: the observation or a parameter is not finite"
            )
        return self._best(values)

    def _best(self, values: Array) -> Array:
        """The action of highest value in each row, as an element of the action space."""
        return ops.cast(self._choices.mode({"logits": values}), self._dtype)

    def act(self, observation: Any, deterministic: bool = True) -> Array:
        """The action of highest value, whatever `deterministic` is.

        To explore, see `rl.EpsilonGreedy`.
        """
        if self._compiled:
            flatten = self.observation_space.flatten
            action = self._act_compiled(self._compiled.on_one, flatten, observation)
            if action is not None:
                return action
        return self.get_actions([observation])[0]

    def reset(self, dones: Any = None) -> None:
        """Does nothing. It exists so that the Q-function can be used in place of a policy."""

    def compile(self: Q) -> Q:
        """Makes its values and actions come from generated C. It returns the critic."""
        from netspec.ship.native.calls import bind
        from netspec.ship.native.kernel import Kernel

        signature = self._signatures()["predict"]
        kernel = Kernel(signature, self._param_layout, ["action"], length=self._storage.vector.size)
        QFunction.compile(self)
        # A subclass's own methods must not be skipped, so it goes on acting through those.
        if not any(overrides(self, name) for name in ("get_actions", "get_qvals", "get_qvals_sym")):
            step = functools.partial(bind, kernel, self._storage.vector, [kernel.outputs["action"]])
            self._compiled = _CompiledActing(step(batched=False), step(batched=True))
        return self

    def _act_compiled(
        self, step: Callable[..., Any], flatten: Callable[[Any], Floats], observations: Any
    ) -> Array | None:
        """The greedy actions from the C code; None if NumPy must act instead, or raise."""
        try:
            flat = flatten(observations)
        except NetspecError:
            return None
        self._storage.refresh()
        return step(np.ascontiguousarray(flat), None)

    # Exports

    def _signatures(self) -> dict[str, Signature]:
        """Each output comes from the graph, or from the `_sym` method if a user overrides that."""
        layers = self._output_layers()
        subgraph = self._graph.subgraph(list(layers.values()), [self._l_observation])
        mask = self._wiring.mask

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            [flat] = inputs
            if mask and backend_of(flat).traces:  # which makes it a check of the exported program
                mask.require_legal(flat)
            named: Named = {}
            if self.num_quantiles or not overrides(self, "get_qvals_sym"):
                outputs, _ = step(subgraph, params, inputs, state)
                named = dict(zip(layers, outputs, strict=True))
            if overrides(self, "get_qvals_sym"):
                named["q"] = self.get_qvals_sym(flat, whole_vector(params))
            if self.num_quantiles and overrides(self, "get_quantiles_sym"):
                named["quantiles"] = self.get_quantiles_sym(flat, None, whole_vector(params))
            values = mean_of_members(self, named["q"])
            if mask:
                values = mask.for_choosing(values, flat)
            return {"q": named["q"], "action": self._best(values)} | named, {}

        signature = Signature(
            [self._observations_port()],
            predict,
            headline=("q", "value of action"),
            finite=["q"],
            follows=[_METHOD_BY_OUTPUT[key] for key in layers],
        )
        return {"predict": signature}
