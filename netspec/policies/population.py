"""Many parameter vectors of one policy acting at once, as evolution strategies need.

A population is an actor of its policy whose vector has a row for each member, with episodes of its
own. It leaves flattening and `env_action` to the policy.
"""

import functools
from typing import TYPE_CHECKING, Any

from netspec.copies import arrival
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError
from netspec.distributions.base import Info
from netspec.policies.actor import Actor
from netspec.policies.episodes import Episodes, to_mask
from netspec.support.arrays import Floats, spacious_floats

if TYPE_CHECKING:
    from netspec.policies.acting import Acting
    from netspec.policies.compiled_actor import CompiledActor


class Population:
    """Copies of a policy with different weights, which act in one batched call.

    Make one with `policy.population(thetas)`. Member `i` has the weights `thetas[i]`, and acts on
    observation `i` of each batch. Samples come from the policy's random number generator.
    """

    _holds = ("_policy",)  # where copies and files look for models

    def __init__(self, policy: "Acting", vectors: Floats) -> None:
        self._policy = policy
        self._vectors = vectors
        self._size = len(vectors)
        self._in_box_units = policy._rescale_actions_setting is None
        self._stored_episodes: State = {}  # in a copy, what its episodes go on from
        self._actor = self._new_actor()  # now, so that a later `compile` does not change it

    def __len__(self) -> int:
        return self._size

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """As `Policy.get_actions`, with one observation for each member."""
        if self._in_box_units != (self._policy._rescale_actions_setting is None):
            raise NetspecError(
                "a restore has changed the policy's rescale_actions; make the population again"
            )
        flat = self._policy._flat_rows(observations)
        self._require_size(len(flat), "observations")
        return self._actor.step(flat, deterministic)

    def env_action(self, actions: Any) -> Any:
        """Clips a batch of actions for `env.step`, as `Policy.env_action` does."""
        return self._policy.env_action(actions)

    def reset(self, dones: Any = None) -> None:
        """Starts a new episode for the members where `dones` is true; by default, for all."""
        if dones is not None:
            self._require_size(len(to_mask(dones)), "dones")
        self._episodes.reset(dones)

    def _require_size(self, count: int, what: str) -> None:
        if count != self._size:
            raise NetspecError(f"this population has {self._size} members, but got {count} {what}")

    # A copy makes these two at their first use. If the policy holds the population in turn, it is
    # not yet whole while the population is unpickled.

    @functools.cached_property
    def _episodes(self) -> Episodes:
        episodes = self._policy._episodes_for_vector(self._vectors)
        episodes.set_stored(self._stored_episodes)
        return episodes

    @functools.cached_property
    def _actor(self) -> "Actor | CompiledActor":
        return self._new_actor()

    def _new_actor(self) -> "Actor | CompiledActor":
        return self._policy._current_actor.for_vector(self._vectors, self._episodes)

    def __getstate__(self) -> dict[str, Any]:
        """All but the actor, which holds closures and perhaps machine code."""
        state = dict(vars(self))
        state.pop("_actor", None)
        if "_episodes" in state:
            state["_stored_episodes"] = state.pop("_episodes").to_stored()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_actor" in state:  # only formats 1 and 2 stored that
            state = arrival.attributes_from_old_format(self, state)
        vars(self).update(state)
        self._vectors = spacious_floats(*state["_vectors"].shape)
        self._vectors[:] = state["_vectors"]
