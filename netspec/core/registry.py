"""The names that a spec may use. Nothing outside this table is ever imported or called on a spec's behalf."""

import importlib
import re
import types
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, overload

from netspec.core import equivalents
from netspec.core.errors import NetspecError, SpecError, expected, show, unknown

T = TypeVar("T", bound=Callable[..., Any])

_entries: dict[str, Any] = {}
_names: dict[int, tuple[str, Any]] = {}  # by identity; holding the entry keeps its id from being reused

_unimported: list[str] = []

# Released versions left these names to users, whose code and stored files still mean their own.
_YIELDING = [
    "MLPPolicy",
    "attention",
    "block",
    "clip",
    "conv1d",
    "image",
    "mish",
    "partial_dict",
    "reduce",
    "relu6",
    "sde_std",
    "selu",
    "unread",
]

_MODULE_PREFIX = re.compile(r"^((tf|tensorflow|keras|nn|math|activations|np|numpy|netspec|ops)\.)+")


@overload
def register(entry: T, /, *, name: str | None = None) -> T: ...
@overload
def register(entry: str | None = None, /, *, name: str | None = None) -> Callable[[T], T]: ...
def register(entry: Any = None, /, *, name: str | None = None) -> Any:
    """Lets specs and saved files name a class or a function: `@register`, or `@register("name")`.

    A class must be `Serializable`. A function written with `netspec.ops` runs on both NumPy and TensorFlow.
    """
    if entry is None or isinstance(entry, str):
        return lambda later: register(later, name=entry or name)
    if not callable(entry) or (isinstance(entry, type) and not hasattr(entry, "to_spec")):
        raise NetspecError(f"cannot register {show(entry)}: expected a function or a subclass of Serializable")
    name = name or getattr(entry, "__name__", "<lambda>")
    if name == "<lambda>":
        raise NetspecError(f"{show(entry)} has no name; give it one: netspec.register(function, name='...')")
    if not _is_ours(entry):
        _import_all()
        for taken in _YIELDING:
            if _fold(taken) == _fold(name) and is_builtin(ours := _entries.get(taken)):
                other = f"netspec.{taken}"  # which any process finds
                _entries[other], _names[id(ours)] = _entries.pop(taken), (other, ours)
    # Running a definition again, as a notebook does, replaces it.
    if name in _entries and (_origin(_entries[name]) != _origin(entry) or _is_ours(_entries[name]) != _is_ours(entry)):
        raise NetspecError(f"{name!r} already names {_origin(_entries[name])}; choose another with register(name=...)")
    _entries[name] = entry
    _names.setdefault(id(entry), (name, entry))  # a second name is an alias
    return entry


def register_later(*modules: str) -> None:
    """Names netspec's own modules that register classes, to be imported once the whole table is needed."""
    _unimported.extend(modules)


def _import_all() -> None:
    for module in list(_unimported):
        importlib.import_module(module)
    _unimported.clear()


def _origin(entry: Any) -> str:
    return f"{getattr(entry, '__module__', '')}.{getattr(entry, '__qualname__', type(entry).__name__)}"


def _is_ours(entry: Any) -> bool:
    """Whether netspec defines it. A function's `__module__` does not tell, since `functools.wraps` copies it."""
    cls = entry if isinstance(entry, type) else type(entry)
    module = entry.__globals__.get("__name__") if cls is types.FunctionType else cls.__module__
    return str(module).startswith("netspec.")


def is_builtin(entry: Any) -> bool:
    return id(entry) in _names and _is_ours(entry)


def name_of(entry: Any) -> str | None:
    return _names.get(id(entry), (None,))[0]


def is_taken(name: str) -> bool:
    _import_all()
    return name in _entries


def classes(base: type = object) -> dict[str, Any]:
    _import_all()
    return {name: entry for name, entry in _entries.items() if isinstance(entry, type) and issubclass(entry, base)}


def functions() -> dict[str, Any]:
    return {name: entry for name, entry in _entries.items() if not isinstance(entry, type)}


def find_class(name: Any, base: type = object) -> Any:
    entry = _entries.get(name) if isinstance(name, str) else name
    if isinstance(entry, type) and issubclass(entry, base) and hasattr(entry, "to_spec"):
        return entry
    return _find("type", name, classes(base))


def find_function(name: str) -> Any:
    if name in _entries and not isinstance(_entries[name], type):
        return _entries[name]
    short = _MODULE_PREFIX.sub("", name.strip())
    entry = _find("function", equivalents.ALIASES.get(short.lower(), short), functions())
    if meaning := equivalents.namesake(name.strip()):
        warnings.warn(
            f"{show(name)} is read as netspec's {name_of(entry)}, though in its own library it is {meaning}; "
            f"write {name_of(entry)}, or register the function that you mean",
            stacklevel=2,
        )
    return entry


def _find(what: str, name: Any, known: dict[str, Any]) -> Any:
    """Looks a name up without regard to case, spaces, hyphens and underscores."""
    if not isinstance(name, str):
        raise expected(f"the name of a {what}", name)
    wanted = _fold(name)
    for option, entry in known.items():
        if wanted == _fold(option):
            return entry
    for option, entry in known.items():
        if is_builtin(entry) and wanted in (_fold(entry.__name__), _fold(f"netspec.{option}")):
            return entry
    raise SpecError(f"{unknown(what, name, known)} (a {what} of your own needs @netspec.register)")


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).lower()


def own_function(function: Any) -> Any:
    """netspec's function for `tf.nn.relu`, `np.tanh` and their like; anything else as it is."""
    name = None if id(function) in _names else equivalents.equivalent(function)
    return _entries[name] if name else function
