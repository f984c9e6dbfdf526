"""The half of `Policy` that acts: `get_action`, `act`, episode state, `compile` and populations.

These methods check and flatten what a user passes, and hand the step to an `Actor`, or after
`compile()` to a `CompiledActor`. The other half, in `base`, builds the network and trains it.

The *episode state* is what a policy remembers between steps: hidden states and the previous action.
Acting reads the parameters from a NumPy vector. If they also exist as TensorFlow variables, which
training may have changed, that vector is `stale`, and `_storage.refresh()` copies them into it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from netspec.copies import construction
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.core.kinds import Tags, to_tags
from netspec.distributions.base import Distribution, Info
from netspec.engine.graph import Subgraph
from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.layers import Layer
from netspec.models.observer import Observer
from netspec.ops import Array
from netspec.params.parameterized import storage_of
from netspec.params.storage import Storage
from netspec.params.views import Prefixes
from netspec.policies.actions import AnyActions
from netspec.policies.actor import Actor
from netspec.policies.episodes import Episodes
from netspec.policies.population import Population
from netspec.policies.signatures import episode_start
from netspec.policies.units import Units
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.support.arrays import Floats, as_floats, spacious_floats

if TYPE_CHECKING:
    from netspec.policies.compiled_actor import CompiledActor, CompiledEnvActor

P = TypeVar("P", bound="Acting")

_FLOAT32 = np.dtype(np.float32)
_CALLED_BY_ACT = ("env_action", "get_action")


class Acting(Observer):
    """A policy's methods for acting. `Policy` derives from it, and sets the attributes below."""

    # Users subclass policies, so a private name here must be one that they would not choose.

    distribution: Distribution
    _l_inputs: Sequence[Layer]  # the observation, and then the previous action if that is an input
    _l_outputs: Sequence[Layer]  # the layers that give the distribution's values
    _units_of_actions: Units
    _rescale_actions_setting: bool | None
    _to_env: AnyActions
    _flat_shape: tuple[int, ...] | None  # an observation's shape, if it needs no flattening

    # After `compile`, this does all of `act` in one call to C.
    _compiled_env_actor: "CompiledEnvActor | None" = None

    def get_action(self, observation: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """Samples an action for one observation, and returns `(action, info)`.

        The action is the raw sample, which is what you train on. It may lie outside the action
        bounds, so pass it through `env_action` before `env.step`. A recurrent policy advances its
        hidden state.

        Args:
            observation: One observation, as the environment returns it.
            deterministic: Returns the most likely action instead of a sample.

        Returns:
            The action, and a dict of the distribution's parameters, such as `mean` and `log_std`.
            The dict also has `prev_action` if the policy reads the previous action.
        """
        actor = self._current_actor
        if (in_c := actor.whole_step) and not self._storage.stale:
            result = in_c(observation, None if deterministic else self._random.bits)
            if result:
                return result
        # A flat float32 array needs no preparing. Testing for that here saves a call.
        if not (
            type(observation) is np.ndarray
            and observation.dtype is _FLOAT32
            and observation.shape == self._flat_shape
            and not self._storage.stale
        ):
            observation = self._flatten_for_acting(observation)
        return actor.step(observation, deterministic)

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """Samples an action for each observation of a batch, and returns `(actions, infos)`.

        `observations` is a list, or a batch from a vector environment. The results are those of
        `get_action`, with a leading batch dimension.
        """
        actor = self._current_actor
        if (in_c := actor.whole_steps) and not self._storage.stale:
            result = in_c(observations, None if deterministic else self._random.bits)
            if result:
                return result
        flat = self._flat_rows(observations)
        self._storage.refresh()
        return actor.step(flat, deterministic)

    def env_action(self, action: Any) -> Any:
        """Prepares an action, or a batch of actions, for `env.step`.

        It clips to the action bounds and casts to the action space's dtype. With
        `rescale_actions=True`, it first maps [-1, 1] to the bounds.
        """
        return self._to_env.checked(action)

    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """Returns the action to pass to `env.step` for one observation.

        It calls `get_action` and then `env_action`. With `deterministic=True`, the action is the
        most likely one instead of a sample.
        """
        actor = self._compiled_env_actor
        # The compiled step would bypass a `get_action` or `env_action` that a user has assigned to
        # this object since `compile`.
        assigned = self.__dict__
        if actor is not None and "get_action" not in assigned and "env_action" not in assigned:
            if (in_c := actor.whole_step) and not self._storage.stale:
                action = in_c(observation, None if deterministic else self._random.bits)
                if action is not None:
                    return action
            return actor.step(self._flatten_for_acting(observation), deterministic)[0]
        return self.env_action(call_acting(self.get_action, observation, deterministic)[0])

    def reset(self, dones: Any = None) -> None:
        """Resets a recurrent policy's hidden state. Call it when an episode ends.

        Args:
            dones: A boolean for each environment of the batch, true for those to reset. A mask of a
                new length starts that many episodes. By default, all episodes end, and the next
                call may have any batch size.
        """
        self._acting_episodes.reset(dones)

    def get_state(self) -> dict[str, Array]:
        """Returns a copy of the hidden state, as a dict of `[batch, size]` arrays.

        It includes the previous action and earlier observations, if the policy reads them. It is
        empty for a feed-forward policy, and while no episode has started.
        """
        if not self._keeps_episode_state:
            return {}
        self._storage.refresh()  # a row that was reset starts from the present parameters
        return self._acting_episodes.get_state()

    def set_state(self, state: Mapping[str, Array] | None) -> None:
        """Restores a hidden state that `get_state` returned."""
        self._acting_episodes.set_state(state)

    def compile(self: P) -> P:
        """Compiles the policy to native code for faster acting, in place, and returns it.

        It needs a C compiler: the one in the environment variable `CC`, or else `cc`. Outputs agree
        with NumPy's to 1e-5, and all methods work as before. Populations that you make afterwards
        are compiled too, but copies of the policy are not.
        """
        from netspec.policies.compiled_actor import CompiledActor, CompiledEnvActor, policy_kernels

        info_keys = self.distribution.dist_info_keys
        kernels = policy_kernels(self._signatures(), self._param_layout, info_keys)
        actor = self._new_numpy_actor()
        is_flat = self._flat_shape is not None
        self._current_actor = CompiledActor(actor, kernels, self._to_env, info_keys, is_flat)
        self._compiled_env_actor = None
        if self._can_compile_act():
            self._compiled_env_actor = CompiledEnvActor(actor, kernels, self._to_env, [], is_flat)
        construction.tie(self)
        return self

    def population(self, thetas: Any, tags: Tags | None = None) -> Population:
        """Returns a `Population` that acts with many parameter vectors in one batched call.

        Use it for evolution strategies. The policy itself is not changed.

        Args:
            thetas: `[members, n]`. Each row is a vector like `get_param_values(trainable=True)`.
                The other parameters are the policy's current ones.
            tags: Narrows which of the trainable parameters the rows hold.
        """
        way_forward = (
            "give each vector to a clone with set_param_values, or move that into env_action"
        )
        refuse_overrides(self, ("act", "get_action", "get_actions"), "a population", way_forward)
        layout = self._param_layout
        selection = layout.trainable(to_tags(tags or {}))
        rows = as_floats(thetas, "thetas")
        if rows.ndim != 2 or not len(rows):
            raise NetspecError(
                f"expected thetas of shape (P, {selection.size}), found shape {rows.shape}"
            )
        layout.checked(rows[0], selection, "each row of thetas")
        selection.require_finite(rows, "thetas")
        vectors = spacious_floats(len(rows), layout.size)
        if selection.size < layout.size:
            vectors[:] = self._storage.read()
        selection.put(vectors, rows)
        return Population(self, vectors)

    def _flatten_for_acting(self, observation: Any) -> Floats:
        """Flattens one observation, and brings the parameters up to date with any variables."""
        if type(observation) is not np.ndarray or observation.shape != self._flat_shape:
            observation = _flatten(self.observation_space.flatten, observation)
        elif observation.dtype is not _FLOAT32:
            if observation.dtype.kind == "f":  # the space's checks would only add time
                observation = observation.astype(_FLOAT32)
            else:
                observation = _flatten(self.observation_space.flatten, observation)
        if self._storage.stale:
            self._storage.refresh()
        return observation

    def _flat_rows(self, observations: Any) -> Floats:
        """A batch of observations as `[rows, features]`."""
        is_flat = type(observations) is np.ndarray and observations.shape[1:] == self._flat_shape
        if is_flat and observations.dtype.kind == "f":
            return np.ascontiguousarray(observations, _FLOAT32)
        return _flatten(self.observation_space.flatten_n, observations)

    # The rest of what acting needs is made at its first use, so that constructing stays quick.

    @functools.cached_property
    def _acting_subgraph(self) -> Subgraph:
        return self._graph.subgraph(self._l_outputs, self._l_inputs)

    @functools.cached_property
    def _keeps_episode_state(self) -> bool:
        takes_prev_action = len(self._l_inputs) > 1
        return self.recurrent or takes_prev_action

    @functools.cached_property
    def _acting_episodes(self) -> Episodes:
        return self._episodes_for_vector(self._storage.vector)

    @functools.cached_property
    def _current_actor(self) -> "Actor | CompiledActor":
        return self._new_numpy_actor()

    def _episodes_for_vector(self, vector: Floats) -> Episodes:
        """New episodes, whose first state is read from `vector`: a policy's or a population's."""
        params = self._param_layout.views(vector)
        return Episodes(functools.partial(episode_start, self._acting_subgraph, params))

    def _new_numpy_actor(self) -> Actor:
        return Actor(
            self._acting_subgraph,
            self._units_of_actions.formulas(),
            self._storage.vector,
            self._acting_episodes,
            self._random,
            self._wiring.mask,
        )

    def _rebuild_current_actor(self) -> None:
        """Replaces the actor after a change of `rescale_actions`. The episodes go on."""
        # Without its cached value, the property makes a new NumPy actor at its next use.
        old_actor = vars(self).pop("_current_actor", None)
        self._compiled_env_actor = None
        was_compiled = old_actor is not None and not isinstance(old_actor, Actor)
        if was_compiled:
            Acting.compile(self)  # not a subclass's override, which may do more

    def _move_into_group(self, group: Storage, prefixes: Prefixes) -> None:
        super()._move_into_group(group, prefixes)
        vars(self).pop("_acting_episodes", None)  # which, like the actor, read the old vector
        self._rebuild_current_actor()

    def _can_compile_act(self) -> bool:
        """Whether the kernel's clipped action is what `act` would give. C clips in float32."""
        boxes = [part for part in array_parts(self.action_space).values() if isinstance(part, Box)]
        if any(box.dtype != _FLOAT32 for box in boxes):
            return False
        return not any(overrides(self, method) for method in _CALLED_BY_ACT)

    def _get_state(self) -> State:
        """Adds the running episodes to what a copy or a file stores of this policy.

        This is the stored state of any model. The public `get_state` gives only the episodes'.
        """
        if not (_is_cached(self, "_acting_episodes") and self._keeps_episode_state):
            return super()._get_state()
        self._storage.refresh()  # a row that was reset starts from the present parameters
        episodes = self._acting_episodes.to_stored()
        return super()._get_state() | episodes

    def _set_state(self, state: State) -> None:
        """Restores what `_get_state` gave. If that has no episodes, the running ones end."""
        super()._set_state(state)
        if "episodes" in state or _is_cached(self, "_acting_episodes"):
            self._acting_episodes.set_stored(state)


def episodes_of(policy: Acting) -> Episodes:
    """The policy's running episodes. A row that starts takes the present parameters."""
    storage_of(policy).refresh()
    return policy._acting_episodes


def _is_cached(policy: Acting, name: str) -> bool:
    """Whether the cached property `name` has been computed. Reading it would compute it."""
    return name in vars(policy)


def _flatten(flatten: Callable[[Any], Floats], observed: Any) -> Floats:
    """Calls a space's `flatten` or `flatten_n`, and blames the observation for an error."""
    try:
        return flatten(observed)
    except NetspecError as error:
        raise NetspecError(f"bad observation: {error}") from None
