"""`Policy`: a network and a distribution.

A named policy's constructor makes its layers with `self._wiring`, and hands them to `_complete`.
This module has that, and what training needs: `dist_info`, the heads, and their `_sym` forms. The
methods that act are inherited from `acting.Acting`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, SpecError, unknown
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE, Flag, Forwarded, integer, mapping_of
from netspec.distributions.base import Distribution, Info
from netspec.distributions.joint import Joint
from netspec.engine.graph import Graph
from netspec.engine.powered import graph_of
from netspec.engine.signatures import Signature
from netspec.layers import ConcatLayer, Layer
from netspec.layers.base import OutputShape
from netspec.models.gaussian_head import restart_std
from netspec.models.wiring import last_hidden
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.policies.acting import Acting
from netspec.policies.actions import actions_for
from netspec.policies.memory import previous_actions, with_memory
from netspec.policies.signatures import policy_signatures
from netspec.policies.units import Traces, require_reach, units_for
from netspec.spaces import Box, Space
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.specs import limits
from netspec.support.arrays import framework_of

_HeadSizes = Annotated[Mapping[str, int], mapping_of(SIZE, "a mapping of names to sizes")]
_HISTORY = integer(f"an integer from 1 to the limit of {limits.HISTORY:,}", 1, limits.HISTORY)


class Policy(Acting):
    """The base class of policies: a network and an action distribution.

    ```python
    policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1", hidden_sizes=[64, 64])
    action = policy.act(observation)
    ```

    `act`, `get_action` and `get_actions` run in NumPy. For training, `dist_info_sym` computes the
    distribution's parameters in TensorFlow, PyTorch or JAX.

    Args:
        rescale_actions: By default, actions are in the environment's units, and an output that is
            bounded by tanh, sigmoid or `squash` is scaled to the action bounds. With False, such an
            output keeps its range, such as [-1, 1]. With True it does too, and `env_action` then
            maps [-1, 1] to the action bounds.
        heads: Extra linear outputs on the last hidden layer, as `{name: size}`; for example,
            `{"value": 1}`. A head's parameters are tagged with its name.
        history: How many of the latest observations the network reads (frame stacking), oldest
            first. At the start of an episode, the first observation is repeated. Above 1, the
            policy counts as `recurrent`.

    Attributes:
        distribution: The `Distribution` that computes log-likelihoods, entropies and KL divergences
            from the results of `dist_info` and `get_action`.
        vectorized: Always True, since every policy has `get_actions`.
    """

    distribution: Distribution
    vectorized = True
    _former_defaults = {"rescale_actions": False}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        rescale_actions: Flag | None = None,
        heads: _HeadSizes | None = None,
        history: Annotated[int, _HISTORY] = 1,
        **options: Forwarded,
    ) -> None:
        self._length_of_history = history
        super().__init__(env_spec, **options)
        self._rescale_actions_setting = rescale_actions
        self._to_env = actions_for(self.action_space, rescale_actions)
        self._dist_info_traces = Traces()
        self._head_sizes = dict(heads or {})
        if reserved := self._head_sizes.keys() & {"trainable", "regularizable"}:
            raise SpecError(
                "a head's name is its tag, so it cannot be this one", ("heads", min(reserved))
            )
        observed = self.observation_space
        is_vector = isinstance(observed, Box) and len(observed.shape) == 1
        self._flat_shape = observed.shape if is_vector else None
        self._l_inputs = self._wiring.inputs

    def _complete(self, distribution: Distribution, outputs: Sequence[Layer]) -> None:
        """Ends a subclass's constructor. `outputs` give the distribution's values, such as logits.

        This adds the heads and the action mask, and gives the layers their parameters.
        """
        hidden = last_hidden(outputs[0])
        heads = {
            name: self._linear(hidden, size, name, tags=[name])
            for name, size in self._head_sizes.items()
        }
        outputs = self._wiring.masked(outputs)
        if isinstance(distribution, Joint):
            outputs = [ConcatLayer(outputs)]
        self._finish([*outputs, *heads.values()])
        if self._wiring.history and self._wiring.history not in self._graph.names:
            raise SpecError("has no effect, since no output reads _features()", ("history",))
        self._l_outputs = outputs
        self._l_heads = heads
        self._distribution_before_units = distribution
        self._units_of_actions = units_for(
            self._rescale_actions_setting, self.action_space, distribution, outputs[0]
        )
        # The policy has a copy of its own, which `_adopt_settings` changes in place. So
        # a loss that has kept `policy.distribution` follows a restore.
        self.distribution = object.__new__(type(distribution))
        vars(self.distribution).update(vars(self._units_of_actions.distribution))
        require_reach(
            self._rescale_actions_setting, self._to_env, self._units_of_actions, outputs[0]
        )

    @property
    def state_info_keys(self) -> list[str]:
        """The keys of `get_action`'s `info` that `dist_info` needs in its `state_info`."""
        return [key for key, _ in self.state_info_specs]

    @property
    def state_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        """A `(key, shape)` pair for each of `state_info_keys`, without the batch dimension."""
        return [(str(layer.name), layer.output_shape[1:]) for layer in self._l_inputs[1:]]

    def dist_info(
        self,
        observations: Any,
        state_info: Info | None = None,
        *,
        initial_state: Any = None,
        resets: Any = None,
    ) -> Info:
        """Computes the action distribution's parameters for a batch of observations, in NumPy.

        It neither uses nor changes the hidden state that the policy acts with.

        Args:
            observations: Flattened observations: `[batch, features]`, or `[batch, time, features]`
                for a recurrent policy.
            state_info: A dict with the `state_info_keys`, such as a batch's `agent_infos`. The
                `agent_infos` from an `rl.Collector` also supply `initial_state` and `resets`.
            initial_state: The result of `get_state` before the first step, for sequences that start
                in the middle of an episode.
            resets: `[batch, time]`, true where a step is the first of an episode.

        Returns:
            A dict to pass to the methods of `distribution`: `mean` and `log_std` for a Gaussian
            policy, or `prob` and `logits` for a categorical one. Each array has the leading
            dimensions of `observations`.
        """
        mode = {"initial_state": initial_state, "resets": resets}
        outputs = self._output_for_batch(self._l_outputs, observations, state_info, mode)
        return self._units_of_actions.formulas().info(*outputs)

    @no_autograph
    def dist_info_sym(
        self,
        observations: Any,
        state_info: Info | None = None,
        params: Array | None = None,
        **mode: Any,
    ) -> Info:
        """The differentiable form of `dist_info`, for TensorFlow, PyTorch or JAX tensors.

        Args:
            params: The full parameter vector to compute with, and to differentiate by.
            **mode: `initial_state`, `resets`, `training` and the other keyword arguments of
                `get_output_sym`.
        """
        outputs = self._run_sym(self._l_outputs, observations, state_info, params, mode)
        self._dist_info_traces.note()
        return self._units_of_actions.formulas().info(*outputs)

    def head(
        self, name: str, observations: Any, state_info: Info | None = None, **mode: Any
    ) -> Array:
        """Computes one of the policy's `heads`, such as "value", in NumPy.

        The result is `[batch, size]`, or `[batch, time, size]` for a recurrent policy. The other
        arguments are those of `dist_info`.
        """
        return self._output_for_batch(self._layer_of_head(name), observations, state_info, mode)

    @no_autograph
    def head_sym(
        self,
        name: str,
        observations: Any,
        state_info: Info | None = None,
        params: Array | None = None,
        **mode: Any,
    ) -> Array:
        """`head` on tensors. The other arguments are those of `dist_info_sym`."""
        return self._run_sym(self._layer_of_head(name), observations, state_info, params, mode)

    def _layer_of_head(self, name: str) -> Layer:
        if name not in self._l_heads:
            raise NetspecError(unknown("head", name, self._l_heads))
        return self._l_heads[name]

    def _output_for_batch(
        self,
        layers: Layer | Sequence[Layer],
        observations: Any,
        state_info: Info | None,
        mode: Mapping[str, Any],
    ) -> Any:
        """`get_output` for a batch as a policy's methods take it. `mode` has its other keywords."""
        if self.recurrent:
            mode = with_memory(state_info, mode)
        feeds = self._policy_feeds(observations, state_info, NUMPY, mode.get("resets"))
        return self.get_output(layers, feeds, **mode)

    def _run_sym(
        self,
        layers: Layer | Sequence[Layer],
        observations: Any,
        state_info: Info | None,
        params: Array | None,
        mode: Mapping[str, Any],
    ) -> Any:
        """`_output_for_batch` on tensors, through `get_output_sym`."""
        layout = self._param_layout
        shape = getattr(state_info, "shape", None)
        if shape is not None and shape in ((layout.size,), (layout.trainable().size,)):
            raise NetspecError(
                "state_info has the length of the parameter vector; pass that by name, as params="
            )
        backend = framework_of(observations, state_info, params, mode)
        if self.recurrent:
            mode = with_memory(state_info, mode)
        observations = as_flattened_by(self.observation_space, observations)
        observations = backend.floats(observations, "observations")
        feeds = self._policy_feeds(observations, state_info, backend, mode.get("resets"))
        return self.get_output_sym(layers, feeds, params, **mode)

    def _policy_feeds(
        self, observations: Any, state_info: Info | None, backend: Backend, resets: Any
    ) -> dict[Layer, Any]:
        """The array for each input layer."""
        feeds: dict[Layer, Any] = {self._l_observation: self._flat_input(observations)}
        for action_input in self._l_inputs[1:]:
            feeds[action_input] = previous_actions(state_info, resets, backend)
        return feeds

    def _data_feeds(self, inputs: Any, backend: Backend) -> dict[Layer, Any]:
        observations = super()._data_feeds(inputs, backend)[self._l_observation]
        state_info = inputs.get("agent_infos") if isinstance(inputs, Mapping) else None
        return self._policy_feeds(observations, state_info, backend, resets=None)

    def _signatures(self) -> dict[str, Signature]:
        return policy_signatures(
            self._observations_port(),
            self._graph.subgraph(self._graph.outputs, self._l_inputs),
            formulas=self._units_of_actions.formulas(),
            info_keys=self.distribution.dist_info_keys,
            head_names=list(self._l_heads),
            actions=self._to_env,
            mask=self._wiring.mask,
        )

    def _stored_settings(self) -> dict[str, Any]:
        return {"rescale_actions": self._rescale_actions_setting}

    def _adopt_settings(self, settings: dict[str, Any]) -> None:
        """Switches in place to the `rescale_actions` of a checkpoint, pickle or cloned policy."""
        rescale = settings.get("rescale_actions", self._rescale_actions_setting)
        if rescale is self._rescale_actions_setting:
            return
        # These may raise, so they come before any change.
        to_env = actions_for(self.action_space, rescale)
        units = units_for(
            rescale, self.action_space, self._distribution_before_units, self._l_outputs[0]
        )
        if units.spans != self._units_of_actions.spans:
            self._dist_info_traces.forget(rescale)

        # `to_spec` and copies use `_init_arguments`, so the new value goes there too, but only if
        # the constructor accepts it. A subclass that hard-codes `rescale_actions` does not.
        takes_kwargs = self._checked_signature().var_keyword
        is_at_default = self._rescale_actions_setting is None
        if "rescale_actions" in self._init_arguments or (takes_kwargs and is_at_default):
            self._init_arguments = self._init_arguments | {"rescale_actions": rescale}
        self._rescale_actions_setting = rescale
        self._to_env = to_env
        self._units_of_actions = units
        vars(self.distribution).update(vars(units.distribution))
        self._rebuild_current_actor()

    def _require_same_units(self, source: Any) -> None:
        """Refuses to copy parameters from a policy in which the same ones give other actions."""
        if not isinstance(source, Policy) or source.action_space != self.action_space:
            return
        ours = self._rescale_actions_setting
        theirs = source._rescale_actions_setting
        if (self._units_of_actions.spans and theirs is False) or (
            source._units_of_actions.spans and ours is False
        ):
            raise NetspecError(
                f"the other policy has rescale_actions={theirs} and this one {ours}, so the same "
                f"weights would give other actions; build this one with rescale_actions={theirs}, "
                "or copy the bare numbers with set_param_dict(other.get_param_dict(), strict=False)"
            )

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """Drops the episodes if the layers have changed, and lets a new `init_std` take effect."""
        state = super()._state_for_clone(source, overridden)
        if _episodes_depend_on(self._graph) != _episodes_depend_on(graph_of(source)):
            state.pop("episodes", None)
        if "init_std" in overridden and "params" in state:
            first_values = self.get_param_dict()
            restart_std(self._graph, self._wiring.std_layers, state["params"], first_values)
        return state


