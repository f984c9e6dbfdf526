"""A policy is a network and a distribution."""

import copy
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, show, unknown
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import SIZE, Flag, Forwarded, Tags, mapping_of, to_tags
from netspec.core.layout import as_floats, non_finite_word
from netspec.core.serializable import State
from netspec.distributions.base import Distribution, Info
from netspec.layers import ConcatLayer, InputLayer, Layer
from netspec.networks.assembled import as_vector, last_hidden
from netspec.networks.observer import Observer
from netspec.ops import Array
from netspec.ops.arrays import to_tensor
from netspec.policies.actor import Actor
from netspec.policies.population import Population
from netspec.spaces import Box
from netspec.spaces.env_spec import EnvSpecLike

_FLOAT32 = np.dtype(np.float32)


class Policy(Observer):
    """Acts in NumPy, and gives its distribution in TensorFlow.

    Args:
        rescale_actions: Has `env_action` map [-1, 1] to the bounds of the Box.
        heads: Extra linear outputs on the last hidden layer, as `{name: size}`. Each one's parameters have its name
            as a tag.

    Attributes:
        distribution: The family that `info` and `dist_info` describe.
        vectorized: Always true: `get_actions` works.
    """

    distribution: Distribution
    vectorized = True
    _remade_attributes = ("_actor",)

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        rescale_actions: Flag = False,
        heads: Annotated[Mapping[str, int], mapping_of(SIZE, "a mapping of names to sizes")] | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        space = self.action_space
        if rescale_actions and not (isinstance(space, Box) and all(np.isfinite(x).all() for x in space._written)):
            raise SpecError(f"needs a Box action space with finite bounds, found {space!r}", ("rescale_actions",))
        self._rescale_actions, self._head_sizes = rescale_actions, dict(heads or {})
        for name in self._head_sizes.keys() & {"trainable", "regularizable"}:
            raise SpecError("a head's name is its tag, so it cannot be this one", ("heads", name))
        # The shape of an observation that needs no flattening, if there is one: checking it takes a tenth as long.
        observed = self.observation_space
        self._flat_shape = observed.shape if isinstance(observed, Box) and len(observed.shape) == 1 else None
        self._l_inputs: list[Layer] = [self._l_observation]

    def _recurrent_features(self, include_action: bool) -> Layer:
        """`_features`, joined with the previous action."""
        if not include_action:
            return self._features()
        action = InputLayer((None, self.action_space.flat_dim), "prev_action")
        self._l_inputs.append(action)
        both = ConcatLayer([self._l_scaled, action])
        declared = [node["shape"] for node in self._trunk._blueprint.inputs] if self._trunk else []
        if len(declared) == 1 and declared[0] and math.prod(declared[0][1:]) == both.output_shape[1]:
            return self._features(both)
        return ConcatLayer([as_vector(self._features()), action])

    def _complete(self, distribution: Distribution, outputs: Sequence[Layer]) -> None:
        self.distribution, self._l_outputs = distribution, outputs
        hidden = last_hidden(outputs[0])
        self._l_heads = {name: self._linear(hidden, n, name, tags=[name]) for name, n in self._head_sizes.items()}
        self._finish([*outputs, *self._l_heads.values()])

    @functools.cached_property
    def _actor(self) -> Actor:
        return self._actor_for(self._storage.vector)

    def _actor_for(self, vector: Array) -> Actor:
        return Actor(self._program(self._l_outputs, self._l_inputs), self.distribution, vector, self._random)

    @property
    def state_info_keys(self) -> list[str]:
        """The keys of `info` that `dist_info` needs back as `state_info`."""
        return [key for key, _ in self.state_info_specs]

    @property
    def state_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each of `state_info_keys` with the shape of one row."""
        return [(str(layer.name), layer.output_shape[1:]) for layer in self._l_inputs[1:]]

    def get_action(self, observation: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """A raw sample, or the most likely action, and `info`: the distribution's values and any `prev_action`."""
        if type(observation) is np.ndarray and observation.shape == self._flat_shape and observation.dtype.kind == "f":
            flat = observation.astype(_FLOAT32, copy=False)
        else:
            flat = self._flatten(self.observation_space.flatten, observation)
        if self._storage.stale:
            self._storage.refresh()
        return self._actor.step(flat, deterministic)

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """`get_action` for a list of observations or a vector env's batch. Every result has a leading axis."""
        flat = self._flatten(self.observation_space.flatten_n, observations)
        self._storage.refresh()
        return self._actor.step(flat, deterministic)

    @staticmethod
    def _flatten(flatten: Callable[[Any], Array], observation: Any) -> Array:
        try:
            return flatten(observation)
        except NetspecError as error:
            raise NetspecError(f"bad observation: {error}") from None

    def env_action(self, action: Any) -> Any:
        """A raw action, or a batch of them, as the environment takes it: rescaled if so built, then clipped."""
        space = self.action_space
        if not isinstance(space, Box):
            return np.array(action, space.dtype)[()]
        raw = as_floats(action, "the action")
        if raw.shape[raw.ndim - len(space.shape) :] != space.shape:
            raise NetspecError(f"expected an action of shape {space.shape}, found shape {raw.shape}")
        if np.isnan(raw).any():
            raise NetspecError(f"the action holds {non_finite_word(raw)}")
        bounded = self._within(raw, space.low, space.high)
        return np.asarray(bounded if space.dtype.kind == "f" else np.rint(bounded), space.dtype)

    def _within(self, raw: Array, low: Array, high: Array) -> Array:
        if self._rescale_actions:
            raw = raw * (0.5 * high - 0.5 * low) + (0.5 * high + 0.5 * low)
        return ops.clip(raw, low, high)

    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """The action to pass to `env.step`: `get_action`, then `env_action`."""
        return self.env_action(self.get_action(observation, deterministic)[0])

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
        layout = self._param_layout
        selection, rows = layout.trainable(to_tags(tags or {})), as_floats(thetas, "thetas")
        if rows.ndim != 2 or not len(rows):
            raise NetspecError(f"expected thetas of shape (P, {selection.size}), found shape {rows.shape}")
        self._checked_vector(rows[0], selection, "each row of thetas")
        selection.require_finite(rows, "thetas")
        vectors = np.empty((len(rows), layout.size), np.float32)
        if selection.size < layout.size:
            vectors[:] = self._read_params()
        selection.put(vectors, rows)
        return Population(self, self._actor_for(vectors), len(rows))

    def dist_info(
        self, observations: Any, state_info: Info | None = None, *, initial_state: Any = None, resets: Any = None
    ) -> Info:
        """The distribution at flattened observations. It neither reads nor moves the episode state.

        Args:
            observations: `[batch, features]`, or `[batch, time, features]` for a recurrent policy.
            state_info: A dict with the `state_info_keys`, such as a batch's `agent_infos`.
            initial_state: What `get_state` gave before the first step, for segments that start mid-episode.
            resets: `[batch, time]`, true where a step is the first of an episode.
        """
        outputs = self._run(
            self._l_outputs, observations, state_info, False, initial_state=initial_state, resets=resets
        )
        return self.distribution._info(*outputs)

    @no_autograph
    def dist_info_sym(
        self, observations: Any, state_info: Info | None = None, params: Array | None = None, **mode: Any
    ) -> Info:
        """`dist_info` in TensorFlow. For `params` and the other arguments, see `get_output_sym`."""
        return self.distribution._info(
            *self._run(self._l_outputs, observations, state_info, True, params=params, **mode)
        )

    def head(self, name: str, observations: Any, state_info: Info | None = None, **mode: Any) -> Array:
        """A head's output, `[batch, size]` or `[batch, time, size]`. The other arguments are those of `dist_info`."""
        return self._run([self._head(name)], observations, state_info, False, **mode)[0]

    @no_autograph
    def head_sym(
        self, name: str, observations: Any, state_info: Info | None = None, params: Array | None = None, **mode: Any
    ) -> Array:
        """`head` in TensorFlow. The other arguments are those of `dist_info_sym`."""
        return self._run([self._head(name)], observations, state_info, True, params=params, **mode)[0]

    def _head(self, name: str) -> Layer:
        if name not in self._l_heads:
            raise NetspecError(unknown("head", name, self._l_heads))
        return self._l_heads[name]

    def _data_feeds(self, inputs: Any) -> dict[Layer, Any]:
        state_info = inputs.get("agent_infos") if isinstance(inputs, Mapping) else None
        return self._policy_feeds(super()._data_feeds(inputs)[self._l_observation], state_info, is_tracing(), None)

    def _run(
        self, layers: Sequence[Layer], observations: Any, state_info: Info | None, symbolic: bool, **mode: Any
    ) -> Any:
        feeds = self._policy_feeds(observations, state_info, symbolic, mode.get("resets"))
        return (self.get_output_sym if symbolic else self.get_output)(layers, feeds, **mode)

    def _policy_feeds(
        self, observations: Any, state_info: Info | None, symbolic: bool, resets: Any
    ) -> dict[Layer, Any]:
        feeds: dict[Layer, Any] = {self._l_observation: self._flat_input(observations)}
        for layer in self._l_inputs[1:]:
            if not isinstance(state_info, Mapping) or "prev_action" not in state_info:
                raise NetspecError(f"this policy needs state_info with 'prev_action', found {show(state_info)}")
            feeds[layer] = action = state_info["prev_action"]
            if resets is not None:  # nothing comes before an episode's first step
                convert = to_tensor if symbolic else lambda x: as_floats(x, "prev_action and resets")
                action, first = convert(action), convert(resets)
                if tuple(first.shape) == tuple(action.shape[:-1]) or None in (*first.shape, *action.shape):
                    feeds[layer] = ops.where(first[..., None] > 0, ops.zeros_like(action), action)
        return feeds

    def _get_state(self) -> State:
        if "_actor" not in vars(self) or not self._actor.remembers:
            return super()._get_state()
        self._storage.refresh()
        episodes = copy.copy(self._actor.episodes)  # another thread may be acting
        state = episodes.export(self._actor.stepper)
        return super()._get_state() | ({"episodes": state, "waiting": episodes.waiting()} if state else {})

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "episodes" in state:
            self._actor.episodes.restore(state["episodes"], self._actor.stepper, finite=False)
            self._actor.reset(state["waiting"])
        elif "_actor" in vars(self):
            self._actor.reset(None)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if list(self._graph.names.values()) != list(source._graph.names.values()):
            state.pop("episodes", None)
        return state
