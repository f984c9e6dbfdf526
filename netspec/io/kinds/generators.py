"""The random generators of NumPy and of Python."""

import random
from typing import Any

import numpy as np

from netspec.io.kinds.base import Accessed, Node, cannot_make

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def bit_generator_for(state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise cannot_make(state["bit_generator"])
    return getattr(np.random, state["bit_generator"])()


class Generator(Accessed):
    name = "generator"

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.Generator)

    def get_state(self, value: Any) -> Any:
        return value.bit_generator.state

    def set_state(self, value: Any, state: Any) -> None:
        value.bit_generator.state = state

    def make(self, node: Node, state: Any) -> Any:
        return np.random.Generator(bit_generator_for(state))


class RandomState(Accessed):
    name = "random_state"

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.RandomState)

    def get_state(self, value: Any) -> Any:
        return value.get_state(legacy=False)

    def set_state(self, value: Any, state: Any) -> None:
        value.set_state(state)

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
