"""The random generators of NumPy and of Python."""

import random
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.io.kinds.base import Accessed, Node, cannot_make

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def bit_generator_for(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise cannot_make(state["bit_generator"])
    return getattr(np.random, state["bit_generator"])()


def _checked(state: dict[str, Any]) -> dict[str, Any]:
    """NumPy would take any position in a generator's buffer, and then read outside it."""
    positions = [(state["state"].get("pos", 0), 624), (state.get("buffer_pos", 0), 4)]
    if not all(0 <= position <= size for position, size in positions):
        raise NetspecError("a generator's state is damaged")
    return state


class Generator(Accessed):
    name = "generator"

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.Generator)

    def get_state(self, value: Any) -> Any:
        return value.bit_generator.state

    def set_state(self, value: Any, state: Any) -> None:
        value.bit_generator.state = _checked(state)

    def make(self, node: Node, state: Any) -> Any:
        return np.random.Generator(bit_generator_for(state))

    def can_take(self, value: Any, state: Any) -> bool:
        return (
            self.takes(value) and self.get_state(value)["bit_generator"] == state["bit_generator"]
        )


class RandomState(Accessed):
    name = "random_state"

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.RandomState)

    def get_state(self, value: Any) -> Any:
        return value.get_state(legacy=False)

    def set_state(self, value: Any, state: Any) -> None:
        value.set_state(_checked(state))

    def make(self, node: Node, state: Any) -> Any:
        return np.random.RandomState(bit_generator_for(state))


class Random(Accessed):
    name = "random"

    def takes(self, value: Any) -> bool:
        return type(value) is random.Random

    def get_state(self, value: Any) -> Any:
        return value.getstate()

    def set_state(self, value: Any, state: Any) -> None:
        value.setstate(state)

    def make(self, node: Node, state: Any) -> Any:
        return random.Random()


KINDS = (Generator(), RandomState(), Random())
