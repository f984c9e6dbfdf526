"""How pickle would take an object apart, and which objects it cannot take."""

import copyreg
import importlib
import logging
import pickle
import sys
import threading
import types
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.copies import tensorflow
from netspec.core.copies.birth import is_array, is_importable
from netspec.core.nests import ATOMS
from netspec.core.stateful import Stateful

# These would pickle, or seem to, but a copy would not be bound to what the original is bound to.
_BOUND_TO_THE_PROCESS = (threading.Thread, logging.Handler)


@dataclass
class Reduction:
    """An object is `function(*arguments)`, given that state, those items and those pairs."""

    function: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    is_pickle_s_own: bool = True  # else the pickler would not find it by itself

    def parts(self) -> list[Any]:
        pairs = [part for pair in self.pairs for part in pair]
        return [self.function, *self.arguments, self.state, *self.items, *pairs]

    def only_fills_in(self) -> bool:
        """Whether it makes an empty object and gives it a state, so that any instance would serve."""
        is_empty = self.function is copyreg.__newobj__ and len(self.arguments) == 1  # type: ignore[attr-defined]
        return is_empty and not self.items and not self.pairs


def travels_whole(value: Any) -> bool:
    """Whether the caller's pickler can be given it with no look inside."""
    cls = type(value)
    if cls in ATOMS:
        return True
    if cls in (list, tuple, set):
        return ATOMS.issuperset(map(type, value))
    if isinstance(value, Stateful):  # a model sees to its own attributes
        return not is_bound_to_its_maker(value)
    if isinstance(value, type | types.FunctionType):
        return is_importable(value) and not registry.is_builtin(value)
    if isinstance(value, np.generic) or (is_array(value) and not tensorflow.is_variable(value)):
        return getattr(value, "grad_fn", None) is None
    return False


def is_bound_to_its_maker(value: Any) -> bool:
    """Whether it is one of netspec's objects that mean something only beside the model that they are of."""
    return getattr(type(value), "_bound_to_its_maker", False)


def take_apart(value: Any) -> Reduction | None:
    """None for a leaf that the caller's pickler must not be given as it is."""
    if isinstance(value, (type, types.FunctionType, *_BOUND_TO_THE_PROCESS)) or is_bound_to_its_maker(value):
        return None
    if tensorflow.is_variable(value) or tensorflow.is_layer(value) or tensorflow.is_optimizer(value):
        return None
    if type(value) is tuple:
        return Reduction(tuple, (), items=list(value))
    if reduction := _missing_from_pickle(value):
        return reduction
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        if isinstance(reduced, str):  # a global, which goes by its name
            return Reduction(None, ())
        function, arguments, *rest = reduced
        state, items, pairs = [*rest, None, None, None][:3]
        return Reduction(function, arguments, state, list(items or ()), list(pairs or ()))
    except Exception:  # an object may refuse to be pickled with any error
        return None


def _missing_from_pickle(value: Any) -> Reduction | None:
    """For ordinary things that pickle or `copy.deepcopy` refuses, or gets wrong."""
    if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
        return Reduction(importlib.import_module, (value.__name__,), is_pickle_s_own=False)
    if isinstance(value, types.MappingProxyType):
        return Reduction(read_only, (dict(value),), is_pickle_s_own=False)
    if isinstance(value, types.MethodType) and getattr(value.__self__, value.__name__, None) != value:
        return Reduction(bound, (value.__func__, value.__self__), is_pickle_s_own=False)
    if is_array(value) and getattr(value, "grad_fn", None) is not None:  # such as the latest loss
        return Reduction(same, (value.detach(),), is_pickle_s_own=False)
    return None


# Stored pickles name the functions below.


def same(value: Any) -> Any:
    return value


def read_only(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def bound(function: Any, instance: Any) -> Any:
    return types.MethodType(function, instance)
