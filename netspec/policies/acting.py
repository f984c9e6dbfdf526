"""The half of `Policy` that acts: `get_action`, `act`, episode state, `compile` and populations.

These methods check and flatten what a user passes, and hand the step to an `Actor`, or after
`compile()` to a `CompiledActor`. The other half, in `base`, builds the network and trains it.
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
from netspec.policies.actions import AnyActions
from netspec.policies.actor import Actor
from netspec.policies.episodes import Episodes
from netspec.policies.population import Population
from netspec.policies.signatures import episode_start
from netspec.policies.units import Units
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.support.arrays import Floats, as_floats

if TYPE_CHECKING:
    from netspec.policies.compiled_actor import CompiledActor, CompiledEnvActor

P = TypeVar("P", bound="Acting")

_FLOAT32 = np.dtype(np.float32)
_CALLED_BY_ACT = ("env_action", "get_action")


class Acting(Observer):
    """A policy's methods for acting. `Policy` derives from it, and sets the attributes below."""

    distribution: Distribution
    _l_inputs: Sequence[Layer]  # the observation, and then the previous action if that is an input
    _l_outputs: Sequence[Layer]  # the layers that give the distribution's values
    _units: Units
    _rescale_actions: bool | None
    _to_env: AnyActions
    _flat_shape: tuple[int, ...] | None  # an observation's shape, if it needs no flattening

    _env_actor: "CompiledEnvActor | None" = None  # after `compile`, it does all of `act` at once

    def get_action(self, observation: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """A sample, or the most likely action, and `info`.

        `info` has the distribution's values and any `prev_action`.
        """
        # The usual case is told apart here, which saves a call.
        if not (
            type(observation) is np.ndarray
            and observation.dtype is _FLOAT32
            and observation.shape == self._flat_shape
            and not self._storage.stale
        ):
            observation = self._prepare_step(observation)
        return self._actor.step(observation, deterministic)

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """`get_action` for a list of observations or a vector env's batch.

        Every result has a leading axis.
        """
        flat = self._flat_rows(observations)
        self._storage.refresh()
        return self._actor.step(flat, deterministic)

    def env_action(self, action: Any) -> Any:
        """An action, or a batch of them, clipped to the space and in its dtype.

        With `rescale_actions`, it rescales.
        """
        return self._to_env.checked(action)

    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """The action to pass to `env.step`: `get_action`, then `env_action`."""
        env_actor = self._env_actor
        # A user may have set one of those two methods on this object since it was compiled.
        if env_actor is not None and self.__dict__.keys().isdisjoint(_CALLED_BY_ACT):
            return env_actor.step(self._prepare_step(observation), deterministic)[0]
        return self.env_action(call_acting(self.get_action, observation, deterministic)[0])

    def reset(self, dones: Any = None) -> None:
        """Starts new episodes in the rows where `dones` is true.

        A mask of a new length starts that many rows. Without a mask, all episodes end, and the next
        action may have any number of rows.
        """
        self._episodes.reset(dones)

    def get_state(self) -> dict[str, Array]:
        """A copy of the episode state: `[rows, size]` by name. Empty if the policy holds none."""
        if not self._has_state:
            return {}
        self._storage.refresh()
        return self._episodes.get_state()

    def set_state(self, state: Mapping[str, Array] | None) -> None:
        """Goes on from what `get_state` gave."""
        self._episodes.set_state(state)

    def compile(self: P) -> P:
        """Makes this policy, and its populations from now on, act through generated C.

        It returns the policy. It needs a C compiler: `CC`, else `cc`. Outputs agree to 1e-5; all
        else is as before. A copy is not compiled.
        """
        from netspec.policies.compiled_actor import CompiledActor, CompiledEnvActor, policy_kernel

        info_keys = self.distribution.dist_info_keys
        kernel = policy_kernel(self._signatures(), self._param_layout, info_keys)
        actor = self._numpy_actor()
        self._actor = CompiledActor(actor, kernel, self._to_env, info_keys)
        self._env_actor = None
        if self._can_compile_act():
            self._env_actor = CompiledEnvActor(actor, kernel, self._to_env)
        construction.tie(self)
        return self

    def population(self, thetas: Any, tags: Tags | None = None) -> Population:
        """Copies of this policy that act at once, one for each row of `thetas`, `[P, n]`.

        The policy is not changed. A row is a trainable vector, narrowed by `tags`; the other
        parameters are the policy's present ones.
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
        vectors = np.empty((len(rows), layout.size), np.float32)
        if selection.size < layout.size:
            vectors[:] = self._storage.read()
        selection.put(vectors, rows)
        return Population(self, vectors)

    def _prepare_step(self, observation: Any) -> Floats:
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
    def _has_state(self) -> bool:
        return self.recurrent or len(self._l_inputs) > 1

    @functools.cached_property
    def _episodes(self) -> Episodes:
        return self._new_episodes(self._storage.vector)

    @functools.cached_property
    def _actor(self) -> "Actor | CompiledActor":
        return self._numpy_actor()

    def _new_episodes(self, vector: Floats) -> Episodes:
        """Episodes whose start follows `vector`, which is this policy's or a population's."""
        params = self._param_layout.views(vector)
        return Episodes(functools.partial(episode_start, self._acting_subgraph, params))

    def _numpy_actor(self) -> Actor:
        return Actor(
            self._acting_subgraph,
            self._units.formulas(),
            self._storage.vector,
            self._episodes,
            self._random,
            self._wiring.mask,
        )

    def _renew_actor(self) -> None:
        """Makes the actor follow a change of `_units` and `_to_env`. The episodes go on."""
        old_actor = vars(self).pop("_actor", None)
        self._env_actor = None
        if old_actor is not None and not isinstance(old_actor, Actor):
            Acting.compile(self)

    def _can_compile_act(self) -> bool:
        """Whether the kernel's clipped action is what `act` would give. C clips in float32."""
        boxes = [part for part in array_parts(self.action_space).values() if isinstance(part, Box)]
        if any(box.dtype != _FLOAT32 for box in boxes):
            return False
        return not any(overrides(self, method) for method in _CALLED_BY_ACT)

    def _get_state(self) -> State:
        if "_episodes" not in vars(self) or not self._has_state:
            return super()._get_state()
        self._storage.refresh()
        episodes = self._episodes.to_stored()
        return super()._get_state() | episodes

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "episodes" in state or "_episodes" in vars(self):
            self._episodes.set_stored(state)


def _flatten(flatten: Callable[[Any], Floats], observed: Any) -> Floats:
    """Calls a space's `flatten` or `flatten_n`, and blames the observation for an error."""
    try:
        return flatten(observed)
    except NetspecError as error:
        raise NetspecError(f"bad observation: {error}") from None
