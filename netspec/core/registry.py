"""The names that a spec may use. Nothing else is ever imported or called on a spec's behalf.

An entry is a registered class or function. There are two tables of them: netspec's, whose entries
are called builtin, and the user's. `netspec.<name>` always means netspec's entry. A plain name
means the user's entry if there is one that suits the place where the name stands, and else
netspec's. Say that a user has registered the functions `relu` and `dense`:

    nonlinearity: relu            the user's function
    nonlinearity: netspec.relu    netspec's function
    {type: dense}, as a layer     netspec's layer, since a function does not suit that place

A stored file overrules that, so that its names mean what they did when it was written:

- A file of format 3 lists the user's names that it uses, and is written and read within `meaning`.
  Unless it lists `relu`, its `relu` is netspec's, whatever the reader has registered.
- A file of format 1 or 2 has no list. The names in `core.old_names`, such as `relu`, are netspec's
  there, since no user could register them then. `mish` is not among them, so it is the user's if
  the user has registered a `mish`.
"""

import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, overload

from netspec.core import equivalents, formats, old_names
from netspec.core.errors import LoadError, NetspecError, SpecError, expected, show, unknown
from netspec.core.spellings import fold, is_among

T = TypeVar("T", bound=Callable[..., Any])
Table = dict[str, Any]
Suits = Callable[[Any], bool]
"""Whether an entry can stand where a name was written, as a layer's class can among layers."""

PREFIX = "netspec."


class _Registration(NamedTuple):
    name: str
    is_builtin: bool
    entry: Any  # holding it keeps its id from being reused


_builtins: Table = {}
_users: Table = {}
_adopted: Table = {}  # the user's entries that came in a pickle, under a name that netspec has too
_registrations: dict[int, _Registration] = {}  # each entry's first registration, by the entry's id
_unimported: list[str] = []  # netspec's modules whose classes are not in the table yet

# Within `meaning`, the names that the file lists as the user's.
_listed_names: ContextVar[Sequence[str] | None] = ContextVar("listed_names", default=None)


@overload
def register(entry: T, /, *, name: str | None = None) -> T: ...
@overload
def register(entry: str | None = None, /, *, name: str | None = None) -> Callable[[T], T]: ...
def register(entry: Any = None, /, *, name: str | None = None) -> Any:
    """Registers your class or function, so that specs and saved files can refer to it by name.

    Use it as a decorator: `@register`, or `@register("name")`. A class must derive from
    `Serializable`. A function that is written with `netspec.ops` runs in NumPy and in every
    framework. If netspec already uses the name, yours takes priority, and netspec's remains
    available as `netspec.<name>`.
    """
    caller = sys._getframe(1).f_globals.get("__name__", "")
    by_netspec = caller.startswith(PREFIX)
    if entry is None or isinstance(entry, str):
        return functools.partial(_register, name=entry or name, by_netspec=by_netspec)
    return _register(entry, name, by_netspec)


def _register(entry: Any, name: str | None, by_netspec: bool) -> Any:
    """Enters `entry` in a table. It is builtin only if netspec both defines and registers it."""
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
    table = _builtins if is_ours else _users
    # Running a definition again, as a notebook does, replaces it.
    if name in table and _full_name(table[name]) != _full_name(entry):
        holder = _full_name(table[name])
        raise NetspecError(
            f"{name!r} already names {holder}; choose another with register(name=...)"
        )
    table[name] = entry
    _registrations.setdefault(id(entry), _Registration(name, is_ours, entry))
    return entry


def _full_name(entry: Any) -> str:
    module = getattr(entry, "__module__", "")
    name = getattr(entry, "__qualname__", type(entry).__name__)
    return f"{module}.{name}"


def _is_defined_by_netspec(entry: Any) -> bool:
    if isinstance(entry, types.FunctionType):
        module = entry.__globals__.get("__name__")  # `functools.wraps` copies `__module__`
    elif isinstance(entry, type):
        module = entry.__module__
    else:
        module = type(entry).__module__
    return str(module).startswith(PREFIX)


