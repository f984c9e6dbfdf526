"""The names that a spec may use. Nothing outside these tables is ever imported or called on a spec's behalf.

There are two tables, netspec's and the user's. A plain name means the user's entry if there is one
that suits the place, and `netspec.<name>` always means netspec's. Only a stored file overrules that,
through `meaning`, so that its names mean what they did when it was written.
"""

import contextlib
import functools
import importlib
import re
import sys
import types
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, overload

from netspec.core import equivalents, formats
from netspec.core.errors import LoadError, NetspecError, SpecError, expected, show, unknown
from netspec.core.old_names import RESERVED

T = TypeVar("T", bound=Callable[..., Any])
Suits = Callable[[Any], bool]
"""Whether an entry can stand where a name was written, as a layer's class can in a list of layers."""

PREFIX = "netspec."


class _Registration(NamedTuple):
    name: str
    is_builtin: bool
    entry: Any  # holding it keeps its id from being reused


_builtins: dict[str, Any] = {}
_entries: dict[str, Any] = {}  # the user's
_adopted: dict[str, Any] = {}  # a user's that came in a pickle, under a name that netspec has too
_registrations: dict[int, _Registration] = {}  # each entry's first, by identity
_unimported: list[str] = []

_stated_own_names: ContextVar[Sequence[str] | None] = ContextVar("stated_own_names", default=None)


@overload
def register(entry: T, /, *, name: str | None = None) -> T: ...
@overload
def register(entry: str | None = None, /, *, name: str | None = None) -> Callable[[T], T]: ...
def register(entry: Any = None, /, *, name: str | None = None) -> Any:
    """Lets specs and saved files name a class or a function: `@register`, or `@register("name")`.

    A class must be `Serializable`. A function written with `netspec.ops` runs in NumPy and in every framework.
    If netspec has the name too, it now means yours, and netspec's is `netspec.<name>`.
    """
    by_netspec = sys._getframe(1).f_globals.get("__name__", "").startswith(PREFIX)
    if entry is None or isinstance(entry, str):
        return functools.partial(_register, name=entry or name, by_netspec=by_netspec)
    return _register(entry, name, by_netspec)


def _register(entry: Any, name: str | None, by_netspec: bool) -> Any:
    if not callable(entry) or (isinstance(entry, type) and not hasattr(entry, "to_spec")):
        raise NetspecError(
            f"cannot register {show(entry)}: expected a function or a subclass of Serializable"
        )
    name = name or getattr(entry, "__name__", "<lambda>")
    if name == "<lambda>":
        raise NetspecError(
            f"{show(entry)} has no name; give it one: netspec.register(function, name='...')"
        )
    if name.startswith(PREFIX):
        raise NetspecError(
            f"a name that starts with {PREFIX!r} is netspec's; choose another than {show(name)}"
        )
    is_ours = by_netspec and _is_defined_by_netspec(entry)
    table = _builtins if is_ours else _entries
    # Running a definition again, as a notebook does, replaces it.
    if name in table and _origin(table[name]) != _origin(entry):
        raise NetspecError(
            f"{name!r} already names {_origin(table[name])}; choose another with register(name=...)"
        )
    table[name] = entry
    _registrations.setdefault(id(entry), _Registration(name, is_ours, entry))
    return entry


def _origin(entry: Any) -> str:
    return (
        f"{getattr(entry, '__module__', '')}.{getattr(entry, '__qualname__', type(entry).__name__)}"
    )


def _is_defined_by_netspec(entry: Any) -> bool:
    """A function's `__module__` does not tell, since `functools.wraps` copies it."""
    cls = entry if isinstance(entry, type) else type(entry)
    module = entry.__globals__.get("__name__") if cls is types.FunctionType else cls.__module__
    return str(module).startswith(PREFIX)


def adopt(entry: Any, name: str) -> None:
    """Gives a user's entry that came in a pickle the name that it had, unless another of the user's has that.

    It shadows none of netspec's, since opening a pickle must not change what this program's specs mean.
    """
    if registered(name) is not None:
        return
    table = _adopted if _builtin(name, callable) is not None else _entries
    table[name] = entry
    _registrations.setdefault(id(entry), _Registration(name, False, entry))


