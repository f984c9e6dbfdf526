"""A replay buffer's state, refitted for a clone with other arguments."""

from typing import Any

import numpy as np

from netspec.copies.stateful import State
from netspec.core.errors import SpecError
from netspec.spaces import Box, Space
from netspec.spaces.composite import array_parts
from netspec.spaces.flattened import Order, reordered


def no_refit(argument: str, reason: str) -> SpecError:
    """The refusal of an argument that the stored steps cannot follow."""
    return SpecError(f"{reason}; build a new buffer, and add the steps to that", (argument,))


def hold_the_same(a: Space, b: Space) -> bool:
    """Whether a stored element of one space is one of the other too, up to the order of its parts."""
    return _forms(a) == _forms(b)


def _forms(space: Space) -> dict[Any, Any]:
    """A Box's bounds are no part of its form, since a buffer does not go by them."""
    parts = array_parts(space).items()
    return {path: (x.shape, x.dtype == np.uint8) if isinstance(x, Box) else x for path, x in parts}


def with_capacity(state: State, capacity: int) -> State:
    """The demonstrations and the latest transitions that fit, oldest first."""
    size, oldest, demonstrations = state["places"]
    room = capacity - demonstrations
    if room <= 0:
        raise SpecError(f"leaves no room beside the {demonstrations} demonstrations", ("capacity",))
    others = np.concatenate([np.arange(oldest, size), np.arange(demonstrations, oldest)])
    kept = np.concatenate([np.arange(demonstrations), others[-room:]])
    refitted = {
        "columns": {name: column[kept] for name, column in state["columns"].items()},
        "places": [len(kept), len(kept), demonstrations],
    }
    if "priorities" in state:
        refitted["priorities"] = state["priorities"][kept]
    return state | refitted


def with_discount(state: State, discount: float) -> State:
    """For transitions of one step, whose rewards hold no discount."""
    columns = state["columns"]
    discounts = np.where(columns["discounts"] > 0, np.float32(discount), np.float32(0))
    return state | {"columns": columns | {"discounts": discounts}}


def with_orders(state: State, old: tuple[Order, Order], new: tuple[Order, Order]) -> State:
    """With each row in the `new` orders of a Dict's parts: the observation's, and the action's."""
    if old == new:
        return state
    old_observed, old_acted = old
    observed, acted = new

    def step_in_order(step: Any) -> list[Any]:
        observation, action, reward, following = step
        return [
            reordered(observation, old_observed, observed),
            reordered(action, old_acted, acted),
            reward,
            reordered(following, old_observed, observed),
        ]

    columns = dict(state["columns"])
    if columns:
        names = ("observations", "actions", "rewards", "next_observations")
        columns.update(zip(names, step_in_order([columns[name] for name in names]), strict=True))
    endings = state.get("endings", [])
    return state | {
        "columns": columns,
        "pending": [step_in_order(step) for step in state["pending"]],
        "lanes": [[step_in_order(step) for step in lane] for lane in state.get("lanes", [])],
        "endings": [x if x is None else reordered(x, old_observed, observed) for x in endings],
        "orders": new,
    }
