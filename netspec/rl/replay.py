"""Stores of transitions for off-policy learning."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, show
from netspec.core.kinds import Forwarded, Fraction, NonNegative, Positive, Seed, Size
from netspec.core.registry import register
from netspec.layers.statistics import statistics_of
from netspec.rl import refitting, reuse
from netspec.rl.paths import Path
from netspec.rl.schedules import ConstantSchedule, ScheduleLike
from netspec.rl.segments import Segment
from netspec.rl.transitions import Endings, Transition, of_path, of_segment, of_vector_step
from netspec.spaces import Box, Space
from netspec.spaces.composite import leaves_of, slices_of
from netspec.spaces.env_spec import EnvSpecLike
from netspec.spaces.flattened import Order, differ, marked, order_in, order_of
from netspec.support.arrays import as_floats
from netspec.support.forks import Lock
from netspec.support.seeded import Stream, reseed

_BETA = ConstantSchedule(0.4)


class _Orders(NamedTuple):
    """How the parts of a Dict lie in a flattened observation and action."""

    observed: Order = ()
    acted: Order = ()

    def completed_by(self, other: "_Orders") -> "_Orders":
        """These, with the other's where one is not known."""
        return _Orders(self.observed or other.observed, self.acted or other.acted)

    def by_column(self) -> dict[str, Order]:
        return {
            "observations": self.observed,
            "actions": self.acted,
            "next_observations": self.observed,
        }


class _Step(NamedTuple):
    """A checked step: copies of its values, as the columns will hold them, and how those are flattened."""

    observation: NDArray[Any]
    action: NDArray[Any]
    reward: NDArray[Any]
    following: NDArray[Any]
    orders: _Orders


