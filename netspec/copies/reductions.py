"""How pickle would take an object apart, and which objects it cannot take.

A reduction is what `__reduce__` returns: a recipe from which pickle makes the object again. A leaf
is an object that has no usable one. `reach.py` follows the reductions through a model's attributes
before the real pickler does.

A stand-in is an object that the pickler is given in place of a leaf, or of what holds one. An
object's "maker" is the model whose constructor made it.
"""

import ast
import collections
import copyreg
import functools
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
from netspec.copies.attributes import Attributes
from netspec.copies.contents import is_flat_data, package_of
from netspec.copies.fingerprints import is_array
from netspec.copies.notes import is_importable
from netspec.copies.stateful import State, Stateful, is_model, set_state
from netspec.core import registry
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS

# These would pickle, or seem to, but a copy would not be bound to what the original is bound to.
_BOUND_TO_THE_PROCESS = (threading.Thread, logging.Handler, *weakref.ProxyTypes)
_NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]


@dataclass
class Reduction:
    """What `__reduce__` gives: an object is `function(*arguments)`, filled with the rest.

    Attributes:
        state: For its `__setstate__` or its `__dict__`.
        items: To be appended to it.
        pairs: To be set in it, each as a key and a value.
        is_supplied: Whether netspec supplies it where pickle has none, or a wrong one. The pickler
            must then be given a stand-in.
    """

    function: Any
    arguments: tuple[Any, ...]
    state: Any = None
    items: list[Any] = field(default_factory=list)
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    is_supplied: bool = False

    def pieces(self) -> list[Any]:
        """Every object that a pickler would have to write for this reduction."""
        keys_and_values = [piece for pair in self.pairs for piece in pair]
        return [self.function, *self.arguments, self.state, *self.items, *keys_and_values]

    def only_fills_in(self) -> bool:
        """Whether it only gives an empty object a state, so that any instance would serve."""
        is_empty = self.function is _NEW_OBJECT and len(self.arguments) == 1
        return is_empty and not self.items and not self.pairs


def travels_whole(value: Any) -> bool:
    """Whether `value` is sure to pickle as it is, so that nothing in it needs to be checked."""
    cls = type(value)
    if cls in ATOMS:
        return True
    if cls in (list, tuple, dict, collections.deque):
        return is_flat_data(value)
    if cls in weakref.ProxyTypes:
        return False
    if isinstance(value, Stateful):  # a model sees to its own attributes
        return not is_bound_to_its_maker(value) and not is_bare_model(value)
    if isinstance(value, type | types.FunctionType):  # netspec's own go by their registered names
        return is_importable(value) and not registry.is_builtin(value)
    if isinstance(value, np.generic) or (is_array(value) and not tensorflow.is_variable(value)):
        return getattr(value, "grad_fn", None) is None and not has_gradient_hooks(value)
    return False


def is_bound_to_its_maker(value: Any) -> bool:
    """Whether it is one of netspec's objects that mean nothing apart from their own model."""
    return getattr(type(value), "_bound_to_its_maker", False)


def is_bare_model(value: Any) -> bool:
    """Whether it is a model but no `Serializable`, such as a plain `LayersPowered`.

    Nothing has recorded its arguments, so only its maker's constructor can make another.
    """
    return is_model(value) and not hasattr(value, "to_spec")


def is_of_another_process(value: Any) -> bool:
    """Whether it is a process, or a pipe, queue or lock that is shared with one."""
    return package_of(type(value)) in ("multiprocessing", "subprocess")


def has_gradient_hooks(value: Any) -> bool:
    """Whether it is a trainable tensor of PyTorch's with a hook on its gradient."""
    if not is_a(value, "torch", "Tensor") or not value.is_leaf:
        return False
    return bool(value._backward_hooks or getattr(value, "_post_accumulate_grad_hooks", None))


def take_apart(value: Any) -> Reduction | None:
    """The reduction of `value`. None for a leaf, which the pickler must not be given as it is."""
    if _is_leaf(value):
        return None
    if type(value) is tuple:
        return Reduction(tuple, (), items=list(value))
    try:
        return _supplied_reduction(value) or _standard_reduction(value)
    except Exception:  # an object may refuse to be pickled with any error
        return None


