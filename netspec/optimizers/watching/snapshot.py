"""The Python values that some functions read from outside themselves, as they are now.

A trace keeps such values as constants, so it holds only while they stay the same. The walk starts
from what each function's code reads: its globals, its closure, its defaults and its `self`. It goes
on into the user's functions and methods, but not into installed libraries.

A chain such as `self.config["beta"]` leads to one value, so `self.steps` may change freely. An
object that is passed on as a whole could be read under any name. Of it, the walk takes each
attribute that any of the code reads from an argument, a local variable or a result.
"""

import collections
import contextlib
import functools
import inspect
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Mapping, Sequence, Set
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from netspec.core.imports import tf
from netspec.core.plain import as_call
from netspec.engine.powered import LayersPowered, graph_of
from netspec.optimizers.watching.reads import Link, Read, reads_of
from netspec.params.parameterized import Parameterized
from netspec.support.arrays import backend_of

Snapshot = dict[tuple[str, ...], Any]
"""Something comparable for each value, by the reads that lead to it."""

OWN_TRACE = "<tf.function>"
"""Among those reads, it marks a function that keeps traces of its own."""

_ABSENT = object()
_MOST_ROUNDS = 16  # in case some object has no end
_ATOMS: frozenset[type] = frozenset(
    [bool, int, float, complex, str, bytes, type(None), range, slice]
)
_CONTAINERS = (Mapping, list, tuple, Set, collections.deque)
_DATA: tuple[type, ...] = (*_ATOMS, *_CONTAINERS, np.generic, np.ndarray)
_FUNCTIONS = (FunctionType, MethodType, functools.partial)
_REFLECTION = {"getattr", "vars", "asdict", "astuple", "attrgetter", "__dict__"}
_OPERATORS = {
    f"__{name}__" for name in ("call", "float", "getattr", "getitem", "iter", "mul", "rmul")
}
_OPERATORS |= {"call"}  # which Keras calls for a layer or a loss
_LAYER_METHODS = ("forward", "forward_training", "initial_state", "step")
# A model's other methods compute from `params` or from variables, which a trace reads at each call.
_NUMPY_METHODS = {"act", "dist_info", "get_action", "get_actions", "get_output", "get_param_dict"}
_NUMPY_METHODS |= {"get_param_values", "get_qval", "get_qvals", "head", "predict"}


def snapshot(functions: Sequence[Any], model: Parameterized) -> Snapshot:
    """What these callables read, and what the user's layers in the model read."""
    packages = {_package_of(getattr(function, "func", function)) for function in functions}
    walk = _Walk(packages - {"netspec", "tensorflow"})
    walk.visit_layers(("target",), model)
    return walk.take(functions)


def differences(old: Snapshot, new: Snapshot) -> list[tuple[str, ...]]:
    return [way for way in old | new if not _same(old.get(way, _ABSENT), new.get(way, _ABSENT))]


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or (type(a) is type(b) and (a == b) is True)
    except Exception:  # a user's `__eq__`, such as that of a dataclass of arrays
        return False


