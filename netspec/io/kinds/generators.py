"""The random generators of NumPy and of Python."""

import random
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.io.kinds.base import WithState, cannot_make

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _bit_generator_for(state: dict[str, Any]) -> Any:
    """A new one of the class that a stored state names."""
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise cannot_make(state["bit_generator"])
    return getattr(np.random, state["bit_generator"])()


def _checked(state: dict[str, Any]) -> dict[str, Any]:
    """Refuses a position outside a generator's buffer. NumPy would take it, and read there."""
    mt19937_position = state["state"].get("pos", 0)
    philox_position = state.get("buffer_pos", 0)
    if not (0 <= mt19937_position <= 624 and 0 <= philox_position <= 4):
        raise NetspecError("a generator's state is damaged")
    return state


class Generator(WithState):
    name = "generator"
    can_be_made = True

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.Generator)

    def get_state(self, value: Any) -> Any:
        return value.bit_generator.state

    def set_state(self, value: Any, state: Any) -> None:
        value.bit_generator.state = _checked(state)

    def make(self, state: Any) -> Any:
        return np.random.Generator(_bit_generator_for(state))

    def accepts_state(self, value: Any, state: Any) -> bool:
        if not self.takes(value):
            return False
        return self.get_state(value)["bit_generator"] == state["bit_generator"]


class RandomState(WithState):
    name = "random_state"
    can_be_made = True

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.RandomState)

    def get_state(self, value: Any) -> Any:
        return value.get_state(legacy=False)

    def set_state(self, value: Any, state: Any) -> None:
        value.set_state(_checked(state))

    def make(self, state: Any) -> Any:
        return np.random.RandomState(_bit_generator_for(state))


class Random(WithState):
    name = "random"
    can_be_made = True

    def takes(self, value: Any) -> bool:
        return type(value) is random.Random

    def get_state(self, value: Any) -> Any:
        return value.getstate()

    def set_state(self, value: Any, state: Any) -> None:
        value.setstate(state)

    def make(self, state: Any) -> Any:
        return random.Random()


KINDS = (Generator(), RandomState(), Random())