def register_later(*modules: str) -> None:
    """Names netspec's own modules that register classes, to be imported once the whole table is needed."""
    _unimported.extend(modules)


def _import_all() -> None:
    for module in list(_unimported):
        importlib.import_module(module)
    _unimported.clear()


# From an entry to its name


def is_builtin(entry: Any) -> bool:
    return id(entry) in _registrations and _registrations[id(entry)].is_builtin


def name_of(entry: Any) -> str | None:
    """The first name that it was registered under, whatever that name means now."""
    return _registrations[id(entry)].name if id(entry) in _registrations else None


def own_entries() -> dict[str, Any]:
    """The user's entries, by name."""
    return _adopted | _entries


def spelling(entry: Any) -> str:
    """How a spec writes a registered entry: by its plain name, wherever that is sure to mean it."""
    name = _registrations[id(entry)].name
    if is_builtin(entry):
        return PREFIX + name if _is_shadowed(name) else name
    stated = _stated_own_names.get()
    if stated is not None and name not in stated and _has_builtin_namesake(entry, name):
        return (
            f"{name} (your own)"  # it is being compared with a file in which the name is netspec's
        )
    return name


def _is_shadowed(name: str) -> bool:
    if formats.is_reading_old():
        return _could_be_users_in_old_file(name) and _is_among(name, list(_entries))
    stated = _stated_own_names.get()
    return _is_among(name, [*_entries, *_adopted] if stated is None else stated)


def could_be_misread(entry: Any) -> bool:
    """Whether a program that lacks this entry of the user's would take one of netspec's for it."""
    name = name_of(entry)
    if name is None or is_builtin(entry) or _stated_own_names.get() is not None:
        return False
    return _has_builtin_namesake(entry, name)


def _has_builtin_namesake(entry: Any, name: str) -> bool:
    return _builtin(name, _is_class if isinstance(entry, type) else _is_function) is not None


# From a name to its entry


@contextlib.contextmanager
def meaning(own_names: Sequence[str]) -> Iterator[None]:
    """Within the block, only these names are the user's, both in what is built and in what `to_spec` writes.

    One of them that is not registered is refused. Any other name is netspec's, if netspec has it.
    """
    if not isinstance(own_names, list | tuple) or not all(
        isinstance(name, str) for name in own_names
    ):
        raise expected("a list of registered names", own_names)
    token = _stated_own_names.set(own_names)
    try:
        yield
    finally:
        _stated_own_names.reset(token)


def builtin(name: str) -> Any:
    """netspec's own class or function, whatever the user has registered. Pickles name these."""
    entry = _builtin(name.removeprefix(PREFIX), callable)
    if entry is None:
        raise LoadError(
            f"this pickle holds a {name!r}, which this netspec does not have; upgrade netspec"
        )
    return entry


def registered(name: str) -> Any:
    """The user's entry of exactly this name, or None."""
    return _entries.get(name, _adopted.get(name))


def find_own(name: str, suits: Suits) -> Any:
    """The user's entry in any spelling of this name, or None."""
    return _match(name, _entries, suits)


def require_registered(name: str) -> None:
    """Raises unless a plain `name` means an entry of the user's."""
    if not _is_among(name, list(_entries)):
        raise _not_registered(name)


def _not_registered(name: str) -> SpecError:
    return SpecError(
        f"unknown name {show(name)}: it means a class or function of the writer's own, "
        "which this program must define with @netspec.register"
    )


def classes(base: type = object) -> dict[str, Any]:
    _import_all()
    return _table(functools.partial(_is_class, base=base))


def functions() -> dict[str, Any]:
    return _table(_is_function)