@register
class ReplayBuffer(Serializable):
    """The latest `capacity` transitions, sampled uniformly. Demonstrations are never overwritten.

    A sampled transition spans up to `n_step` steps of one episode. Its target is
    `rewards + discounts * value(next_observations)`: `discounts` is 0 after a termination, but not after a truncation.

    Real numbers are rounded to float32. A step with a pixel, a choice or an integer that would change is refused.
    """

    _state_lock: Lock
    _row_arguments: tuple[str, ...] = (
        "env_spec",
        "n_step",
        "discount",
    )  # the arguments that the stored rows depend on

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
        self.env_spec, self.capacity, self._n_step, self._discount = (
            env_spec,
            capacity,
            n_step,
            discount,
        )
        self._size = self._next = self._demonstrations = 0
        self._state_lock = Lock()
        self._pending: list[
            list[Any]
        ] = []  # the running episode's last steps, each as a `_Step`'s four values
        self._pending_by_env: list[list[Any]] = []  # the same for each environment of a vector
        self._endings: Endings = []  # of the latest vector step, which a copy goes on from
        self._endings_by_envs = dict[int, Endings]()  # by `id`, for vector envs that take turns
        self._latest: reuse.Seen | None = (
            None  # what `add`'s last step led to, if its episode goes on
        )
        self._spaces_orders = _Orders(
            order_of(env_spec.observation_space), order_of(env_spec.action_space)
        )
        self._orders = _Orders()  # the same, once a step has shown that the rows lie so

    @functools.cached_property
    def _columns(self) -> dict[str, NDArray[Any]]:
        observed, acted = self.env_spec.observation_space, self.env_spec.action_space
        is_image = isinstance(observed, Box) and observed.dtype == np.uint8
        observation = (observed.flat_dim,), np.uint8 if is_image else np.float32
        action: Any = (
            ((acted.flat_dim,), np.float32)
            if slices_of(acted)
            else (acted.shape, np.float32 if isinstance(acted, Box) else np.int64)
        )
        forms = {
            "observations": observation,
            "actions": action,
            "rewards": ((), np.float32),
            "next_observations": observation,
            "discounts": ((), np.float32),
        }
        return {
            name: np.zeros((self.capacity, *shape), dtype) for name, (shape, dtype) in forms.items()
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
        """One step of one environment, with its observations as the environment gave them and the raw action.

        A step that does not start where the last one ended begins a new episode.
        """
        space = self.env_spec.observation_space
        step = self._checked(observation, action, reward, next_observation, flat=False)
        reuse.require_two_observations(space, observation, next_observation)
        if self._latest is not None:
            reuse.require_unchanged(
                space, self._latest, reuse.Seen(observation, step.observation), next_observation
            )
        self._push(self._pending, step, bool(terminated), bool(truncated))
        self._latest = (
            None if terminated or truncated else reuse.Seen(next_observation, step.following)
        )

    def add_step(self, envs: Any, observations: Any, actions: Any, result: Sequence[Any]) -> None:
        """One step of a vector environment: what it showed, the raw actions, and the five results of `envs.step`.

        Pass every step, in any autoreset mode. One that only resets is left out, and a last observation that the
        environment has replaced is read from its `info`. Each environment has its own n-step returns.
        """
        if not hasattr(envs, "num_envs"):
            raise NetspecError(
                f"add_step takes a vector environment first, found {show(envs)}; for one alone, use add"
            )
        before = self._endings_by_envs.get(id(envs), self._endings)
        steps, after = of_vector_step(self.env_spec, envs, observations, actions, result, before)
        self._endings_by_envs[id(envs)] = after  # they have moved on, even if the step is refused
        self._add_by_env(envs.num_envs, steps, flat=False)
        self._endings = after

    def add_segment(self, segment: Segment) -> None:
        """Every valid step of a `Collector`'s segment. An environment's n-step returns go on into the next one."""
        steps = of_segment(segment)
        self._add_by_env(len(segment["rewards"]), steps, flat=True)

    def _add_by_env(self, count: int, steps: list[Transition], flat: bool) -> None:
        rows = [self._checked(*step.values, flat=flat) for step in steps]
        with self._state_lock:
            if len(self._pending_by_env) != count:
                for pending in self._pending_by_env:
                    self._drain(pending)
                self._pending_by_env = [[] for _ in range(count)]
            for step, row in zip(steps, rows, strict=True):
                pending = self._pending_by_env[step.env]
                if step.first:
                    self._drain(pending)
                self._push(pending, row, step.terminated, step.truncated)

    def add_paths(self, paths: Sequence[Path], demonstrations: bool = False) -> None:
        """Every step of these paths. Demonstrations must come before all else."""
        steps = [step for path in paths for step in of_path(path)]
        rows = [self._checked(*step.values, flat=True) for step in steps]
        if demonstrations and (
            self._size > self._demonstrations or self._size + len(steps) >= self.capacity
        ):
            raise NetspecError(
                "demonstrations must be added first, and leave room for other transitions"
            )
        pending: list[list[Any]] = []
        for step, row in zip(steps, rows, strict=True):
            self._push(pending, row, step.terminated, step.truncated)
        if demonstrations:
            self._demonstrations = self._size

    def _checked(
        self, observation: Any, action: Any, reward: Any, following: Any, *, flat: bool
    ) -> _Step:
        observed, acted = self._spaces_orders
        if flat:
            observed = _checked_order(observation, observed)
        if isinstance(action, np.ndarray):  # a Dict's, which is flattened already
            acted = _checked_order(action, acted)
        return _Step(
            self._observation("observations", observation, flat),
            self._action(action),
            self._floats("rewards", reward),
            self._observation("next_observations", following, flat),
            _Orders(observed, acted),
        )

    def _observation(self, name: str, given: Any, flat: bool, space: Any = None) -> NDArray[Any]:
        space = space or self.env_spec.observation_space
        row = self._floats(name, given if flat else space.flatten(given))
        if self._columns[name].dtype != np.uint8:
            _require_exact_integers(name, space, given, flat)
        elif (x := np.asarray(given)).dtype != np.uint8 and (
            wrong := (x < 0) | (x > 255) | (x % 1 != 0)
        ).any():
            raise NetspecError(
                f"expected {name} that uint8 holds, integers from 0 to 255; found {x[wrong][0]}"
            )
        return row

    def _action(self, given: Any) -> NDArray[Any]:
        if slices_of(
            space := self.env_spec.action_space
        ):  # a Tuple or Dict is held flattened, as in a path
            is_flat = (
                isinstance(given, np.ndarray)
                and given.shape == (space.flat_dim,)
                and given.dtype.kind == "f"
            )
            return self._observation("actions", given, is_flat, space)
        row = self._floats("actions", given)
        if isinstance(space, Box):
            _require_exact_integers("actions", space, given, False)
            return row
        if not space.contains(given):
            raise NetspecError(f"expected actions in {space!r}, found {show(given)}")
        return np.array(given, np.int64)

    def _floats(self, name: str, given: Any) -> NDArray[Any]:
        array = as_floats(given, name).copy()
        if array.shape != (shape := self._columns[name].shape[1:]) or not np.isfinite(array).all():
            raise NetspecError(
                f"expected {name} that are finite and of shape {shape}, found {array} of shape {array.shape}"
            )
        return array

    def _push(
        self, pending: list[list[Any]], step: _Step, terminated: bool, truncated: bool
    ) -> None:
        with self._state_lock:
            observation, action, reward, following, orders = step
            if orders != self._orders:
                self._orders = self._orders.completed_by(orders)
            if pending and not _leads_to(pending[-1], observation):
                self._drain(
                    pending
                )  # that episode was given up, by a reset or a restart from a checkpoint
            pending.append([observation, action, reward, following])
            self._drain(
                pending, terminated, keep=0 if terminated or truncated else self._n_step - 1
            )

    def _drain(self, pending: list[list[Any]], terminated: bool = False, keep: int = 0) -> None:
        """Stores a transition from each pending step but the last `keep`, up to the end of the last."""
        while len(pending) > keep:
            reward = sum(self._discount**k * float(later[2]) for k, later in enumerate(pending))
            discount, following = (
                0.0 if terminated else self._discount ** len(pending),
                pending[-1][3],
            )
            self._store(*pending.pop(0)[:2], reward, following, discount)

    def _store(self, *row: Any) -> None:
        for column, value in zip(self._columns.values(), row, strict=True):
            column[self._next] = value
        self._size = max(self._size, self._next + 1)
        self._next = self._next + 1 if self._next + 1 < self.capacity else self._demonstrations

    def sample(self, batch_size: int, step: int | None = None) -> dict[str, NDArray[Any]]:
        """Flattened `observations`, `actions`, `rewards`, `next_observations` and `discounts`, with replacement.

        Also `indices`, importance `weights`, and `demonstrations`, which is 1 for those. `step` is for a
        schedule. Without it, each sample counts as one step after the last.
        """
        self._require_transitions()
        indices, weights = self._draw(batch_size, step)
        extras = {
            "indices": indices,
            "weights": weights.astype(np.float32),
            "demonstrations": (indices < self._demonstrations).astype(np.float32),
        }
        batch = {name: column[indices] for name, column in self._columns.items()}
        for name, order in self._orders.by_column().items():
            batch[name] = marked(batch[name], order)
        return batch | extras

    def statistics(self) -> dict[str, dict[str, NDArray[Any]]]:
        """The `mean` and `std` of the stored `observations` and `actions`."""
        self._require_transitions()
        orders = self._orders.by_column()
        statistics = {}
        for name in ("observations", "actions"):
            found = statistics_of(self._columns[name][: self._size])
            statistics[name] = {key: marked(found[key], orders[name]) for key in ("mean", "std")}
        return statistics

    def _holds_steps(self) -> bool:
        return bool(self._size or self._pending or any(self._pending_by_env))

    def _require_transitions(self) -> None:
        if not self._size:
            waiting = self._holds_steps()
            raise NetspecError(
                "the replay buffer is empty"
                + ("; its first steps wait for n_step" if waiting else "")
            )

    def _draw(self, count: int, step: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._random.generator.integers(self._size, size=count), np.ones(count)

    def _get_state(self) -> State:
        columns = (
            {name: column[: self._size] for name, column in self._columns.items()}
            if self._size
            else {}
        )
        places = [self._size, self._next, self._demonstrations]
        state = super()._get_state() | {
            "columns": columns,
            "places": places,
            "pending": list(self._pending),
        }
        if any(self._orders):
            state["orders"] = [[list(part) for part in order] for order in self._orders]
        if self._pending_by_env:
            state |= {"lanes": [list(x) for x in self._pending_by_env], "endings": self._endings}
        return state

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "columns" in state:
            size, following, demonstrations = state["places"]
            if size > self.capacity or (following < size and size != self.capacity):
                raise NetspecError(
                    f"a buffer that holds {size} transitions does not fit a capacity of {self.capacity}"
                )
            for name, column in state["columns"].items():
                self._columns[name][:size] = column
            self._size, self._demonstrations = size, demonstrations
            self._next = following if following < self.capacity else demonstrations
            self._pending = list(state["pending"])
            self._pending_by_env = [list(x) for x in state.get("lanes", [])]
            self._endings = list(state.get("endings", []))
            self._endings_by_envs.clear()
            self._latest = None
            self._orders = _orders_in(state) if self._holds_steps() else _Orders()

    def _binding_arguments(self, spec: dict[str, Any]) -> dict[str, Any]:
        return {name: spec[name] for name in self._row_arguments if name in spec}

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if not source._holds_steps():
            return {key: state[key] for key in state.keys() & {"random"}}
        if self._n_step != source._n_step:
            raise refitting.no_refit(
                "n_step", f"the stored transitions span up to {source._n_step} steps"
            )
        if self._discount != source._discount:
            if self._n_step > 1 or not source._discount:
                raise refitting.no_refit(
                    "discount", f"the stored returns are discounted by {source._discount}"
                )
            state = refitting.with_discount(state, self._discount)
        if self.env_spec != source.env_spec:
            for name in ("observation_space", "action_space"):
                theirs = getattr(source.env_spec, name)
                if not refitting.hold_the_same(getattr(self.env_spec, name), theirs):
                    raise refitting.no_refit("env_spec", f"the stored steps are of {theirs!r}")
            state = refitting.with_orders(state, source._spaces_orders, self._spaces_orders)
        if self.capacity != source.capacity:
            state = refitting.with_capacity(state, self.capacity)
        return state


def _checked_order(flattened: Any, own: Order) -> Order:
    """The order that an array carries. A sample may become a tensor, which could suit only one of two."""
    given = order_in(flattened)
    if differ(given, own):
        raise NetspecError(
            f"these steps have a Dict's parts in the order {list(dict(given))}, but the buffer has "
            f"{list(dict(own))}; build it from the env_spec of the policy that took them. For a model "
            "of another order, fill it and then use buffer.clone(env_spec=model.env_spec)"
        )
    return given


def _leads_to(step: list[Any], observation: NDArray[Any]) -> bool:
    """A pending step from a file of format 1 lacks its next observation."""
    return len(step) < 4 or np.array_equal(step[3], observation)


def _orders_in(state: State) -> _Orders:
    """A state that names none holds rows whose order nobody knows, or that have none."""
    stored = state.get("orders") or ((), ())
    observed, acted = (tuple((name, size) for name, size in order) for order in stored)
    return _Orders(observed, acted)


def _require_exact_integers(name: str, space: Space, given: Any, flat: bool) -> None:
    """Refuses a value that float32 would turn into another integer, in the parts of `space` that hold integers."""
    for part, value in leaves_of(space, np.asarray(given) if flat else given, flat):
        if (
            isinstance(part, Box)
            and part.dtype.kind in "iu"
            and not np.can_cast((x := np.asarray(value)).dtype, "f4")
        ):
            for number in x[np.abs(x.astype(np.float32)) >= 2**24].tolist():
                if number != float(
                    np.float32(number)
                ):  # Python compares an int with a float exactly
                    raise NetspecError(
                        f"{name} are stored as float32, which cannot hold the integer {number}"
                    )


@register
class PrioritizedReplayBuffer(ReplayBuffer):
    """Samples in proportion to (|error| + epsilon) ** alpha (Schaul et al., 2016). New ones get the highest yet.

    `weights` are (n · probability) ** -beta, divided by the batch's largest. `beta` is a number or a schedule.
    """

    _row_arguments = (*ReplayBuffer._row_arguments, "alpha")

    def __init__(
        self,
        env_spec: EnvSpecLike,
        capacity: Size = 1_000_000,
        *,
        alpha: NonNegative = 0.6,
        beta: ScheduleLike = _BETA,
        epsilon: Positive = 1e-6,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, capacity, **options)
        self._alpha, self._beta, self._epsilon, self._highest = alpha, beta, epsilon, 1.0
        self._step = 0.0  # of the next sample, unless it is given one
        self._depth = (capacity - 1).bit_length()

    @functools.cached_property
    def _tree(self) -> NDArray[np.float64]:
        """Node i is the sum of nodes 2i and 2i + 1; the second half holds the priorities."""
        return np.zeros(2 << self._depth)

    def update_priorities(self, indices: Any, errors: Any) -> None:
        """Gives the transitions at a sample's `indices` the priorities of their new errors."""
        indices, errors = np.asarray(indices), np.asarray(errors, np.float64)
        if (
            indices.dtype.kind not in "iu"
            or indices.shape != errors.shape
            or not np.isfinite(errors).all()
            or ((indices < 0) | (indices >= self._size)).any()
        ):
            raise NetspecError("expected a sample's indices, and one finite error for each")
        priorities = (np.abs(errors) + self._epsilon) ** self._alpha
        with self._state_lock:
            self._highest = float(priorities.max(initial=self._highest))
            self._set(indices.astype(np.int64), priorities)

    def _set(self, indices: Any, priorities: Any) -> None:
        nodes, tree = indices + (1 << self._depth), self._tree
        tree[nodes] = priorities
        for _ in range(self._depth):
            nodes = nodes // 2
            tree[nodes] = tree[2 * nodes] + tree[2 * nodes + 1]

    def _store(self, *row: Any) -> None:
        self._set(self._next, self._highest)
        super()._store(*row)

    def _draw(self, count: int, step: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        now = self._step if step is None else float(step)
        beta = self._beta(now)
        self._step = now + 1
        tree, nodes = self._tree, np.ones(count, np.int64)
        mass = self._random.generator.random(count) * tree[1]
        for _ in range(self._depth):
            right = (mass >= tree[2 * nodes]) & (
                tree[2 * nodes + 1] > 0
            )  # rounding must not lead to an empty place
            mass, nodes = mass - right * tree[2 * nodes], 2 * nodes + right
        return nodes - (1 << self._depth), (tree[nodes] / tree[nodes].min()) ** -beta

    def _get_state(self) -> State:
        return super()._get_state() | {
            "priorities": self._tree[1 << self._depth :][: self._size],
            "highest": self._highest,
            "step": self._step,
        }

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if "priorities" in state:
            priorities, self._highest = state["priorities"].copy(), state["highest"]
            self._step = state.get("step", 0.0)
            vars(self).pop("_tree", None)
            self._set(np.arange(self._size), priorities)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        if "priorities" not in state or (self._alpha, self._epsilon) == (
            source._alpha,
            source._epsilon,
        ):
            return state
        priorities = np.append(state["priorities"], state["highest"])
        if source._alpha:  # else all are equal, and tell nothing of the errors
            errors = np.maximum(priorities ** (1 / source._alpha) - source._epsilon, 0)
            priorities = (errors + self._epsilon) ** self._alpha
        return state | {"priorities": priorities[:-1], "highest": float(priorities[-1])}