class _Walk:
    """One snapshot in the making. `way` is always the reads that led to a value."""

    def __init__(self, own_packages: set[str]) -> None:
        self._own_packages = own_packages
        self._found: Snapshot = {}
        self._visited: dict[Any, Any] = {}  # it keeps each value alive, so that no id is reused
        self._loose_names: set[str] = set()
        self._passed_on: list[tuple[tuple[str, ...], Any]] = []

    def take(self, roots: Iterable[Any]) -> Snapshot:
        for index, root in enumerate(roots):
            self._visit((str(index),), root)
        for _ in range(
            _MOST_ROUNDS
        ):  # an attribute may be another object, and a method reads more names
            before = (len(self._found), len(self._loose_names))
            for way, value in list(self._passed_on):
                self._visit_attributes(way, value)
            if before == (len(self._found), len(self._loose_names)):
                break
        return self._found

    def _visit(self, way: tuple[str, ...], value: Any) -> None:
        self._found[way] = value
        if type(value) in _ATOMS or value is _ABSENT:
            return
        if isinstance(value, FunctionType):
            self._visit_function(way, value, _ABSENT)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._visit_method(way, value)
        elif _is_tf_function(type(value)):
            inner = _Walk(self._own_packages).take([value.python_function])
            self._found |= {(*way, OWN_TRACE, *rest): x for rest, x in inner.items()}
        elif hasattr(type(value), "__array__"):
            # TensorFlow's tensors never change, and a trace reads variables at each call.
            if _package_of(value) not in ("tensorflow", "keras"):
                self._found[way] = _digest(value)
        elif isinstance(value, _CONTAINERS):
            self._visit_container(way, value)
        elif self._is_new(value):
            self._visit_object(way, value)

    def _is_new(self, *values: Any) -> bool:
        key = tuple(map(id, values))
        is_new = key not in self._visited
        self._visited[key] = values
        return is_new

    def _visit_container(self, way: tuple[str, ...], container: Any) -> None:
        is_mapping = isinstance(container, Mapping)
        items = list(container.values() if is_mapping else container)
        if _ATOMS.issuperset(map(type, items)):
            self._found[way] = (tuple(container) if is_mapping else (), items)
            return
        self._found[way] = tuple(container) if is_mapping else len(items)
        if self._is_new(container):
            for key, item in zip(
                container if is_mapping else range(len(items)), items, strict=True
            ):
                self._visit((*way[:-1], f"{way[-1]}[{key!r}]"), item)

    def _visit_object(self, way: tuple[str, ...], value: Any) -> None:
        if isinstance(value, functools.partial):
            self._visit((*way, "partial"), (value.func, value.args, value.keywords))
        elif not (isinstance(value, ModuleType) and self._is_library(value.__name__)):
            self._passed_on.append((way, value))
        if isinstance(value, type):
            self._visit((*way, "__init__"), inspect.getattr_static(value, "__init__"))
        if isinstance(value, Parameterized):
            self.visit_layers(way, value)
        self._visit_wrapped(way, value)

    def _visit_wrapped(self, way: tuple[str, ...], wrapper: Any) -> None:
        """What a library's decorator hides."""
        if "__wrapped__" in getattr(wrapper, "__dict__", ()):
            self._visit((*way, "__wrapped__"), wrapper.__wrapped__)

    def visit_layers(self, way: tuple[str, ...], model: Parameterized) -> None:
        """netspec's own code calls a user's layers and nonlinearities."""
        if not self._is_new(model, _LAYER_METHODS):
            return
        for index, member in enumerate(getattr(model, "components", ())):
            self._visit((*way, str(index)), member)
        names = graph_of(model).names if isinstance(model, LayersPowered) else {}
        for layer, name in names.items():
            code: list[Any] = [x for x in as_call(layer).values() if isinstance(x, _FUNCTIONS)]
            if _package_of(layer) != "netspec":
                code += [getattr(layer, method, None) for method in _LAYER_METHODS]
            if code:
                self._visit((*way, name), code)

    def _visit_method(self, way: tuple[str, ...], method: Any) -> None:
        owner = method.__self__
        if type(owner).__name__ == "TfMethodTarget":  # a weak reference in a `tf.function`
            owner = owner.target
        name = getattr(method, "__name__", "")
        function = getattr(method, "__func__", None)
        if isinstance(function, FunctionType) and not self._is_library(_module_of(function)):
            self._visit_function(way, function, owner)
            return
        for override in _overrides_called_by(owner.__class__, name):
            self._visit((*way, override.__name__), MethodType(override, owner))
        if isinstance(owner, Parameterized):
            self.visit_layers(way, owner)
            if name in _NUMPY_METHODS:
                self._visit((*way, "values"), owner.get_param_values())
        elif name not in ("append", "extend"):  # a log is written, not read
            self._visit((*way, way[-1].rpartition(".")[0]), owner)
            self._visit((*way, name), function)

    def _visit_function(self, way: tuple[str, ...], function: FunctionType, owner: Any) -> None:
        """`owner` is the `self` of a method."""
        code = self._found[way] = function.__code__
        if not self._is_new(function, owner):
            return
        self._visit_wrapped(way, function)
        if self._is_library(_module_of(function)):
            return
        variables = _bound_variables(function, owner)
        for read in reads_of(code):
            scope = {"global": function.__globals__, "local": variables, "import": sys.modules}
            self._visit_read((*way, str(read)), read, scope.get(read.scope, {}))
        if owner is not _ABSENT and "super" in code.co_names:
            self._visit_inherited(way, code.co_names, owner)

    def _visit_inherited(self, way: tuple[str, ...], names: Sequence[str], owner: Any) -> None:
        for base in type(owner).__mro__:
            for name in names:
                if isinstance(function := vars(base).get(name), FunctionType):
                    self._visit((*way, f"{base.__name__}.{name}"), MethodType(function, owner))

    def _visit_read(self, way: tuple[str, ...], read: Read, variables: Mapping[str, Any]) -> None:
        if read.variable in _REFLECTION or _REFLECTION.intersection(x.name for x in read.links):
            self._loose_names.add("__dict__")
        value = variables.get(read.variable, _ABSENT)
        links = list(read.links)
        while links and (following := self._follow(value, links[0])) is not _ABSENT:
            value = following
            del links[0]
        self._loose_names.update(link.name for link in links if link.is_attribute)
        self._visit(way, value)

    def _follow(self, value: Any, link: Link) -> Any:
        """Where one link leads. The user's own property is not run: it stands as a method."""
        is_array = hasattr(type(value), "__array__")
        if value is _ABSENT or (is_array and link.name not in ("shape", "ndim", "size")):
            return _ABSENT
        with contextlib.suppress(Exception):  # the code may never get there
            if link.is_attribute:
                getter = getattr(getattr(type(value), link.name, None), "fget", None)
                if isinstance(getter, FunctionType) and not self._is_library(_module_of(getter)):
                    return MethodType(getter, value)
                return getattr(value, link.name)
            if not isinstance(value, Mapping) or link.name in value:
                return value[link.name]
        return _ABSENT

    def _visit_attributes(self, way: tuple[str, ...], value: Any) -> None:
        """Those of an object that is passed on."""
        names = self._loose_names - {"__dict__"}
        if "__dict__" in self._loose_names:  # code that takes names as text may read any setting
            names |= _settings_of(value)
        names |= _operators_of(value.__class__)
        own = getattr(value, "__dict__", {})
        cls = value if isinstance(value, type) else type(value)
        for name in sorted(name for name in names if name in own or hasattr(cls, name)):
            onward = (*way[:-1], f"{way[-1]}.{name}")
            if onward in self._found:
                continue
            is_stored = _is_stored(value, name)
            attribute = self._follow(value, Link(name, is_attribute=True))
            # A library's property may make a new object each time, and so lead on for ever.
            if is_stored or isinstance(attribute, (*_FUNCTIONS, *_DATA)):
                self._visit(onward, attribute)

    def _is_library(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package not in self._own_packages and _is_installed(package)


def _bound_variables(function: FunctionType, owner: Any) -> dict[str, Any]:
    """The local variables that have a value before the call."""
    code = function.__code__
    arguments = code.co_varnames[: code.co_argcount]
    variables = dict(zip(arguments[::-1], (function.__defaults__ or ())[::-1], strict=False))
    variables |= function.__kwdefaults__ or {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    if owner is not _ABSENT and code.co_varnames:
        variables[code.co_varnames[0]] = owner if arguments else (owner,)
    return variables


@functools.lru_cache(256)
def _overrides_called_by(cls: Any, name: str) -> list[FunctionType]:
    """A subclass's own methods that netspec's method of this name leads to, by calls on `self`."""
    reached = {name: inspect.getattr_static(cls, name, None)}
    waiting = list(reached.values())
    while waiting:
        if _is_netspec(function := waiting.pop()):
            for called in _attributes_of_self(function) - reached.keys():
                reached[called] = inspect.getattr_static(cls, called, None)
                waiting.append(reached[called])
    del reached[name]
    return [x for x in reached.values() if isinstance(x, FunctionType) and not _is_netspec(x)]


def _is_netspec(function: Any) -> bool:
    return isinstance(function, FunctionType) and _module_of(function).startswith("netspec.")


def _attributes_of_self(method: FunctionType) -> set[str]:
    firsts = [
        read.links[0]
        for read in reads_of(method.__code__)
        if read.variable == "self" and read.links
    ]
    return {link.name for link in firsts if link.is_attribute}


def _is_tf_function(cls: type) -> bool:
    return tf.types.experimental.PolymorphicFunction in cls.__mro__


@functools.lru_cache(256)
def _operators_of(cls: Any) -> frozenset[str]:
    """The special methods that it has in Python. Code calls those without naming them."""
    return frozenset(
        name for name in _OPERATORS if inspect.isfunction(inspect.getattr_static(cls, name, None))
    )


def _is_stored(value: Any, name: str) -> bool:
    """Whether an attribute is kept by the object or its class, and not computed."""
    found = inspect.getattr_static(value, name, _ABSENT)
    return inspect.ismemberdescriptor(found) or not hasattr(type(found), "__get__")


def _settings_of(value: Any) -> set[str]:
    """The names of the public attributes that hold plain data."""
    names = [name for name in dir(value) if not name.startswith("_") and _is_stored(value, name)]
    return {name for name in names if isinstance(getattr(value, name, None), _DATA)}


def _digest(value: Any) -> Any:
    """Of an array in any framework but TensorFlow."""
    try:
        array = np.ascontiguousarray(backend_of(value).to_numpy(value))
        return array.shape, array.dtype.str, zlib.crc32(array.data)
    except Exception:  # it holds no numbers, such as a key of JAX's
        return value


def _module_of(function: FunctionType) -> str:
    """Where its code is. `functools.wraps` gives it the `__module__` of another."""
    return str(function.__globals__.get("__name__"))


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


@functools.cache
def _is_installed(package: str) -> bool:
    """Whether it is netspec, or came with Python or by pip."""
    if package == "netspec" or package in sys.builtin_module_names:
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_there = "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return is_there and package != "__main__"