def _episodes_depend_on(graph: Graph) -> tuple[list[str], list[OutputShape]]:
    """The layers' names, and the cells' shapes: a history's may change though no weight's does."""
    return list(graph.names.values()), [cell.output_shape for cell in graph.cells]


def head_names(policy: Policy) -> list[str]:
    return list(policy._l_heads)


def outputs_sym(
    policy: Policy,
    observations: Any,
    state_info: Info | None = None,
    params: Array | None = None,
    **mode: Any,
) -> Info:
    """What `dist_info_sym` gives, and each head by name, in one pass."""
    outputs = policy._run_sym(graph_of(policy).outputs, observations, state_info, params, mode)
    return named_outputs(policy, outputs)


def named_outputs(policy: Policy, outputs: Sequence[Array]) -> Info:
    """The distribution's values and each head, from the outputs of the policy's graph."""
    count = len(policy._l_outputs)
    info = policy._units_of_actions.formulas().info(*outputs[:count])
    info.update(zip(policy._l_heads, outputs[count:], strict=True))
    return info


def rescale_actions_of(model: Any) -> bool | None:
    """A policy's present setting, which a restore may change. A critic has none."""
    return model._rescale_actions_setting if isinstance(model, Policy) else None


def present_distribution(policy: Policy) -> Distribution:
    """`policy.distribution` as it is now. Unlike that, it does not follow a later restore."""
    return policy._units_of_actions.distribution


def raw_action_space(model: Any) -> Space:
    """Where a policy's raw actions, or a critic's, must lie so as not to be clipped."""
    return model._to_env.raw_space if isinstance(model, Policy) else model.action_space