def _is_leaf(value: Any) -> bool:
    """Whether pickle would give a wrong copy of it, even if it does not raise."""
    cls = type(value)
    if issubclass(cls, (type, types.FunctionType)):  # which it would store by name alone
        return True
    if cls is object:  # a sentinel
        return True
    if issubclass(cls, _BOUND_TO_THE_PROCESS) or is_bound_to_its_maker(value):
        return True
    if package_of(cls) == "tempfile" or is_of_another_process(value):  # these have one owner
        return True
    is_scripted = is_a(value, "torch", "jit", "ScriptModule")
    return is_scripted or has_gradient_hooks(value) or tensorflow.holds_numbers(value)


def _standard_reduction(value: Any) -> Reduction:
    """The reduction that pickle itself would use. It raises if pickle would."""
    reducer = copyreg.dispatch_table.get(type(value))
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    if isinstance(reduced, str):  # a global, which goes by its name
        return Reduction(None, ())
    function, arguments, *optional = reduced
    state, items, pairs = [*optional, None, None, None][:3]
    return Reduction(function, arguments, state, list(items or ()), list(pairs or ()))


def _supplied_reduction(value: Any) -> Reduction | None:
    """netspec's own reduction for what pickle or `copy.deepcopy` refuses or gets wrong, or None.

    For example, a module becomes `importlib.import_module(name)`.
    """
    supplied = functools.partial(Reduction, is_supplied=True)
    if isinstance(value, types.ModuleType) and sys.modules.get(value.__name__) is value:
        return supplied(importlib.import_module, (value.__name__,))
    if isinstance(value, types.MappingProxyType):
        return supplied(read_only, tuple(gc.get_referents(value)))
    if isinstance(value, types.MethodType) and not _is_found_by_name(value):
        return supplied(bound, (value.__func__, value.__self__))
    owner = _owner_of_builtin_method(value)
    if owner is not None:
        return supplied(getattr, (owner, value.__name__))
    if is_a(value, "torch", "nn", "Module") and "parametrizations" in value._modules:
        return supplied(_NEW_OBJECT, (type(value),), dict(vars(value)))  # such as a spectral norm
    if type(value) is itertools.count:  # which Python 3.14 no longer pickles
        start_and_step = ast.literal_eval(repr(value).removeprefix("count").replace(")", ",)"))
        return supplied(itertools.count, start_and_step)
    if is_array(value) and getattr(value, "grad_fn", None) is not None:  # such as the latest loss
        return supplied(same, (value.detach(),))
    return None


def _is_found_by_name(method: types.MethodType) -> bool:
    """Whether `getattr(instance, name)` gives this method, which is how pickle would load it."""
    return getattr(method.__self__, method.__name__, None) == method


def _owner_of_builtin_method(value: Any) -> Any:
    """The object or module of which `value` is a method written in C. None for anything else.

    `deepcopy` would leave such a method bound to the original. And `random.random` is a method of
    the module's hidden generator, which pickle would copy.
    """
    if not callable(value):
        return None
    if isinstance(getattr(value, "__self__", None), types.ModuleType | type | None):
        return None
    for module in (sys.modules.get("random"), sys.modules.get("numpy.random")):
        if getattr(module, getattr(value, "__name__", ""), None) is value:
            return module
    return value.__self__ if isinstance(value, types.BuiltinMethodType) else None


def has_advanced(leaf: Any) -> bool:
    """Whether it is an iterator with a position, which a new one would not have."""
    if isinstance(leaf, types.GeneratorType):
        return inspect.getgeneratorstate(leaf) != inspect.GEN_CREATED
    return package_of(type(leaf)) == "itertools" and type(leaf) is not itertools.repeat


# Stored pickles name the functions below.


def same(value: Any) -> Any:
    """Returns `value`. As a reduction's function, it leaves the value to the pickler."""
    return value


def with_values(tensor: Any, values: Any) -> Any:
    """A tensor of PyTorch's, with these values written into it."""
    tensor.detach().copy_(values)
    return tensor


def with_state(model: Stateful, state: State, attributes: Attributes) -> Stateful:
    """Gives a model this state and these attributes, and returns it."""
    set_state(model, state)
    vars(model).update(attributes)
    return model


def read_only(mapping: dict[Any, Any]) -> Any:
    return types.MappingProxyType(mapping)


def bound(function: Any, instance: Any) -> Any:
    return types.MethodType(function, instance)