def _table(suits: Suits) -> dict[str, Any]:
    """The entries that suit, each under a name that means it."""
    own = {name: entry for name, entry in _entries.items() if suits(entry)}
    ours = {}
    for name, entry in _builtins.items():
        if suits(entry):
            ours[PREFIX + name if _is_among(name, list(own)) else name] = entry
    return ours | own


def _is_class(entry: Any, base: type = object) -> bool:
    return isinstance(entry, type) and issubclass(entry, base) and hasattr(entry, "to_spec")


def _is_function(entry: Any) -> bool:
    return not isinstance(entry, type)


def find_class(name: Any, base: type = object) -> Any:
    if _is_class(name, base):
        return name
    if not isinstance(name, str):
        raise expected("the name of a type", name)
    cls = find(name, functools.partial(_is_class, base=base))
    if cls is None:
        raise _unknown("type", name, classes(base))
    return cls


def find_function(text: str) -> Any:
    """The function of this name. The name may follow a library's, as in `tf.nn.relu`."""
    text = text.strip()
    function = find(text, _is_function)
    if function is not None:
        return function
    library, name = equivalents.split(text)
    # An old file's name means what it did, whichever library it follows.
    if library and equivalents.is_same_as_ours(library, name) and not formats.is_reading_old():
        function = _builtin(equivalents.our_name(name), _is_function)
        if function is not None:
            return function
    function = find(equivalents.our_name(name), _is_function)
    if function is None:
        raise _unknown("function", name, functions())
    if library and is_builtin(function) and not formats.is_reading():
        raise SpecError(
            f"{show(text)} {equivalents.difference(name)}; "
            f"write {spelling(function)} for netspec's, or register the function that you mean"
        )
    return function


def _unknown(what: str, name: str, known: Mapping[str, Any]) -> SpecError:
    return SpecError(f"{unknown(what, name, known)} (a {what} of your own needs @netspec.register)")


def find(name: str, suits: Suits = callable) -> Any:
    """The entry that a name means here and now, or None."""
    if name.startswith(PREFIX):
        return _builtin(name.removeprefix(PREFIX), suits)
    stated = _stated_own_names.get()
    candidates = _entries
    if formats.is_reading_old():
        own_comes_first = _could_be_users_in_old_file(name)
    elif stated is None:
        own_comes_first = True
    else:
        own_comes_first = _is_among(name, stated)
        candidates = own_entries()
        if own_comes_first and not _is_among(name, list(candidates)):
            raise _not_registered(name)
    own = _match(name, candidates, suits)
    if own is not None and own_comes_first:
        return own
    ours = _builtin(name, suits)
    return own if ours is None else ours


def _could_be_users_in_old_file(name: str) -> bool:
    """A user could then have `Dense` beside netspec's `dense`, but every other spelling meant netspec's."""
    if name in RESERVED:
        return False
    return name in _entries or not _is_among(name, RESERVED)


def _builtin(name: str, suits: Suits) -> Any:
    """By its registered name, or else by its name in Python, as in `DenseLayer`."""
    if name in _builtins and suits(_builtins[name]):
        return _builtins[name]
    if suits is not _is_function:  # every function is registered with `netspec.ops`
        _import_all()
    entry = _match(name, _builtins, suits)
    if entry is None:
        entry = _match(name, {other.__name__: other for other in _builtins.values()}, suits)
    return entry


def _match(name: str, table: Mapping[str, Any], suits: Suits) -> Any:
    """The entry of exactly this name, or else of another spelling of it."""
    if name in table and suits(table[name]):
        return table[name]
    for other, entry in table.items():
        if _fold(other) == _fold(name) and suits(entry):
            return entry
    return None


def _is_among(name: str, names: Sequence[str]) -> bool:
    return _fold(name) in map(_fold, names)


@functools.lru_cache(maxsize=1024)
def _fold(name: str) -> str:
    """A name without regard to case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).lower()


def own_function(function: Any) -> Any:
    """netspec's function for `tf.nn.relu`, `np.tanh` and their like; anything else as it is."""
    name = None if id(function) in _registrations else equivalents.equivalent(function)
    return _builtins[name] if name else function
