"""The order of the keys in a spec's mappings, stated in lists.

The order of a Dict space's keys, or of a policy's heads, decides the flat vector, but many tools
sort a mapping's keys. So `core.plain` writes the order beside the mapping, and applies it when it
reads the spec:

    heads: {cost: 1, value: 1}
    key_order: {heads: [value, cost]}
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from netspec.core.errors import at, expected
from netspec.core.kinds import is_list
from netspec.core.signature import Arguments, Signature

KEY = "key_order"
SCHEMA = {"type": "object", "additionalProperties": {"type": "array"}}


class _Ordered(NamedTuple):
    """A mapping among a call's arguments, and those of its keys whose order may matter."""

    field: str  # such as `heads` or `sizes.walk.0`; `**` for the call's own `**kwargs`
    mapping: Any
    keys: list[Any]


def stated(signature: Signature, arguments: Arguments) -> dict[str, Any]:
    """`{"key_order": {...}}` for a spec of these arguments, or `{}` if none is needed."""
    if KEY in signature.parameters:
        return {}
    orders = {}
    for field, _, keys in _ordered_mappings(signature, arguments):
        if len(keys) > 1:
            orders[field] = [str(key) for key in keys]
    return {KEY: orders} if orders else {}


def apply(signature: Signature, arguments: Arguments, orders: Any) -> None:
    """Puts the mappings among `arguments` into the `orders` that a spec states, in place.

    If someone has edited a mapping's keys, the stated order no longer fits, and is ignored.
    """
    if not isinstance(orders, Mapping) or not all(map(is_list, orders.values())):
        with at(KEY):
            what = "the keys of each mapping as a list, such as {heads: [value, cost]}"
            raise expected(what, orders)
    for field, mapping, keys in _ordered_mappings(signature, arguments):
        key_by_text = {str(key): key for key in keys}
        order = [str(key) for key in orders.get(field, ())]
        if sorted(order) == sorted(key_by_text):
            for text in order:
                key = key_by_text[text]
                mapping[key] = mapping.pop(key)  # which moves it to the end


def _ordered_mappings(signature: Signature, arguments: Arguments) -> Iterator[_Ordered]:
    """The `**kwargs`, and the mappings in each argument that has no kind or an `ordered` one."""
    keywords = [name for name in arguments if name not in signature.parameters]
    yield _Ordered("**", arguments, keywords)
    for name, value in list(arguments.items()):
        kind = signature.kinds.get(name)
        if kind is None or (kind.ordered and not kind.dump):
            yield from _mappings_in(value, name)
        elif kind.ordered and value is not None:  # its entries are specs, which state their own
            yield _Ordered(name, value, list(value))


def _mappings_in(value: Any, field: str) -> Iterator[_Ordered]:
    if isinstance(value, Mapping):
        yield _Ordered(field, value, list(value))
        for key, item in list(value.items()):
            yield from _mappings_in(item, f"{field}.{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _mappings_in(item, f"{field}.{index}")
