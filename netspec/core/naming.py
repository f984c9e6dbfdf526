"""Which of the names in a spec or a stored file are the user's own.

A stored file lists them all, so any other name in it is netspec's, whatever its reader has
registered. A spec is also written by hand, so it lists only those that netspec has too:

    nonlinearity: mish
    own_names: [mish]

A program that has not registered its own `mish` then refuses the spec, and does not use netspec's.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from netspec.core import registry
from netspec.core.errors import at, expected
from netspec.core.kinds import is_list

KEY = "own_names"
SCHEMA = {"type": "array", "items": {"type": "string"}}


def own_names(objects: Any) -> list[str]:
    """The user's registered names that a nest of objects uses: the list for `registry.meaning`.

    It includes the names in the layers that a constructor makes, since loading makes them again.
    """
    entries = registry.own_entries()
    if not entries:
        return []
    used = {id(entry): entry for entry in _callables(objects, enter_objects=True)}
    names = {name for name, entry in entries.items() if id(entry) in used}
    # An entry whose definition has run again since is no longer in the table, but has its name.
    for entry in used.values():
        name = registry.name_of(entry)
        if name is not None and not registry.is_builtin(entry):
            names.add(name)
    return sorted(names)


def stated(values: Any) -> dict[str, list[str]]:
    """`{"own_names": [...]}` for a spec of these classes and functions, or `{}` if none is needed.

    The objects among `values` are passed over, since each one's spec has its own list.
    """
    if not registry.own_entries():
        return {}
    entries = filter(registry.could_be_misread, _callables(values, enter_objects=False))
    names = {registry.spelling(entry) for entry in entries}
    return {KEY: sorted(names)} if names else {}


def require_stated(names: Any) -> None:
    """Raises unless each name in a spec's list is registered."""
    if names is None:
        return
    with at(KEY):
        if not is_list(names):
            raise expected("a list of registered names", names)
        for name in names:
            registry.require_registered(str(name))


def _callables(nest: Any, enter_objects: bool) -> Iterator[Any]:
    """The classes and functions in nested containers.

    With `enter_objects`, also those among the arguments of each `Serializable` there.
    """
    pending = [nest]
    seen: dict[int, Any] = {}  # holding a value keeps its id from being reused
    while pending:
        value = pending.pop()
        if isinstance(value, float | int | str) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Mapping):
            pending.extend(value.values())
        elif isinstance(value, list | tuple):
            pending.extend(value)
        elif hasattr(type(value), "_all_arguments"):
            if enter_objects:
                pending.append(value._all_arguments())
        elif callable(value):
            yield value
