"""A policy is a network and a distribution."""

import copy
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np

from netspec import ops
from netspec.copies import construction
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, SpecError, show, unknown
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE, Flag, Forwarded, Tags, mapping_of, to_tags
from netspec.distributions.base import Distribution, Info
from netspec.distributions.joint import Joint
from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.engine.signatures import Named, Signature, identifiers
from netspec.engine.stepping import step
from netspec.layers import ConcatLayer, Layer
from netspec.layers.base import Params
from netspec.models.gaussian_head import restart_std
from netspec.models.observer import Observer
from netspec.models.wiring import last_hidden
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.policies.actions import actions_for
from netspec.policies.actor import Actor, decide, flattened
from netspec.policies.memory import with_memory
from netspec.policies.population import Population
from netspec.policies.units import Traces, require_reach, units_for
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import as_floats, backend_of, framework_of

_FLOAT32 = np.dtype(np.float32)
_IN_ACT = (
    "env_action",
    "get_action",
)  # a compiled `act` stands for these, unless the user has replaced one
P = TypeVar("P", bound="Policy")


class Policy(Observer):
    """Acts in NumPy, and gives its distribution in TensorFlow, PyTorch or JAX.

    Args:
        rescale_actions: By default, actions are in the Box's units, and an output that tanh, sigmoid or `squash` bounds
            spans the Box. With `false`, such an output keeps its own range. With `true` it does too, and `env_action`
            maps [-1, 1] to the Box.
        heads: Extra linear outputs on the last hidden layer, as `{name: size}`. Each one's parameters have its name
            as a tag.

    Attributes:
        distribution: The family that `info` and `dist_info` describe.
        vectorized: Always true: `get_actions` works.
    """

    distribution: Distribution
    vectorized = True
    _former_defaults = {"rescale_actions": False}  # noqa: RUF012

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        rescale_actions: Flag | None = None,
        heads: Annotated[Mapping[str, int], mapping_of(SIZE, "a mapping of names to sizes")]
        | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._rescale_actions = rescale_actions
        self._to_env = actions_for(self.action_space, rescale_actions)
        self._traces = Traces()
        self._head_sizes = dict(heads or {})
        if taken := self._head_sizes.keys() & {"trainable", "regularizable"}:
            raise SpecError(
                "a head's name is its tag, so it cannot be this one", ("heads", min(taken))
            )
        # The shape of an observation that needs no flattening, if there is one: checking it takes a tenth as long.
        observed = self.observation_space
        self._flat_shape = (
            observed.shape if isinstance(observed, Box) and len(observed.shape) == 1 else None
        )
        self._l_inputs = self._wiring.inputs

    def _complete(self, distribution: Distribution, outputs: Sequence[Layer]) -> None:
        """Hands the graph over: `outputs` give the distribution's values."""
        hidden = last_hidden(outputs[0])
        heads = {
            name: self._linear(hidden, n, name, tags=[name]) for name, n in self._head_sizes.items()
        }
        outputs = self._wiring.masked(outputs)
        outputs = [ConcatLayer(outputs)] if isinstance(distribution, Joint) else outputs
        self._finish([*outputs, *heads.values()])
        self._l_outputs = outputs
        self._l_heads = heads
        self._given_distribution = distribution
        self._units = units_for(self._rescale_actions, self.action_space, distribution, outputs[0])
        # An object of this policy's own, so that whoever keeps it follows `_adopt`.
        self.distribution = object.__new__(type(distribution))
        vars(self.distribution).update(vars(self._units.distribution))
        require_reach(self._rescale_actions, self._to_env, self._units, outputs[0])

    def _settings(self) -> dict[str, Any]:
        return {"rescale_actions": self._rescale_actions}

    def _adopt(self, settings: dict[str, Any]) -> None:
        rescale = settings.get("rescale_actions", self._rescale_actions)
        if rescale is self._rescale_actions:
            return
        to_env = actions_for(self.action_space, rescale)
        units = units_for(rescale, self.action_space, self._given_distribution, self._l_outputs[0])
        if units.spans != self._units.spans:
            self._traces.forget(rescale)
        is_forwarded = self._checked_signature().var_keyword and self._rescale_actions is None
        if "rescale_actions" in self._init_arguments or is_forwarded:
            self._init_arguments = self._init_arguments | {"rescale_actions": rescale}
        self._rescale_actions = rescale
        self._to_env = to_env
        self._units = units
        vars(self.distribution).update(vars(units.distribution))
        if actor := vars(self).pop("_actor", None):
            self._actor.episodes = actor.episodes
            if actor.is_compiled:
                Policy.compile(self)

    def _signatures(self) -> dict[str, Signature]:
        graph, family, count = self._graph, self._units.formulas(), len(self._l_outputs)
        program, heads = (
            graph.program(graph.outputs, self._l_inputs),
            identifiers([f"head_{x}" for x in self._l_heads]),
        )
        mask, names, keys = self._wiring.mask, self._to_env.names, self.distribution.dist_info_keys
        previous = {key: np.zeros(shape, np.float32) for key, shape in self.state_info_specs}

        def act(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            outputs, after = step(
                program, params, [*inputs, *(state[key] for key in previous)], state
            )
            raw, info = decide(family, outputs[:count], noise)
            after |= {key: family.as_rows(ops.cast(raw), 2) for key in previous}
            if mask and backend_of(inputs[0]).traces:
                mask.require_legal(inputs[0])
            return self._to_env.named(raw) | info | dict(
                zip(heads, outputs[count:], strict=True)
            ), after

        is_real = isinstance(next(iter(array_parts(self.action_space).values())), Box)
        headline = (names[0], "action") if is_real else (keys[0], "probability of action")
        main = Signature(
            [self._observations_port()],
            act,
            headline,
            lambda params: graph.initial_state(params) | previous,
            # A logit of -inf rules a choice out.
            finite=[key for key in keys if not key.endswith("logits")] or ["raw_action"],
            actions=names,
        )
        return {"act": main, "sample": replace(main, draws=True)}

    @functools.cached_property
    def _actor(self) -> Actor:
        program = self._graph.program(self._l_outputs, self._l_inputs)
        return Actor(
            program, self._units.formulas(), self._storage.vector, self._random, self._wiring.mask
        )

    def compile(self: P) -> P:
        """Makes this policy, and its populations from now on, act through generated C. It returns the policy.

        It needs a C compiler: `CC`, else `cc`. Outputs agree to 1e-5; all else is as before. A copy is not compiled.
        """
        from netspec.ship.native.kernel import CompiledActor, Kernel

        kernel = Kernel(
            self._signatures(),
            self._param_layout,
            self.distribution.dist_info_keys,
            self.action_space,
        )
        exact = all(
            x.dtype == _FLOAT32
            for x in array_parts(self.action_space).values()
            if isinstance(x, Box)
        )
        self._actor = CompiledActor(
            self._actor, kernel, exact and not any(overrides(self, x) for x in _IN_ACT)
        )
        construction.tie(self)
        return self

    @property
    def state_info_keys(self) -> list[str]:
        """The keys of `info` that `dist_info` needs back as `state_info`."""
        return [key for key, _ in self.state_info_specs]

    @property
    def state_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each of `state_info_keys` with the shape of one row."""
        return [(str(layer.name), layer.output_shape[1:]) for layer in self._l_inputs[1:]]

    def get_action(self, observation: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """A sample, or the most likely action, and `info`: the distribution's values and any `prev_action`."""
        usual = (
            type(observation) is np.ndarray
            and observation.dtype is _FLOAT32
            and not self._storage.stale
        )
        flat = (
            observation
            if usual and observation.shape == self._flat_shape
            else self._prepared(observation)
        )
        return self._actor.step(flat, deterministic)

    def _prepared(self, observation: Any) -> Array:
        """One observation flattened, and the parameters up to date."""
        if type(observation) is not np.ndarray or observation.shape != self._flat_shape:
            observation = flattened(self.observation_space.flatten, observation)
        elif observation.dtype is not _FLOAT32:
            real = observation.dtype.kind == "f"
            observation = (
                observation.astype(_FLOAT32)
                if real
                else flattened(self.observation_space.flatten, observation)
            )
        if self._storage.stale:
            self._storage.refresh()
        return observation

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """`get_action` for a list of observations or a vector env's batch. Every result has a leading axis."""
        flat = self._flat_rows(observations)
        self._storage.refresh()
        return self._actor.step(flat, deterministic)

    def _flat_rows(self, xs: Any) -> Array:
        if type(xs) is np.ndarray and xs.shape[1:] == self._flat_shape and xs.dtype.kind == "f":
            return np.ascontiguousarray(xs, _FLOAT32)
        return flattened(self.observation_space.flatten_n, xs)

    def env_action(self, action: Any) -> Any:
        """An action, or a batch of them, clipped to the space and in its dtype. With `rescale_actions`, it rescales."""
        return self._to_env.checked(action)

    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """The action to pass to `env.step`: `get_action`, then `env_action`."""
        actor: Any = self._actor
        direct = actor.acts and self.__dict__.keys().isdisjoint(_IN_ACT)
        if (
            direct
            and (action := actor.step(self._prepared(observation), deterministic, True)) is not None
        ):
            return action
        return self.env_action(call_acting(self.get_action, observation, deterministic)[0])

    def reset(self, dones: Any = None) -> None:
        """Starts new episodes in the rows where `dones` is true. A mask of a new length starts that many rows.

        Without a mask, all episodes end, and the next action may have any number of rows.
        """
        self._actor.reset(dones)

    def get_state(self) -> dict[str, Array]:
        """A copy of the episode state: `[rows, size]` by name. It is empty if the policy holds none."""
        if not self._actor.remembers:
            return {}
        self._storage.refresh()
        return self._actor.episodes.export(self._actor.stepper)

    def set_state(self, state: Mapping[str, Array] | None) -> None:
        """Goes on from what `get_state` gave."""
        self._actor.episodes.restore(state, self._actor.stepper)

    def population(self, thetas: Any, tags: Tags | None = None) -> Population:
        """Copies of this policy that act at once, one for each row of `thetas`, `[P, n]`. The policy is not changed.

        A row is a trainable vector, narrowed by `tags`; the other parameters are the policy's present ones.
        """
        way_forward = (
            "give each vector to a clone with set_param_values, or move that into env_action"
        )
        refuse_overrides(self, ("act", "get_action", "get_actions"), "a population", way_forward)
        layout = self._param_layout
        selection, rows = layout.trainable(to_tags(tags or {})), as_floats(thetas, "thetas")
        if rows.ndim != 2 or not len(rows):
            raise NetspecError(
                f"expected thetas of shape (P, {selection.size}), found shape {rows.shape}"
            )
        layout.checked(rows[0], selection, "each row of thetas")
        selection.require_finite(rows, "thetas")
        vectors = np.empty((len(rows), layout.size), np.float32)
        if selection.size < layout.size:
            vectors[:] = self._storage.read()
        selection.put(vectors, rows)
        return Population(self, self._actor.for_vector(vectors), len(rows))

    def dist_info(
        self,
        observations: Any,
        state_info: Info | None = None,
        *,
        initial_state: Any = None,
        resets: Any = None,
    ) -> Info:
        """The distribution at flattened observations. It neither reads nor moves the episode state.

        Args:
            observations: `[batch, features]`, or `[batch, time, features]` for a recurrent policy.
            state_info: A dict with the `state_info_keys`, such as a batch's `agent_infos`. A segment's also hold
                the next two arguments.
            initial_state: What `get_state` gave before the first step, for segments that start mid-episode.
            resets: `[batch, time]`, true where a step is the first of an episode.
        """
        mode = {"initial_state": initial_state, "resets": resets}
        outputs = self._run(self._l_outputs, observations, state_info, mode)
        return self._units.formulas().info(*outputs)

    @no_autograph
    def dist_info_sym(
        self,
        observations: Any,
        state_info: Info | None = None,
        params: Array | None = None,
        **mode: Any,
    ) -> Info:
        """`dist_info` on tensors. For `params` and the other arguments, see `get_output_sym`."""
        outputs = self._run_sym(self._l_outputs, observations, state_info, params, mode)
        self._traces.note()
        return self._units.formulas().info(*outputs)

    def head(
        self, name: str, observations: Any, state_info: Info | None = None, **mode: Any
    ) -> Array:
        """A head's output, `[batch, size]` or `[batch, time, size]`. The other arguments are those of `dist_info`."""
        return self._run(self._head(name), observations, state_info, mode)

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
        return self._run_sym(self._head(name), observations, state_info, params, mode)

    def _head(self, name: str) -> Layer:
        if name not in self._l_heads:
            raise NetspecError(unknown("head", name, self._l_heads))
        return self._l_heads[name]

    def _data_feeds(self, inputs: Any, backend: Any) -> dict[Layer, Any]:
        state_info = inputs.get("agent_infos") if isinstance(inputs, Mapping) else None
        return self._policy_feeds(
            super()._data_feeds(inputs, backend)[self._l_observation], state_info, backend, None
        )

    def _run(self, layers: Any, observations: Any, state_info: Info | None, mode: Any) -> Any:
        mode = with_memory(state_info, mode) if self.recurrent else mode
        feeds = self._policy_feeds(observations, state_info, NUMPY, mode.get("resets"))
        return self.get_output(layers, feeds, **mode)

    def _run_sym(
        self, layers: Any, observations: Any, state_info: Info | None, params: Any, mode: Any
    ) -> Any:
        layout, shape = self._param_layout, getattr(state_info, "shape", None)
        if shape is not None and shape in ((layout.size,), (layout.trainable().size,)):
            raise NetspecError(
                "state_info has the length of the parameter vector; pass that by name, as params="
            )
        backend = framework_of(observations, state_info, params, mode)
        mode = with_memory(state_info, mode) if self.recurrent else mode
        observations = as_flattened_by(self.observation_space, observations)
        feeds = self._policy_feeds(
            backend.floats(observations, "observations"), state_info, backend, mode.get("resets")
        )
        return self.get_output_sym(layers, feeds, params, **mode)

    def _policy_feeds(
        self, observations: Any, state_info: Info | None, backend: Any, resets: Any
    ) -> dict[Layer, Any]:
        feeds: dict[Layer, Any] = {self._l_observation: self._flat_input(observations)}
        for layer in self._l_inputs[1:]:
            if not isinstance(state_info, Mapping) or "prev_action" not in state_info:
                raise NetspecError(
                    f"this policy needs state_info with 'prev_action', found {show(state_info)}"
                )
            feeds[layer] = action = state_info["prev_action"]
            if resets is not None:  # nothing comes before an episode's first step
                action, first = (
                    backend.floats(action, "prev_action"),
                    backend.floats(resets, "resets"),
                )
                if tuple(first.shape) == tuple(action.shape[:-1]) or None in (
                    *first.shape,
                    *action.shape,
                ):
                    feeds[layer] = ops.where(first[..., None] > 0, ops.zeros_like(action), action)
        return feeds

    def _get_state(self) -> State:
        if "_actor" not in vars(self) or not self._actor.remembers:
            return super()._get_state()
        self._storage.refresh()
        episodes = copy.copy(self._actor.episodes)  # another thread may be acting
        state = episodes.export(self._actor.stepper)
        return super()._get_state() | (
            {"episodes": state, "waiting": episodes.waiting()} if state else {}
        )

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "episodes" in state:
            self._actor.episodes.restore(state["episodes"], self._actor.stepper, finite=False)
            self._actor.reset(state["waiting"])
        elif "_actor" in vars(self):
            self._actor.reset(None)

    def _require_same_units(self, source: Any) -> None:
        if not isinstance(source, Policy) or source.action_space != self.action_space:
            return
        theirs = source._rescale_actions
        if (self._units.spans and theirs is False) or (
            source._units.spans and self._rescale_actions is False
        ):
            raise NetspecError(
                f"the other policy has rescale_actions={theirs} and this one {self._rescale_actions}, so the same "
                f"weights would give other actions; build this one with rescale_actions={theirs}, or copy the bare "
                "numbers with set_param_dict(other.get_param_dict(), strict=False)"
            )

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if list(self._graph.names.values()) != list(source._graph.names.values()):
            state.pop("episodes", None)
        if "init_std" in overridden and "params" in state:
            restart_std(
                self._graph, self._wiring.std_layers, state["params"], self.get_param_dict()
            )
        return state


def rescale_actions_of(model: Any) -> bool | None:
    """A policy's present setting, which a restore may change. A critic has none."""
    return model._rescale_actions if isinstance(model, Policy) else None


def raw_action_space(model: Any) -> Any:
    """Where a policy's raw actions, or a critic's, must lie so as not to be clipped."""
    return model._to_env.raw_space if isinstance(model, Policy) else model.action_space
