"""`to_sb3`: a policy behind the `predict` of stable-baselines3 (SB3).

SB3's caller holds the recurrent state, where a netspec policy holds its own. So each call sets the
policy's episodes aside, puts the caller's state in their place, and acts by the policy's usual
methods. Compiled code and a subclass's overrides therefore apply. `sb3_inputs` reads the arguments.
"""

from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.distributions import Bernoulli, Categorical, MultiCategorical
from netspec.distributions.base import Formulas, Info
from netspec.distributions.joint import Joint
from netspec.engine.episode_state import PREV_ACTION, EpisodeState
from netspec.engine.overrides import call_acting, overrides, refuse_overrides
from netspec.interop.sb3_inputs import (
    Batch,
    Flags,
    Legal,
    row_of,
    to_batch,
    to_legal,
    to_masked_batch,
    to_starts,
)
from netspec.models.observer import mask_of
from netspec.params.parameterized import stream_of
from netspec.policies import Policy
from netspec.policies.acting import episodes_of
from netspec.policies.episodes import Episodes
from netspec.q_functions import DiscreteMLPQFunction
from netspec.q_functions.critic import mean_of_members
from netspec.spaces.composite import slices_of
from netspec.spaces.unit import UnitBox
from netspec.support.arrays import Floats, as_floats

Agent = Policy | DiscreteMLPQFunction

State = tuple[Floats, ...]
"""The entries of `Policy.get_state`, in order. Each is `[1, envs, size]`, as one LSTM's in SB3."""

_LOWEST = np.finfo(np.float32).min


def to_sb3(policy: Agent) -> "Predictor":
    """Wraps a policy in an object with the `predict` method of stable-baselines3.

    Pass the result to `evaluate_policy` and the scripts that are built on it. `policy` may also be
    a `DiscreteMLPQFunction`. It is not copied, so the wrapper always uses its current weights.
    """
    if not isinstance(policy, Agent):
        raise NetspecError(
            f"to_sb3 takes a policy or a DiscreteMLPQFunction, found a {type(policy).__name__}"
        )
    if isinstance(policy.action_space, UnitBox):
        raise NetspecError(
            "this policy takes the bounds of its actions from the environment, which predict does "
            "not see; give them with policy.clone(env_spec=env, rescale_actions=True)"
        )
    return Predictor(policy)


class Predictor:
    """What `to_sb3` gives.

    Attributes:
        policy: The model that acts.
    """

    _holds = ("policy",)  # where copies and files look for models

    def __init__(self, policy: Agent) -> None:
        self.policy = policy
        # sb3-contrib's maskable `evaluate_policy` drops the state that it is given, and passes None
        # at every step. This is that state, for as long as the calls look like that function's.
        self._dropped_state: State | None = None

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State | None]:
        """The action for `env.step`, and the next call's `state`: None if the policy has none.

        Args:
            observation: One, or a vector env's batch. The action then has a leading axis too.
            state: What the last call gave. None starts new episodes.
            episode_start: True for each environment whose state starts anew.
            action_masks: True for each legal choice, as sb3-contrib gives them.
        """
        policy = self.policy
        batch, legal = _read(policy, observation, action_masks)
        starts = to_starts(episode_start, batch.rows)
        if not isinstance(policy, Policy):
            actions = _greedy_actions(policy, batch, legal, deterministic)
            return _as_sb3_gives(actions, batch), None

        may_drop_state = state is None and episode_start is not None and action_masks is not None
        if may_drop_state and not starts.all():
            state = self._dropped_state_of(batch.rows)
            may_drop_state = state is not None
        actions, next_state = _step(policy, batch, legal, state, starts, deterministic)
        self._dropped_state = None
        if may_drop_state and next_state:
            self._dropped_state = tuple(entry.copy() for entry in next_state)
        return _as_sb3_gives(actions, batch), next_state

    def _dropped_state_of(self, rows: int) -> State | None:
        state = self._dropped_state
        return state if state and state[0].shape[1] == rows else None

    def __repr__(self) -> str:
        return f"to_sb3({self.policy!r})"


def _read(model: Agent, observation: Any, action_masks: Any) -> tuple[Batch, Legal | None]:
    """The observations, and what is legal unless the model reads that from them."""
    space = model.observation_space
    if mask := mask_of(model):
        return to_masked_batch(space, mask.key, model.action_space, observation, action_masks), None
    batch = to_batch(space, observation)
    if action_masks is None:
        return batch, None
    legal = to_legal(action_masks, model.action_space, batch.rows)
    way_forward = "build it with action_mask=, so that the mask is a part of its observation"
    refuse_overrides(model, ("act", "get_action", "get_actions"), "action_masks", way_forward)
    return batch, legal


def _as_sb3_gives(actions: list[Any], batch: Batch) -> Any:
    """An array, even for one choice. Tuples and dicts stay a list, which a vector env can index."""
    has_parts = isinstance(actions[0], dict | tuple)
    if batch.is_single:
        return actions[0] if has_parts else np.asarray(actions[0])
    return actions if has_parts else np.array(actions)


# Episode state


def _step(
    policy: Policy,
    batch: Batch,
    legal: Legal | None,
    state: State | None,
    starts: Flags,
    deterministic: bool,
) -> tuple[list[Any], State | None]:
    """Each row's action and the next state. The policy's own episodes are left as they were."""
    episodes = episodes_of(policy)
    one_by_one = _acts_one_by_one(policy, batch)
    with episodes.set_aside():
        before = episodes.current((batch.rows,))
        if before and state is None:
            starts = np.ones(batch.rows, bool)
        elif before:
            before = _continued(before, state, starts)
        if overrides(policy, "reset"):
            _reset_own_memory(policy, starts, one_by_one)

        if one_by_one and legal is None:
            actions, after = _act_one_by_one(policy, episodes, batch, before, deterministic)
        else:
            actions, after = _act_at_once(policy, episodes, batch, legal, before, deterministic)
    return actions, tuple(after[name][None] for name in before) or None


