"""Adapts a replay buffer's state to a clone with other arguments.

Each `with_*` function takes what `ReplayBuffer._get_state` gives, and returns a changed copy. The
keys that matter here:

    columns     each column's rows by name; empty while all steps are still pending
    places      the number of rows, the row that is written next, and the number of demonstrations
    pending     the steps that wait for `n_step`, each as `Step.as_state` gives it
    lanes       such a list for each environment of a vector environment
    endings     that vector environment's `Endings`
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.stateful import State
from netspec.core.errors import SpecError
from netspec.rl.replay.steps import Orders
from netspec.spaces import Box, Space
from netspec.spaces.composite import array_parts
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.flattened import differ, order_of, reordered


def refusal(argument: str, reason: str) -> SpecError:
    """The error for an argument that the stored steps cannot be adapted to."""
    return SpecError(f"{reason}; build a new buffer, and add the steps to that", (argument,))


def require_same_elements(old: EnvSpec, new: EnvSpec) -> None:
    """Refuses spaces that differ in more than the bounds of a Box, or an order of keys or axes."""
    for old_space, new_space in (
        (old.observation_space, new.observation_space),
        (old.action_space, new.action_space),
    ):
        is_reordered = differ(order_of(old_space), order_of(new_space))
        if _stored_form(new_space, is_reordered) != _stored_form(old_space, is_reordered):
            raise refusal("env_spec", f"the stored steps are of {old_space!r}")


def _stored_form(space: Space, is_reordered: bool) -> dict[tuple[Any, ...], object]:
    """What decides how a buffer stores each part of `space`, by the keys that lead to the part.

    If the steps are to be reordered, the shapes of their images are known to fit.
    """
    return {
        keys: (part.shape, part.dtype == np.uint8) if isinstance(part, Box) else part
        for keys, part in array_parts(space).items()
        if not (is_reordered and order_of(part))
    }


def with_capacity(state: State, capacity: int) -> State:
    """Keeps the demonstrations and the latest transitions that fit, oldest first."""
    size, next_row, demonstrations = state["places"]
    room = capacity - demonstrations
    if room <= 0:
        raise SpecError(f"leaves no room beside the {demonstrations} demonstrations", ("capacity",))
    # In a full ring, the oldest transition is in the row that is written next.
    oldest_first = np.concatenate([np.arange(next_row, size), np.arange(demonstrations, next_row)])
    kept = np.concatenate([np.arange(demonstrations), oldest_first[-room:]])
    refitted = {
        "columns": {name: column[kept] for name, column in state["columns"].items()},
        "places": [len(kept), len(kept), demonstrations],
    }
    if "priorities" in state:
        refitted["priorities"] = state["priorities"][kept]
    return state | refitted


def with_discount(state: State, discount: float) -> State:
    """Rewrites the `discounts` of one-step transitions, whose rewards hold no discount."""
    columns = state["columns"]
    discounts = np.where(columns["discounts"] > 0, np.float32(discount), np.float32(0))
    return state | {"columns": columns | {"discounts": discounts}}


def with_orders(state: State, old: Orders, new: Orders) -> State:
    """Moves the parts of each flattened observation and action from the `old` orders to the new."""
    if old == new:
        return state

    def observation_in_order(flat: NDArray[Any]) -> NDArray[Any]:
        return reordered(flat, old.observation, new.observation)

    def step_in_order(step: list[NDArray[Any]]) -> list[NDArray[Any]]:
        observation, action, reward, next_observation = step
        return [
            observation_in_order(observation),
            reordered(action, old.action, new.action),
            reward,
            observation_in_order(next_observation),
        ]

    columns = dict(state["columns"])
    if columns:
        for name, order in new.by_column().items():
            columns[name] = reordered(columns[name], old.by_column()[name], order)
    endings = state.get("endings", [])
    return state | {
        "columns": columns,
        "pending": [step_in_order(step) for step in state["pending"]],
        "lanes": [[step_in_order(step) for step in lane] for lane in state.get("lanes", [])],
        "endings": [None if last is None else observation_in_order(last) for last in endings],
        "orders": new,
    }
