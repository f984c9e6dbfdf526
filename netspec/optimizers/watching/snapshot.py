"""A snapshot: the Python values that some functions read from outside themselves, as they are now.

A walk starts from what each function's code reads: its globals, its closure, its defaults and its
`self`. It goes on into the user's functions and methods, but not into installed libraries. For

    def loss(params, batch):
        return config["beta"] * penalty(params, agent)

it notes the value of `config["beta"]`, the code of `penalty`, and in turn all that this reads.

A chain such as `config["beta"]` leads to one value, so `config["steps"]` may change freely. An
object that is passed on whole, as `agent` is, could be read under any name. Of such an object, the
walk takes each attribute whose name any of the code reads from a value that the walk cannot know:
an argument, a local variable or a call's result.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from netspec.core.plain import as_call
from netspec.engine.powered import LayersPowered, graph_of
from netspec.ops.transforms import FRAMEWORKS
from netspec.optimizers.watching import introspection
from netspec.optimizers.watching.introspection import ABSENT, ATOMS, CONTAINERS, DATA, package_of
from netspec.optimizers.watching.reads import Link, Read, reads_of
from netspec.params.parameterized import Parameterized

Route = tuple[str, ...]
"""The reads that lead to a value, from one function into the next: `("0", "penalty", "BETA")`."""

Snapshot = dict[Route, Any]
"""For each value, by its route, something that compares equal for as long as it is unchanged."""

OWN_TRACE = "<tf.function>"
"""In a route, it follows a function that keeps traces of its own."""

_MOST_ROUNDS = 16  # in case some object's attributes have no end, as a mock's have none
_FUNCTIONS = (FunctionType, MethodType, functools.partial)
_REFLECTION = {"getattr", "vars", "asdict", "astuple", "attrgetter", "__dict__"}
_LAYER_METHODS = ("forward", "forward_training", "initial_state", "step")

# The methods of a model whose results would be constants in a trace. Its others compute from
# `params` or from variables, which a graph reads at each call.
_NUMPY_METHODS = {
    "act",
    "dist_info",
    "get_action",
    "get_actions",
    "get_output",
    "get_param_dict",
    "get_param_values",
    "get_qval",
    "get_qvals",
    "get_value",
    "head",
    "predict",
}


def snapshot(
    functions: Sequence[Any], model: Parameterized, live_packages: Collection[str]
) -> Snapshot:
    """What these callables read, and what the user's own layers in the model read.

    It leaves out the values of variables from `live_packages`, which a trace reads at each call.
    """
    # The packages that the functions come from are the user's, even if pip installed them.
    unwrapped = [getattr(function, "func", function) for function in functions]  # of a `partial`
    users_packages = {package_of(function) for function in unwrapped} - {"netspec", *FRAMEWORKS}
    walk = _Walk(users_packages, live_packages)
    walk.visit_layers(("target",), model)
    return walk.snapshot_of(functions)


def differences(old: Snapshot, new: Snapshot) -> list[Route]:
    """The routes whose values have changed, appeared or gone."""
    routes = old | new
    return [route for route in routes if not _same(old.get(route, ABSENT), new.get(route, ABSENT))]


def _same(old: Any, new: Any) -> bool:
    """Whether two values are surely equal. 1 and 1.0 are not, since they trace differently."""
    try:
        return old is new or (type(old) is type(new) and (old == new) is True)
    except Exception:  # from a user's `__eq__`, such as that of a dataclass of arrays
        return False


class _Walk:
    """One snapshot in the making. Each `_visit` method notes a value, and what it leads to."""

    def __init__(self, users_packages: set[str], live_packages: Collection[str]) -> None:
        self._users_packages = users_packages
        self._live_packages = live_packages
        self._snapshot: Snapshot = {}
        # By their ids. The values are kept too, so that no id is used again.
        self._visited: dict[tuple[int, ...], tuple[Any, ...]] = {}
        # The objects that are passed on whole, and the attributes that code may read from them.
        self._passed_on: list[tuple[Route, Any]] = []
        self._attribute_names: set[str] = set()
        self._uses_reflection = False

    def snapshot_of(self, functions: Iterable[Any]) -> Snapshot:
        """Visits the functions, and then the objects that they pass on, until nothing is new."""
        for index, function in enumerate(functions):
            self._visit((str(index),), function)
        # An attribute may be one more such object, or a method that reads more names.
        for _ in range(_MOST_ROUNDS):
            extent = self._extent()
            for route, holder in list(self._passed_on):
                self._visit_attributes(route, holder)
            if self._extent() == extent:
                break
        return self._snapshot

    def _extent(self) -> tuple[int, int, bool]:
        """A measure that changes whenever the walk learns anything."""
        return len(self._snapshot), len(self._attribute_names), self._uses_reflection

    def _is_first_visit(self, *values: Any) -> bool:
        """True only the first time that it is called with these very objects."""
        key = tuple(map(id, values))
        is_first = key not in self._visited
        self._visited[key] = values
        return is_first

    def _is_library(self, module: str) -> bool:
        """Whether a module is installed code, which the walk does not enter."""
        package = module.partition(".")[0]
        return package not in self._users_packages and introspection.is_installed(package)

    def _is_users(self, value: Any) -> bool:
        """Whether it is a Python function from outside the libraries."""
        if not isinstance(value, FunctionType):
            return False
        return not self._is_library(introspection.module_of(value))

    def _visit(self, route: Route, value: Any) -> None:
        """Notes any value. Some kinds then replace that note, by an array's checksum, say."""
        self._snapshot[route] = value
        if type(value) in ATOMS or value is ABSENT:
            return
        if isinstance(value, FunctionType):
            self._visit_function(route, value, owner=ABSENT)
        elif isinstance(value, MethodType | BuiltinMethodType):
            self._visit_method(route, value)
        elif introspection.is_tf_function(value):
            self._visit_tf_function(route, value)
        elif introspection.is_array(value):
            if package_of(value) not in self._live_packages:
                self._snapshot[route] = introspection.digest(value)
        elif isinstance(value, CONTAINERS):
            self._visit_container(route, value)
        elif self._is_first_visit(value):
            self._visit_object(route, value)

    def _visit_container(self, route: Route, container: Any) -> None:
        """Notes a container's keys or its length, and its items."""
        is_mapping = isinstance(container, Mapping)
        keys = tuple(container) if is_mapping else ()
        items = list(container.values() if is_mapping else container)
        if ATOMS.issuperset(map(type, items)):  # one entry will do, also for a long list of numbers
            self._snapshot[route] = (keys, items)
            return
        self._snapshot[route] = keys if is_mapping else len(items)
        if not self._is_first_visit(container):
            return
        for key, item in zip(keys if is_mapping else range(len(items)), items, strict=True):
            self._visit(_lengthened(route, f"[{key!r}]"), item)

    def _visit_object(self, route: Route, value: Any) -> None:
        """Notes the code that an object or a class stands for. Its attributes come later."""
        is_library_module = isinstance(value, ModuleType) and self._is_library(value.__name__)
        if isinstance(value, functools.partial):
            self._visit((*route, "partial"), (value.func, value.args, value.keywords))
        elif not is_library_module:
            self._passed_on.append((route, value))
        if isinstance(value, type):
            self._visit((*route, "__init__"), inspect.getattr_static(value, "__init__"))
        if isinstance(value, Parameterized):
            self.visit_layers(route, value)
        self._visit_wrapped(route, value)

    def _visit_wrapped(self, route: Route, wrapper: Any) -> None:
        """Notes the function behind a decorator, which may be a library's."""
        if "__wrapped__" in getattr(wrapper, "__dict__", ()):
            self._visit((*route, "__wrapped__"), wrapper.__wrapped__)

    def visit_layers(self, route: Route, model: Parameterized) -> None:
        """Notes the user's layers and nonlinearities in a model, which netspec's code calls."""
        if not self._is_first_visit(model, _LAYER_METHODS):  # apart from its visit as an object
            return
        for index, member in enumerate(getattr(model, "components", ())):
            self._visit((*route, str(index)), member)
        if not isinstance(model, LayersPowered):
            return
        for layer, name in graph_of(model).names.items():
            arguments = as_call(layer).values()
            functions: list[Any] = [item for item in arguments if isinstance(item, _FUNCTIONS)]
            if package_of(layer) != "netspec":
                functions += [getattr(layer, method, None) for method in _LAYER_METHODS]
            if functions:
                self._visit((*route, name), functions)

    def _visit_tf_function(self, route: Route, function: Any) -> None:
        """Notes what a `tf.function` reads, marked as such, even if other code reads it too."""
        inner_walk = _Walk(self._users_packages, self._live_packages)
        inner = inner_walk.snapshot_of([function.python_function])
        for inner_route, value in inner.items():
            self._snapshot[(*route, OWN_TRACE, *inner_route)] = value

    def _visit_method(self, route: Route, method: Any) -> None:
        """Enters a user's bound method. For a library's, it notes what the result may depend on."""
        owner = method.__self__
        if type(owner).__name__ == "TfMethodTarget":  # a weak reference in a `tf.function`
            owner = owner.target
        function: Any = getattr(method, "__func__", None)
        if self._is_users(function):
            self._visit_function(route, function, owner)
            return
        name = getattr(method, "__name__", "")
        for override in introspection.overrides_called_by(owner.__class__, name):
            self._visit((*route, override.__name__), MethodType(override, owner))
        if isinstance(owner, Parameterized):
            self.visit_layers(route, owner)
            if name in _NUMPY_METHODS:
                self._visit((*route, "values"), owner.get_param_values())
        elif name not in ("append", "extend"):  # a log is written, not read
            owners_name = route[-1].rpartition(".")[0]  # `config`, for `config.get`
            self._visit((*route, owners_name), owner)
            self._visit((*route, name), function)

    def _visit_function(self, route: Route, function: FunctionType, owner: Any) -> None:
        """Notes a function's code and all that it reads. `owner` is its `self`, or ABSENT."""
        code = function.__code__
        self._snapshot[route] = code
        if not self._is_first_visit(function, owner):
            return
        self._visit_wrapped(route, function)
        if not self._is_users(function):
            return
        scopes: dict[str, Mapping[str, Any]] = {
            "global": function.__globals__,
            "local": introspection.bound_variables(function, owner),
            "import": sys.modules,
            "result": {},
        }
        for read in reads_of(code):
            self._visit_read((*route, str(read)), read, scopes[read.scope])
        if owner is not ABSENT and "super" in code.co_names:
            self._visit_inherited(route, code.co_names, owner)

    def _visit_inherited(self, route: Route, names: Sequence[str], owner: Any) -> None:
        """Notes every method that `super()` could lead to: those of these names, in all bases."""
        for base in type(owner).__mro__:
            for name in names:
                function = vars(base).get(name)
                if isinstance(function, FunctionType):
                    self._visit((*route, f"{base.__name__}.{name}"), MethodType(function, owner))

    def _visit_read(self, route: Route, read: Read, variables: Mapping[str, Any]) -> None:
        """Follows a chain as far as it leads, and notes the value there."""
        if read.variable in _REFLECTION or any(link.name in _REFLECTION for link in read.links):
            self._uses_reflection = True
        value = variables.get(read.variable, ABSENT)
        remaining = list(read.links)
        while remaining:
            following = self._follow(value, remaining[0])
            if following is ABSENT:
                break
            value = following
            del remaining[0]
        # The other links are read from something unknown, which may be an object that is passed on.
        self._attribute_names.update(link.name for link in remaining if link.is_attribute)
        self._visit(route, value)

    def _follow(self, value: Any, link: Link) -> Any:
        """Where one link leads from a value, or ABSENT.

        A user's property is not run: it leads to its getter, as a method. An array counts as a
        whole, unless only its shape is read.
        """
        if value is ABSENT:
            return ABSENT
        if introspection.is_array(value) and link.name not in ("shape", "ndim", "size"):
            return ABSENT
        with contextlib.suppress(Exception):  # the user's code may never get to this read
            if link.is_attribute:
                getter: Any = getattr(getattr(type(value), link.name, None), "fget", None)
                if self._is_users(getter):
                    return MethodType(getter, value)
                return getattr(value, link.name)
            if not isinstance(value, Mapping) or link.name in value:  # a defaultdict must not grow
                return value[link.name]
        return ABSENT

    def _visit_attributes(self, route: Route, holder: Any) -> None:
        """Notes the attributes that the code may read from an object that is passed on whole."""
        names = self._attribute_names | introspection.implicit_methods_of(holder.__class__)
        names.discard("__dict__")
        if self._uses_reflection:  # code that takes names as text may read any setting
            names |= introspection.public_data_of(holder)
        stored = getattr(holder, "__dict__", {})
        cls = holder if isinstance(holder, type) else type(holder)
        for name in sorted(name for name in names if name in stored or hasattr(cls, name)):
            onward = _lengthened(route, f".{name}")
            if onward in self._snapshot:
                continue
            is_stored = introspection.is_stored(holder, name)  # before a cached property runs
            attribute = self._follow(holder, Link(name, is_attribute=True))
            # A library's property may make a new object each time, and so lead on for ever.
            if is_stored or isinstance(attribute, (*_FUNCTIONS, *DATA)):
                self._visit(onward, attribute)


def _lengthened(route: Route, link: str) -> Route:
    """The route with one more link, such as `.weight` or `[0]`, on its last read."""
    return (*route[:-1], route[-1] + link)
