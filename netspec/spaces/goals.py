"""The observation of a goal environment, as one vector."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from netspec import ops
from netspec.core.errors import NetspecError, show
from netspec.core.registry import register
from netspec.spaces.base import Space
from netspec.spaces.box import Box

GOAL_KEYS = ("observation", "desired_goal")


@register("goal_box")
class GoalBox(Box):
    """An observation and then its goal.

    It also takes the environment's dict, as stable-baselines3's first HER did.
    """

    def takes(self, parts: Mapping[str, Space]) -> bool:
        """Whether it takes the elements of a Dict of these parts."""
        has_keys = all(key in parts for key in GOAL_KEYS)
        return has_keys and sum(parts[key].flat_dim for key in GOAL_KEYS) == self.flat_dim

    def _checked(self, x: Any, batch: bool) -> NDArray[Any]:
        if batch and isinstance(x, list | tuple):
            return super()._checked([goal_vector(row) for row in x], batch)
        return super()._checked(goal_vector(x), batch)


def goal_vector(x: Any) -> Any:
    """The vector for a goal environment's dict; anything else as it is."""
    if not isinstance(x, Mapping):
        return x
    try:
        return ops.concat([x[key] for key in GOAL_KEYS])
    except (KeyError, ValueError):
        problem = f"expected vectors under the keys {GOAL_KEYS}, found {show(x)}"
        raise NetspecError(problem) from None