def adopt(entry: Any, name: str) -> None:
    """Registers a user's entry that came in a pickle, unless the user has one of that name.

    It does not take over a name of netspec's, since opening a pickle must not change what specs
    mean in this program.
    """
    if registered(name) is not None:
        return
    table = _users if _find_builtin(name, callable) is None else _adopted
    table[name] = entry
    _registrations.setdefault(id(entry), _Registration(name, False, entry))


def register_later(*modules: str) -> None:
    """Names modules of netspec's that register classes, to be imported when a search needs them."""
    _unimported.extend(modules)


def _import_all() -> None:
    for module in list(_unimported):
        importlib.import_module(module)
    _unimported.clear()


@contextlib.contextmanager
def meaning(own_names: Sequence[str]) -> Iterator[None]:
    """Within the block, only `own_names` mean the user's entries, both in reading and in writing.

    Looking up a listed name that is not registered raises. Any other name is netspec's, if netspec
    has it.
    """
    is_list = isinstance(own_names, list | tuple)
    if not is_list or not all(isinstance(name, str) for name in own_names):
        raise expected("a list of registered names", own_names)
    token = _listed_names.set(own_names)
    try:
        yield
    finally:
        _listed_names.reset(token)


# From an entry to its name


def is_builtin(entry: Any) -> bool:
    """Whether netspec itself registered this class or function."""
    return id(entry) in _registrations and _registrations[id(entry)].is_builtin


def name_of(entry: Any) -> str | None:
    """The first name that `entry` was registered under, whatever it means now. None if never."""
    return _registrations[id(entry)].name if id(entry) in _registrations else None


def spelling(entry: Any) -> str:
    """How a spec writes an entry: `relu`, or `netspec.relu` if a user's `relu` shadows it."""
    name = _registrations[id(entry)].name
    if is_builtin(entry):
        return PREFIX + name if _is_shadowed(name) else name
    listed = _listed_names.get()
    if listed is not None and name not in listed and _has_builtin_namesake(entry, name):
        # The spec is being compared with that of a file in which the name is netspec's.
        return f"{name} (your own)"
    return name


def _is_shadowed(name: str) -> bool:
    """Whether a reader might take the plain name of one of netspec's entries for the user's."""
    if formats.is_reading_old():
        return old_names.could_be_users(name, _users) and is_among(name, _users)
    listed = _listed_names.get()
    return is_among(name, [*_users, *_adopted] if listed is None else listed)


def could_be_misread(entry: Any) -> bool:
    """Whether `entry` is the user's, and a program without it would take netspec's namesake.

    That cannot happen within `meaning`, where the file lists the user's names.
    """
    name = name_of(entry)
    if name is None or is_builtin(entry) or _listed_names.get() is not None:
        return False
    return _has_builtin_namesake(entry, name)


def _has_builtin_namesake(entry: Any, name: str) -> bool:
    """Whether netspec has a class of this name, if `entry` is a class, or else a function."""
    suits = _is_class if isinstance(entry, type) else _is_function
    return _find_builtin(name, suits) is not None


def own_function(function: Any) -> Any:
    """netspec's function for `tf.nn.relu`, `np.tanh` and their like; anything else as it is."""
    name = None if id(function) in _registrations else equivalents.equivalent(function)
    return _builtins[name] if name else function


# From a name to its entry


def find(name: str, suits: Suits = callable) -> Any:
    """The entry that a name means here and now, or None."""
    if name.startswith(PREFIX):
        return _find_builtin(name.removeprefix(PREFIX), suits)
    # The user's entry is taken if `users_wins`, or if netspec has none of this name.
    listed = _listed_names.get()
    if formats.is_reading_old():
        users_table = _users
        users_wins = old_names.could_be_users(name, _users)
    elif listed is not None:
        users_table = own_entries()
        users_wins = is_among(name, listed)
        if users_wins and not is_among(name, users_table):
            raise _not_registered(name)
    else:
        users_table = _users
        users_wins = True
    users_entry = _find_in(users_table, name, suits)
    if users_entry is not None and users_wins:
        return users_entry
    our_entry = _find_builtin(name, suits)
    return users_entry if our_entry is None else our_entry


