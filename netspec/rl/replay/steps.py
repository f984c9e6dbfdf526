"""One step as a replay buffer holds it, and the checks that it must pass first.

A buffer keeps each value in a column of one dtype. `StepChecker` chooses those dtypes, and refuses
a value that storing would turn into another, such as 300 as a pixel.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError, show
from netspec.spaces import Box, Space
from netspec.spaces.composite import leaves_of, slices_of
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.flattened import Order, describe, differ, order_in, order_of
from netspec.support.arrays import Floats, as_floats

_FLOAT32_HOLDS_ALL_INTEGERS_BELOW = 2**24


class Orders(NamedTuple):
    """The order of a Dict's parts in a flattened observation and action. Empty if not known."""

    observation: Order = ()
    action: Order = ()

    def completed_by(self, other: "Orders") -> "Orders":
        """These orders, with the other's in place of any that is not known."""
        return Orders(self.observation or other.observation, self.action or other.action)

    def by_column(self) -> dict[str, Order]:
        return {
            "observations": self.observation,
            "actions": self.action,
            "next_observations": self.observation,
        }


class Step(NamedTuple):
    """Checked copies of one step's values, with the observations flattened.

    A buffer's state stores a step as a list of its first four fields. In a file of format 1 that
    list lacks `next_observation`.
    """

    observation: Floats
    action: NDArray[Any]
    reward: Floats
    next_observation: Floats | None = None
    orders: Orders = Orders()

    def as_state(self) -> list[NDArray[Any]]:
        values = (self.observation, self.action, self.reward, self.next_observation)
        return [value for value in values if value is not None]

    def leads_to(self, following: "Step") -> bool:
        """Whether `following` starts from the observation at which this step ended."""
        if self.next_observation is None:
            return True
        return np.array_equal(self.next_observation, following.observation)


class Column(NamedTuple):
    """The shape and dtype of one row of a buffer's column."""

    shape: tuple[int, ...]
    dtype: type[np.generic]


class StepChecker:
    """Turns the values of a step in the spaces of `env_spec` into a `Step`, or refuses them.

    Attributes:
        columns: The buffer's columns by name, in the order of a row's values.
        orders: The spaces' own orders of their parts.
    """

    def __init__(self, env_spec: EnvSpec) -> None:
        self._observation_space = env_spec.observation_space
        self._action_space = env_spec.action_space
        self.orders = Orders(order_of(self._observation_space), order_of(self._action_space))
        observation = _observation_column(self._observation_space)
        number = Column((), np.float32)
        self.columns = {
            "observations": observation,
            "actions": _action_column(self._action_space),
            "rewards": number,
            "next_observations": observation,
            "discounts": number,
        }

    def checked(
        self, observation: Any, action: Any, reward: Any, next_observation: Any, *, flat: bool
    ) -> Step:
        """`flat` says that the two observations are flattened already, as in a path."""
        observation_order, action_order = self.orders
        if flat:
            observation_order = _carried_order(observation, observation_order)
        if isinstance(action, np.ndarray):  # which, for a Dict, means that it is flattened
            action_order = _carried_order(action, action_order)
        space = self._observation_space
        return Step(
            self._flat_row("observations", space, observation, flat),
            self._action_row(action),
            self._finite_copy("rewards", reward),
            self._flat_row("next_observations", space, next_observation, flat),
            Orders(observation_order, action_order),
        )

    def _flat_row(self, column: str, space: Space, element: Any, flat: bool) -> Floats:
        """A flattened copy of an element of `space`, if `column` can hold it exactly."""
        row = self._finite_copy(column, element if flat else space.flatten(element))
        if self.columns[column].dtype is np.uint8:
            _require_pixels(column, np.asarray(element))
        else:
            _require_exact_integers(column, space, element, flat)
        return row

    def _action_row(self, action: Any) -> NDArray[Any]:
        space = self._action_space
        if slices_of(space):  # a Tuple or Dict, which may come flattened, as in a path
            is_flat = (
                isinstance(action, np.ndarray)
                and action.shape == (space.flat_dim,)
                and action.dtype.kind == "f"
            )
            return self._flat_row("actions", space, action, is_flat)
        row = self._finite_copy("actions", action)
        if isinstance(space, Box):
            _require_exact_integers("actions", space, action, flat=False)
            return row
        if not space.contains(action):
            raise NetspecError(f"expected actions in {space!r}, found {show(action)}")
        return np.array(action, np.int64)

    def _finite_copy(self, column: str, value: Any) -> Floats:
        """`value` as a new float32 array, if it is finite and has the shape of `column`'s rows."""
        array = as_floats(value, column).copy()
        shape = self.columns[column].shape
        if array.shape != shape or not np.isfinite(array).all():
            raise NetspecError(
                f"expected {column} that are finite and of shape {shape}, "
                f"found {array} of shape {array.shape}"
            )
        return array


def _observation_column(space: Space) -> Column:
    is_image = isinstance(space, Box) and space.dtype == np.uint8
    return Column((space.flat_dim,), np.uint8 if is_image else np.float32)


def _action_column(space: Any) -> Column:
    """A Tuple or Dict is held flattened, a Box in its own shape, and choices as integers."""
    if slices_of(space):
        return Column((space.flat_dim,), np.float32)
    return Column(space.shape, np.float32 if isinstance(space, Box) else np.int64)


def _carried_order(flattened: Any, buffer_order: Order) -> Order:
    """The order that a flattened array carries. One that differs from the buffer's is refused.

    It is not reordered, since a sample may become a tensor, which carries no order: the model that
    took these steps would then read the columns wrongly.
    """
    order = order_in(flattened)
    if differ(order, buffer_order):
        raise NetspecError(
            f"these steps have {describe(order)}, but the buffer has {describe(buffer_order)}; "
            "build it from the env_spec of the policy that took them. "
            "For a model of another order, fill it and then use "
            "buffer.clone(env_spec=model.env_spec)"
        )
    return order


def _require_pixels(column: str, values: NDArray[Any]) -> None:
    if values.dtype == np.uint8:
        return
    wrong = (values < 0) | (values > 255) | (values % 1 != 0)
    if wrong.any():
        raise NetspecError(
            f"expected {column} that uint8 holds, integers from 0 to 255; found {values[wrong][0]}"
        )


def _require_exact_integers(column: str, space: Space, element: Any, flat: bool) -> None:
    """Refuses an entry of an integer Box in `space` that float32 would round to another integer."""
    for part, value in leaves_of(space, np.asarray(element) if flat else element, flat):
        if not (isinstance(part, Box) and part.dtype.kind in "iu"):
            continue
        numbers = np.asarray(value)
        if np.can_cast(numbers.dtype, np.float32):
            continue
        is_large = np.abs(numbers.astype(np.float32)) >= _FLOAT32_HOLDS_ALL_INTEGERS_BELOW
        for number in numbers[is_large].tolist():
            if number != float(np.float32(number)):  # Python compares an int with a float exactly
                raise NetspecError(
                    f"{column} are stored as float32, which cannot hold the integer {number}"
                )
