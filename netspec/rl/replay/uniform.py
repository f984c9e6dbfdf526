"""The replay buffer: a ring of n-step transitions, sampled uniformly.

A checked step first waits in its episode's list of pending steps. Once `n_step` of them are there,
or the episode ends, the oldest becomes a row: its observation and action, the discounted sum of
the pending rewards, and the observation that the newest led to.

Demonstrations lie in the first rows. The other rows form a ring, in which a new transition
overwrites the oldest.
"""

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, show
from netspec.core.kinds import Fraction, Seed, Size
from netspec.core.registry import register
from netspec.layers.statistics import statistics_of
from netspec.rl.envs import VectorEnv
from netspec.rl.paths import Path
from netspec.rl.replay import refitting, reuse, sources
from netspec.rl.replay.sources import Endings, RawStep
from netspec.rl.replay.steps import Orders, Step, StepChecker
from netspec.rl.segments import Segment
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import marked
from netspec.support.forks import Lock
from netspec.support.seeded import Stream, reseed

Sample = dict[str, NDArray[Any]]
"""A batch of transitions, each entry `[batch_size, ...]`. `ReplayBuffer.sample` lists the keys."""


@register
class ReplayBuffer(Serializable):
    """Stores the latest transitions, and samples them uniformly.

    The TD target of a sampled batch is `rewards + discounts *
    value(next_observations)`. `discounts` is 0 after a termination, but not after a truncation.

    Real numbers are stored as float32. A pixel, a discrete value or an integer that cannot be
    stored exactly raises an error.

    Args:
        env_spec: A Gymnasium id, an environment or an `EnvSpec`.
        capacity: How many transitions to keep. Demonstrations are never overwritten.
        n_step: A sampled transition covers up to this many steps of one episode, for n-step
            returns.
        discount: The discount factor for `rewards` and `discounts`.
        seed: Makes sampling reproducible.
    """

    _state_lock: Lock
    # The arguments that the stored rows depend on.
    _row_arguments: tuple[str, ...] = ("env_spec", "n_step", "discount")

    reseed = reseed

    def __init__(
        self,
        env_spec: EnvSpecLike,
        capacity: Size = 1_000_000,
        *,
        n_step: Size = 1,
        discount: Fraction = 0.99,
        seed: Seed | None = None,
    ) -> None:
        self._random = Stream(seed)
        self.env_spec = env_spec
        self.capacity = capacity
        self._n_step = n_step
        self._discount = discount
        self._step_checker = StepChecker(env_spec)
        self._state_lock = Lock()

        self._size = 0
        self._next = 0  # the row that is written next
        self._demonstrations = 0  # how many of the first rows are demonstrations
        self._row_orders = Orders()  # of the rows, once a step has shown them

        # For `add`: the steps that wait, and the observation that the running episode has reached.
        self._pending: list[Step] = []
        self._latest_seen: reuse.Seen | None = None

        # For vector environments. Several may take turns, so their endings are kept by `id`; a
        # copy of the buffer cannot know those ids, and goes on from the latest endings.
        self._pending_by_env: list[list[Step]] = []
        self._endings_by_envs: dict[int, Endings] = {}
        self._endings: Endings = []

    @functools.cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        """Allocated at first use, so that checking a spec takes no memory."""
        return {
            name: np.zeros((self.capacity, *column.shape), column.dtype)
            for name, column in self._step_checker.columns.items()
        }

    def __len__(self) -> int:
        return self._size

    def add(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
    ) -> None:
        """Adds one transition of a single environment.

        Pass the observations as the environment returned them, and the action as `get_action` did.
        If `observation` is not the previous step's `next_observation`, a new episode begins.
        """
        space = self.env_spec.observation_space
        step = self._step_checker.checked(observation, action, reward, next_observation, flat=False)
        reuse.require_two_observations(space, observation, next_observation)
        if self._latest_seen is not None:
            start = reuse.Seen(observation, step.observation)
            reuse.require_unchanged(space, self._latest_seen, start, next_observation)
        self._push(self._pending, step, bool(terminated), bool(truncated))
        if terminated or truncated:
            self._latest_seen = None
        else:
            self._latest_seen = reuse.Seen(next_observation, step.next_observation)

    def add_step(
        self, envs: VectorEnv, observations: Any, actions: Any, result: Sequence[Any]
    ) -> None:
        """Adds one step of a vector environment, in any autoreset mode. Call it after every step.

        A step that only resets an environment is skipped. If autoreset has replaced an episode's
        final observation, it is read from `info`. Each environment has separate n-step returns.

        Args:
            envs: The vector environment.
            observations: The observations before the step.
            actions: The actions, as `get_actions` returned them.
            result: The tuple of five that `envs.step` returned.
        """
        if not hasattr(envs, "num_envs"):
            raise NetspecError(
                f"add_step takes a vector environment first, found {show(envs)}; "
                "for one alone, use add"
            )
        earlier_endings = self._endings_by_envs.get(id(envs), self._endings)
        raw_steps, endings = sources.steps_of_vector_env(
            self.env_spec, envs, observations, actions, result, earlier_endings
        )
        self._endings_by_envs[id(envs)] = endings  # they have moved on, even if the step is refused
        self._add_by_env(envs.num_envs, raw_steps, flat=False)
        self._endings = endings

    def add_segment(self, segment: Segment) -> None:
        """Adds every valid step of a `Collector`'s segment.

        An environment's n-step returns go on into the next segment.
        """
        raw_steps = sources.steps_of_segment(segment)
        self._add_by_env(len(segment["rewards"]), raw_steps, flat=True)

    def add_paths(self, paths: Sequence[Path], demonstrations: bool = False) -> None:
        """Adds every step of a list of paths.

        With `demonstrations=True`, the steps are never overwritten. Add those before any other.
        """
        raw_steps = [step for path in paths for step in sources.steps_of_path(path)]
        steps = self._check_all(raw_steps, flat=True)
        holds_others = self._size > self._demonstrations
        if demonstrations and (holds_others or self._size + len(steps) >= self.capacity):
            raise NetspecError(
                "demonstrations must be added first, and leave room for other transitions"
            )
        pending: list[Step] = []
        for raw, step in zip(raw_steps, steps, strict=True):
            self._push(pending, step, raw.terminated, raw.truncated)
        if demonstrations:
            self._demonstrations = self._size

    def _check_all(self, raw_steps: list[RawStep], flat: bool) -> list[Step]:
        """All steps are checked before any is stored, so that a refusal changes nothing."""
        check = self._step_checker.checked
        return [
            check(raw.observation, raw.action, raw.reward, raw.next_observation, flat=flat)
            for raw in raw_steps
        ]

    def _add_by_env(self, num_envs: int, raw_steps: list[RawStep], flat: bool) -> None:
        """Adds the steps of a vector environment, each to its own environment's episode."""
        steps = self._check_all(raw_steps, flat)
        with self._state_lock:
            if len(self._pending_by_env) != num_envs:  # these are other environments than before
                for pending in self._pending_by_env:
                    self._drain(pending)
                self._pending_by_env = [[] for _ in range(num_envs)]
            for raw, step in zip(raw_steps, steps, strict=True):
                pending = self._pending_by_env[raw.env]
                if raw.starts_episode:
                    self._drain(pending)
                self._push(pending, step, raw.terminated, raw.truncated)

    def _push(self, pending: list[Step], step: Step, terminated: bool, truncated: bool) -> None:
        """Appends `step` to an episode's `pending` steps, and stores those that need not wait."""
        with self._state_lock:
            if step.orders != self._row_orders:
                self._row_orders = self._row_orders.completed_by(step.orders)
            if pending and not pending[-1].leads_to(step):
                # That episode was given up, by a reset or by a restart from a checkpoint.
                self._drain(pending)
            pending.append(step)
            still_waiting = 0 if terminated or truncated else self._n_step - 1
            self._drain(pending, terminated, keep=still_waiting)

    def _drain(self, pending: list[Step], terminated: bool = False, keep: int = 0) -> None:
        """Stores each pending step but the newest `keep`, as a transition up to the newest."""
        while len(pending) > keep:
            reward = sum(self._discount**k * float(step.reward) for k, step in enumerate(pending))
            discount = 0.0 if terminated else self._discount ** len(pending)
            next_observation = pending[-1].next_observation
            oldest = pending.pop(0)
            self._store(oldest.observation, oldest.action, reward, next_observation, discount)

    def _store(self, *row: Any) -> None:
        """Writes a value into each column, and moves on in the ring."""
        for column, value in zip(self._columns.values(), row, strict=True):
            column[self._next] = value
        self._size = max(self._size, self._next + 1)
        self._next = self._next + 1 if self._next + 1 < self.capacity else self._demonstrations

    def sample(self, batch_size: int, step: int | None = None) -> Sample:
        """Samples a batch of transitions, with replacement.

        Args:
            batch_size: How many transitions to sample.
            step: The training step, for a schedule such as the `beta` of prioritized replay. By
                default, each call counts as one step.

        Returns:
            A dict of `[batch_size, ...]` arrays: flattened `observations` and `next_observations`,
            `actions`, `rewards` and `discounts`. It also has `indices` for `update_priorities`,
            importance `weights`, and `demonstrations`, which is 1 for a demonstration's steps.
        """
        self._require_transitions()
        indices, weights = self._draw(batch_size, step)
        batch = {name: column[indices] for name, column in self._columns.items()}
        for name, order in self._row_orders.by_column().items():
            batch[name] = marked(batch[name], order)
        batch["indices"] = indices
        batch["weights"] = weights.astype(np.float32)
        batch["demonstrations"] = (indices < self._demonstrations).astype(np.float32)
        return batch

    def _draw(self, count: int, step: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """The indices of `count` random rows, and their importance weights."""
        return self._random.generator.integers(self._size, size=count), np.ones(count)

    def statistics(self) -> dict[str, dict[str, NDArray[Any]]]:
        """Computes the mean and std of the stored observations and actions.

        The result is `{"observations": {"mean": ..., "std": ...}, "actions": {...}}`. Each array
        has the shape of one entry of a sampled batch.
        """
        self._require_transitions()
        orders = self._row_orders.by_column()
        statistics = {}
        for name in ("observations", "actions"):
            moments = statistics_of(self._columns[name][: self._size])
            statistics[name] = {key: marked(moments[key], orders[name]) for key in ("mean", "std")}
        return statistics

    def _holds_steps(self) -> bool:
        return bool(self._size or self._pending or any(self._pending_by_env))

    def _require_transitions(self) -> None:
        if not self._size:
            hint = "; its first steps wait for n_step" if self._holds_steps() else ""
            raise NetspecError(f"the replay buffer is empty{hint}")

    def _get_state(self) -> State:
        state = super()._get_state()
        state["columns"] = {}
        if self._size:
            state["columns"] = {name: rows[: self._size] for name, rows in self._columns.items()}
        state["places"] = [self._size, self._next, self._demonstrations]
        state["pending"] = [step.as_state() for step in self._pending]
        if any(self._row_orders):
            state["orders"] = [[list(part) for part in order] for order in self._row_orders]
        if self._pending_by_env:
            state["lanes"] = [[step.as_state() for step in lane] for lane in self._pending_by_env]
            state["endings"] = self._endings
        return state

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "columns" not in state:
            return
        size, next_row, demonstrations = state["places"]
        has_wrapped_around = next_row < size
        if size > self.capacity or (has_wrapped_around and size != self.capacity):
            raise NetspecError(
                f"a buffer that holds {size} transitions does not fit a capacity of {self.capacity}"
            )
        for name, rows in state["columns"].items():
            self._columns[name][:size] = rows
        self._size = size
        self._next = next_row if next_row < self.capacity else demonstrations
        self._demonstrations = demonstrations
        self._pending = [Step(*step) for step in state["pending"]]
        self._latest_seen = None
        self._pending_by_env = [[Step(*step) for step in lane] for lane in state.get("lanes", [])]
        self._endings_by_envs.clear()
        self._endings = list(state.get("endings", []))
        self._row_orders = _stored_orders(state) if self._holds_steps() else Orders()

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {name: spec[name] for name in self._row_arguments if name in spec}

    def _state_for_clone(self, source: "ReplayBuffer", overridden: Collection[str]) -> State:
        """The steps of `source`, refitted to each argument that differs. Some cannot differ."""
        state = super()._state_for_clone(source, overridden)
        if not source._holds_steps():
            return {"random": state["random"]} if "random" in state else {}
        if self._n_step != source._n_step:
            reason = f"the stored transitions span up to {source._n_step} steps"
            raise refitting.refusal("n_step", reason)
        if self._discount != source._discount:
            # With a discount of 0, the rows no longer show which steps terminated.
            if self._n_step > 1 or not source._discount:
                reason = f"the stored returns are discounted by {source._discount}"
                raise refitting.refusal("discount", reason)
            state = refitting.with_discount(state, self._discount)
        if self.env_spec != source.env_spec:
            refitting.require_same_elements(source.env_spec, self.env_spec)
            state = refitting.with_orders(
                state, source._step_checker.orders, self._step_checker.orders
            )
        if self.capacity != source.capacity:
            state = refitting.with_capacity(state, self.capacity)
        return state


def _stored_orders(state: State) -> Orders:
    """A state without orders holds rows that have none, or whose order nobody knows."""
    observation, action = state.get("orders") or ((), ())
    return Orders(tuple(map(tuple, observation)), tuple(map(tuple, action)))
