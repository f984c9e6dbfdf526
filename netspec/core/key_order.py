"""The order of the keys in a spec's mappings, as lists, which no tool that sorts keys disturbs."""

from collections.abc import Iterator, Mapping
from typing import Any

from netspec.core.errors import at, expected
from netspec.core.kinds import is_list
from netspec.core.signature import Arguments, Signature

KEY = "key_order"
SCHEMA = {"type": "object", "additionalProperties": {"type": "array"}}


def stated(signature: Signature, arguments: Arguments) -> dict[str, Any]:
    """The entry that a spec of these arguments needs, if any."""
    orders = {
        field: list(map(str, keys))
        for field, _, keys in _mappings(signature, arguments)
        if len(keys) > 1
    }
    return {KEY: orders} if orders and KEY not in signature.parameters else {}


def applied(signature: Signature, arguments: Arguments, orders: Any) -> Arguments:
    """Reorders in place. A mapping that has been given other keys since is a new one, and stays as it is written."""
    if orders is None:
        return arguments
    if not isinstance(orders, Mapping) or not all(map(is_list, orders.values())):
        with at(KEY):
            raise expected(
                "the keys of each mapping as a list, such as {heads: [value, cost]}", orders
            )
    for field, mapping, keys in _mappings(signature, arguments):
        by_text, order = {str(key): key for key in keys}, list(map(str, orders.get(field, ())))
        if sorted(order) == sorted(by_text):
            for key in map(by_text.get, order):
                mapping[key] = mapping.pop(key)
    return arguments


def _mappings(signature: Signature, arguments: Arguments) -> Iterator[tuple[str, Any, list[Any]]]:
    """Each whose order may matter, with its field and keys: in a user's class, any of them, and its `**kwargs`."""
    yield "**", arguments, [name for name in arguments if name not in signature.parameters]
    for name, value in list(arguments.items()):
        if name not in signature.kinds or signature.kinds[name].ordered:
            yield from _within(name, value)


def _within(field: str, value: Any) -> Iterator[tuple[str, Any, list[Any]]]:
    if isinstance(value, Mapping):
        yield field, value, list(value)
    if isinstance(value, Mapping | list | tuple):
        for key, item in list(value.items() if isinstance(value, Mapping) else enumerate(value)):
            yield from _within(f"{field}.{key}", item)
