"""The kinds of thing that a checkpoint can hold.

An item is a thing's `kind`, `class` and `state`, and what is needed to make one or to tell whether that state fits one.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.io.packing import Packer
from netspec.params.variables import new_variable

Item = dict[str, Any]


class ItemKind:
    """Plain data, which is not restored in place but comes back as it was stored."""

    name = "data"

    def takes(self, value: Any) -> bool:
        return True

    def state(self, value: Any) -> Any:
        """A copy."""
        return value

    def describe(self, value: Any, name: str, packer: Packer) -> Item:
        """As JSON data. It raises if that could not be restored."""
        before = set(packer.tensors)
        state = packer.pack(self.state(value), name)
        packer.tensors |= {key: packer.tensors[key].copy() for key in packer.tensors.keys() - before}
        return {"state": state}

    def spoilt(self, state: Any) -> bool:
        """Whether training could not go on from this state."""
        return False

    def make(self, item: Item) -> Any:
        return None

    def undoer(self, value: Any, item: Item) -> Callable[[], object]:
        """What takes back an `apply` of `item`."""
        before = {"state": self.state(value)}
        return lambda: self.apply(before, value)

    def require_fit(self, item: Item, value: Any) -> None:
        pass

    def apply(self, item: Item, value: Any) -> Any:
        """Gives `value` the item's state, and returns it."""
        return item["state"]


class Generator(ItemKind):
    name = "generator"

    def takes(self, value: Any) -> bool:
        return isinstance(value, np.random.Generator)

    def state(self, value: Any) -> Any:
        return value.bit_generator.state

    def make(self, item: Item) -> Any:
        name = item["state"]["bit_generator"]
        if name not in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"):
            raise cannot_make(name)
        return np.random.Generator(getattr(np.random, name)())

    def apply(self, item: Item, value: Any) -> Any:
        value.bit_generator.state = item["state"]
        return value


class Variable(ItemKind):
    name = "variable"

    def takes(self, value: Any) -> bool:
        modules = filter(None, map(sys.modules.get, ("tensorflow", "keras")))
        return any(isinstance(value, module.Variable) for module in modules)

    def state(self, value: Any) -> Any:
        return np.array(value.numpy())

    def describe(self, value: Any, name: str, packer: Packer) -> Item:
        return {"trainable": bool(value.trainable)} | super().describe(value, name, packer)

    def spoilt(self, state: Any) -> bool:
        return bool(np.isnan(state).any())

    def make(self, item: Item) -> Any:
        return new_variable(item["state"], bool(item["trainable"]))

    def require_fit(self, item: Item, value: Any) -> None:
        was, now = ((str(x.dtype), x.shape) for x in (item["state"], self.state(value)))
        if was != now:
            raise NetspecError(f"its dtype and shape were {was}, but the given variable's are {now}")

    def apply(self, item: Item, value: Any) -> Any:
        value.assign(item["state"])
        return value


class KerasOptimizer(ItemKind):
    name = "keras"

    def takes(self, value: Any) -> bool:
        return hasattr(value, "apply_gradients") and hasattr(value, "variables")

    def state(self, value: Any) -> Any:
        return [np.array(variable.numpy()) for variable in value.variables]

    def spoilt(self, state: Any) -> bool:
        return any(np.isnan(slot).any() for slot in state)

    def make(self, item: Item) -> Any:
        raise cannot_make(item["class"])

    def require_fit(self, item: Item, value: Any) -> None:
        require_class(item["class"], value)
        theirs, ours = [np.shape(x) for x in item["state"]], [tuple(x.shape) for x in value.variables]
        if theirs != ours:
            raise NetspecError(
                f"this Keras optimizer's {len(ours)} variables do not match the {len(theirs)} stored; "
                "call optimizer.build(model.get_params(trainable=True)) first"
            )

    def apply(self, item: Item, value: Any) -> Any:
        for variable, stored in zip(value.variables, item["state"], strict=True):
            variable.assign(stored)
        return value


def cannot_make(name: Any) -> NetspecError:
    return NetspecError(f"a spec cannot describe this {show(name)}; make one and pass it to restore")


def require_class(name: Any, value: Any) -> None:
    if name != type(value).__name__:
        raise NetspecError(f"it was a {show(name)}, but a {type(value).__name__} was given")