def find_class(name: Any, base: type = object) -> Any:
    """The subclass of `base` that a name means. If `name` is such a class, it is returned."""
    if _is_class(name, base):
        return name
    if not isinstance(name, str):
        raise expected("the name of a type", name)
    cls = find(name, functools.partial(_is_class, base=base))
    if cls is None:
        raise _unknown("type", name, classes(base))
    return cls


def find_function(text: str) -> Any:
    """The function of this name.

    A library's prefix, as in `tf.nn.relu`, is accepted if that library's function gives the same
    values as netspec's. In a stored file it is always accepted, since the file must still open.
    """
    text = text.strip()
    function = find(text, _is_function)
    if function is not None:
        return function
    library, name = equivalents.split(text)
    # `tf.nn.relu` is netspec's even if the user has a `relu`. In an old file it was the user's.
    if library and equivalents.is_same_as_ours(library, name) and not formats.is_reading_old():
        function = _find_builtin(equivalents.our_name(name), _is_function)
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


def builtin(name: str) -> Any:
    """netspec's own class or function, whatever the user has registered. Pickles name these."""
    entry = _find_builtin(name.removeprefix(PREFIX), callable)
    if entry is None:
        raise LoadError(
            f"this pickle holds a {name!r}, which this netspec does not have; upgrade netspec"
        )
    return entry


def registered(name: str) -> Any:
    """The user's entry of exactly this name, or None. It may have come in a pickle."""
    return _users.get(name, _adopted.get(name))


def find_own(name: str, suits: Suits) -> Any:
    """The user's entry in any spelling of this name, or None."""
    return _find_in(_users, name, suits)


def require_registered(name: str) -> None:
    """Raises unless a plain `name` means an entry of the user's."""
    if not is_among(name, _users):
        raise _not_registered(name)


def _find_builtin(name: str, suits: Suits) -> Any:
    """netspec's entry by its registered name, or else by its name in Python, as in `DenseLayer`."""
    if name in _builtins and suits(_builtins[name]):
        return _builtins[name]
    if suits is not _is_function:  # `import netspec` has registered every function
        _import_all()
    entry = _find_in(_builtins, name, suits)
    if entry is None:
        by_python_name = {other.__name__: other for other in _builtins.values()}
        entry = _find_in(by_python_name, name, suits)
    return entry


def _find_in(table: Table, name: str, suits: Suits) -> Any:
    """The entry of exactly this name, or else of another spelling of it, or None."""
    if name in table and suits(table[name]):
        return table[name]
    for other, entry in table.items():
        if fold(other) == fold(name) and suits(entry):
            return entry
    return None


def _is_class(entry: Any, base: type = object) -> bool:
    return isinstance(entry, type) and issubclass(entry, base) and hasattr(entry, "to_spec")


def _is_function(entry: Any) -> bool:
    return not isinstance(entry, type)


def _unknown(what: str, name: str, known: Mapping[str, Any]) -> SpecError:
    return SpecError(f"{unknown(what, name, known)} (a {what} of your own needs @netspec.register)")


def _not_registered(name: str) -> SpecError:
    return SpecError(
        f"unknown name {show(name)}: it means a class or function of the writer's own, "
        "which this program must define with @netspec.register"
    )


# Whole tables


def own_entries() -> Table:
    """The user's entries, with those that came in pickles."""
    return _adopted | _users


def classes(base: type = object) -> Table:
    """The registered subclasses of `base`, each under a name that means it."""
    _import_all()
    return _all_that_suit(functools.partial(_is_class, base=base))


def functions() -> Table:
    """The registered functions, each under a name that means it."""
    return _all_that_suit(_is_function)


def _all_that_suit(suits: Suits) -> Table:
    """The entries of both tables that suit. A shadowed one of netspec's is `netspec.<name>`."""
    users = {name: entry for name, entry in _users.items() if suits(entry)}
    ours = {}
    for name, entry in _builtins.items():
        if suits(entry):
            spelled = PREFIX + name if is_among(name, users) else name
            ours[spelled] = entry
    return ours | users
