"""How pickle would take an object apart, and which objects it cannot take."""

import ast
import collections
import copyreg
import gc
import importlib
import inspect
import itertools
import logging
import pickle
import sys
import threading
import types
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.copies import tensorflow
from netspec.copies.birth import is_importable
from netspec.copies.contents import is_row, library
from netspec.copies.marks import is_array
from netspec.copies.stateful import Stateful, is_model, set_state
from netspec.core import registry
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS

# These would pickle, or seem to, but a copy would not be bound to what the original is bound to.
_BOUND_TO_THE_PROCESS = (threading.Thread, logging.Handler, *weakref.ProxyTypes)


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
    if cls in (list, tuple, dict, collections.deque):
        return is_row(value)
    if cls in weakref.ProxyTypes:
        return False
    if isinstance(value, Stateful):  # a model sees to its own attributes
        return not is_bound_to_its_maker(value) and not is_bare_model(value)
    if isinstance(value, type | types.FunctionType):
        return is_importable(value) and not registry.is_builtin(value)
    if isinstance(value, np.generic) or (is_array(value) and not tensorflow.is_variable(value)):
        return getattr(value, "grad_fn", None) is None and not has_gradient_hooks(value)
    return False


def is_bound_to_its_maker(value: Any) -> bool:
    """Whether it is one of netspec's objects that mean something only beside the model that they are of."""
    return getattr(type(value), "_bound_to_its_maker", False)


def is_bare_model(value: Any) -> bool:
    """Whether it is a model but no `Serializable`, as a plain `LayersPowered` is. Only its maker can make another."""
    return is_model(value) and not hasattr(value, "to_spec")


def is_of_another_process(value: Any) -> bool:
    return library(type(value)) in ("multiprocessing", "subprocess")


def has_gradient_hooks(value: Any) -> bool:
    """Whether it is a trainable tensor of PyTorch's with a hook on its gradient."""
    if not is_a(value, "torch", "Tensor") or not value.is_leaf:
        return False
    return bool(value._backward_hooks or getattr(value, "_post_accumulate_grad_hooks", None))


def take_apart(value: Any) -> Reduction | None:
    """None for a leaf that the caller's pickler must not be given as it is."""
    cls = type(value)
    if issubclass(cls, (type, types.FunctionType, *_BOUND_TO_THE_PROCESS)) or is_bound_to_its_maker(
        value
    ):
        return None
    # A sentinel, and what has one owner: a temporary file, or the pipe to a worker.
    if (
        cls is object
        or library(cls) == "tempfile"
        or is_of_another_process(value)
        or has_gradient_hooks(value)
    ):
        return None
    if tensorflow.holds_numbers(value):
        return None
    if is_a(value, "torch", "jit", "ScriptModule"):
        return None
    if type(value) is tuple:
        return Reduction(tuple, (), items=list(value))
    try:
        if reduction := _missing_from_pickle(value):
            return reduction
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
        return Reduction(read_only, tuple(gc.get_referents(value)), is_pickle_s_own=False)
    if (
        isinstance(value, types.MethodType)
        and getattr(value.__self__, value.__name__, None) != value
    ):
        return Reduction(bound, (value.__func__, value.__self__), is_pickle_s_own=False)
    if (owner := _owner_of_builtin_method(value)) is not None:
        return Reduction(getattr, (owner, value.__name__), is_pickle_s_own=False)
    if (
        is_a(value, "torch", "nn", "Module") and "parametrizations" in value._modules
    ):  # such as a spectral norm
        return Reduction(
            copyreg.__newobj__, (type(value),), dict(vars(value)), is_pickle_s_own=False
        )  # type: ignore[attr-defined]
    if type(value) is itertools.count:  # which Python 3.14 no longer pickles
        start_and_step = ast.literal_eval(repr(value).removeprefix("count").replace(")", ",)"))
        return Reduction(itertools.count, start_and_step, is_pickle_s_own=False)
    if is_array(value) and getattr(value, "grad_fn", None) is not None:  # such as the latest loss
        return Reduction(same, (value.detach(),), is_pickle_s_own=False)
    return None


def _owner_of_builtin_method(value: Any) -> Any:
    """`deepcopy` leaves such a method on the original, and pickle would copy the generator of `random.random`."""
    if not callable(value) or isinstance(
        getattr(value, "__self__", None), types.ModuleType | type | None
    ):
        return None
    for module in (sys.modules.get("random"), sys.modules.get("numpy.random")):
        if getattr(module, getattr(value, "__name__", ""), None) is value:
            return module
    return value.__self__ if isinstance(value, types.BuiltinMethodType) else None


def has_advanced(leaf: Any) -> bool:
    """Whether it is an iterator with a position, which a new one from the constructor would lose."""
    if isinstance(leaf, types.GeneratorType):
        return inspect.getgeneratorstate(leaf) != inspect.GEN_CREATED
    return library(type(leaf)) == "itertools" and type(leaf) is not itertools.repeat


# Stored pickles name the functions below.


def same(value: Any) -> Any:
    return value


def with_values(tensor: Any, values: Any) -> Any:
    tensor.detach().copy_(values)
    return tensor


def with_state(model: Any, state: dict[str, Any], attributes: dict[str, Any]) -> Any:
    set_state(model, state)
    vars(model).update(attributes)
    return model


def read_only(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def bound(function: Any, instance: Any) -> Any:
    return types.MethodType(function, instance)