def _continued(start: EpisodeState, state: Any, starts: Flags) -> EpisodeState:
    """The caller's `state` by name, with `start` in the rows where an episode starts."""
    shapes = [(1, *entry.shape) for entry in start.values()]
    is_sequence = isinstance(state, tuple | list)
    entries = [as_floats(entry, "state") for entry in state] if is_sequence else []
    found = [entry.shape for entry in entries]
    if found != shapes:
        raise NetspecError(
            f"expected the state that predict gave for {len(starts)} observations, a tuple of "
            f"arrays of shapes {shapes}; found {found if is_sequence else show(state)}. "
            "Pass state=None to start new episodes"
        )
    return {
        name: np.where(starts[:, None], first, entry[0])
        for (name, first), entry in zip(start.items(), entries, strict=True)
    }


def _reset_own_memory(policy: Policy, starts: Flags, one_by_one: bool) -> None:
    """Calls a subclass's `reset` as episodes start: it may remember more than `state` holds."""
    if one_by_one and len(starts) > 1:
        raise NetspecError(
            f"{type(policy).__name__} has its own reset and acts on one observation at a time, so "
            f"{len(starts)} environments would share its memory; use one, or override get_actions"
        )
    if not starts.any():
        return
    if one_by_one:
        policy.reset()
    else:
        policy.reset(starts)


# Acting


def _acts_one_by_one(policy: Policy, batch: Batch) -> bool:
    """Whether to call `act` for each row. `get_actions` would skip a subclass's own methods."""
    if overrides(policy, "act"):
        return True
    if overrides(policy, "get_actions"):
        return batch.is_single and overrides(policy, "get_action")
    return batch.rows == 1 or overrides(policy, "get_action") or overrides(policy, "env_action")


def _act_one_by_one(
    policy: Policy, episodes: Episodes, batch: Batch, state: EpisodeState, deterministic: bool
) -> tuple[list[Any], EpisodeState]:
    actions = []
    next_states = []
    for row in range(batch.rows):
        episodes.set_state({name: entry[row][None] for name, entry in state.items()})
        actions.append(call_acting(policy.act, row_of(batch.observations, row), deterministic))
        next_states.append(episodes.get_state())
    return actions, {name: np.concatenate([one[name] for one in next_states]) for name in state}


def _act_at_once(
    policy: Policy,
    episodes: Episodes,
    batch: Batch,
    legal: Legal | None,
    state: EpisodeState,
    deterministic: bool,
) -> tuple[list[Any], EpisodeState]:
    episodes.set_state(state)
    if legal is None:
        actions, _ = call_acting(policy.get_actions, batch.observations, deterministic)
        return _env_actions(policy, actions, batch.rows), episodes.get_state()

    # The network does not depend on the mask. So the policy takes its step with no draw, and then
    # the action is chosen anew, from the masked logits.
    _, info = policy.get_actions(batch.observations, deterministic=True)
    info = _masked_info(policy, info, legal)
    formulas = Formulas(policy.distribution)
    if deterministic:
        actions = formulas.mode(info)
    else:
        actions = formulas.sample(info, stream_of(policy).generator)
    next_state = episodes.get_state()
    if PREV_ACTION in next_state:
        next_state[PREV_ACTION] = formulas.as_rows(actions, 2).astype(np.float32)
    return _env_actions(policy, actions, batch.rows), next_state


def _env_actions(policy: Policy, actions: Any, rows: int) -> list[Any]:
    """`env_action` of each row. A subclass's own gets a batch only if `get_actions` is its too."""
    if overrides(policy, "env_action") and not overrides(policy, "get_actions"):
        return [policy.env_action(row_of(actions, row)) for row in range(rows)]
    converted = policy.env_action(actions)
    if slices_of(policy.action_space):
        return [row_of(converted, row) for row in range(rows)]
    return list(converted)


def _masked_info(policy: Policy, info: Info, legal: Legal) -> Info:
    """`info` with masked logits. Those are all that a choice's mode and samples depend on."""
    distribution = policy.distribution
    if type(distribution) not in (Categorical, MultiCategorical, Bernoulli, Joint):
        raise NetspecError(
            f"action_masks cannot be applied to a {type(distribution).__name__}; build the policy "
            "with action_mask=, so that the mask is a part of its observation"
        )
    masked = dict(info)
    start = 0
    for key in distribution.dist_info_keys:
        if key.endswith("logits"):
            place = slice(start, start + info[key].shape[-1])
            logits = _only_allowed(info[key], legal.allowed[:, place])
            masked[key] = np.where(legal.forced[:, place], np.float32(np.inf), logits)
            start = place.stop
    return masked


def _only_allowed(scores: Floats, allowed: Flags) -> Floats:
    """The scores with -inf for each choice that is not allowed, and for no other."""
    return np.where(allowed, np.maximum(scores, _LOWEST), np.float32(-np.inf))


def _greedy_actions(
    critic: DiscreteMLPQFunction, batch: Batch, legal: Legal | None, deterministic: bool
) -> list[Any]:
    if overrides(critic, "act"):
        rows = [row_of(batch.observations, row) for row in range(batch.rows)]
        return [call_acting(critic.act, row, deterministic) for row in rows]
    if legal is None:
        return list(critic.get_actions(batch.observations))
    values = mean_of_members(critic, critic.get_qvals(batch.observations))
    if np.isnan(values).any():
        raise NetspecError(
            "cannot act, because a value is NaN: the observation or a parameter is not finite"
        )
    return list(critic.action_space.unflatten_n(_only_allowed(values, legal.allowed)))
