"""`StandIn`, the dict of attributes that takes the place of a pickled object.

The importers never import a class that a file names. They read the object as a `Call`, a record of
how `pickle` would have made it, and convert that to a `StandIn`.
"""

from typing import Any

from netspec.core.errors import show
from netspec.importers.pickles.records import Call


class StandIn(dict[Any, Any]):
    """What `read_snapshot` returns in place of an object, since it never imports the class.

    It is a dict of the object's attributes. You can read one as `obj["name"]` or as `obj.name`.

    Attributes:
        class_name: The module and name of the original class.
    """

    class_name = ""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return f"<{self.class_name} with {show(list(self))}>"


def stand_in_contents(call: Call) -> list[dict[Any, Any]]:
    """The dicts of records that together give the entries of the `StandIn` for `call`.

    They are the object's attributes, and its own entries if it was a mapping. What has no name goes
    under "__state" (a state that is no dict), "__call_args" (the arguments that made the object)
    and "__items" (its items, if it was a list or a set).
    """
    attributes = []
    unnamed = {}
    if isinstance(call.state, dict):
        attributes.append(call.state)
    elif _is_state_with_slots(call.state):
        attributes += [part for part in call.state if part]
    elif call.state is not None:
        unnamed["__state"] = call.state
    if call.args:
        unnamed["__call_args"] = call.args
    if call.items:
        unnamed["__items"] = call.items
    return [*attributes, call.entries, unnamed]


def _is_state_with_slots(state: object) -> bool:
    """A class with `__slots__` pickles the pair `(__dict__, slots)`, where either may be None."""
    if not isinstance(state, tuple) or len(state) != 2:
        return False
    return all(isinstance(part, dict | None) for part in state)
