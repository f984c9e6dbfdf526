"""The inert records that `pickles.machine` makes where `pickle` would import or call something.

`OrderedDict(a=1)` is read as `Call(Global("collections", "OrderedDict"), entries={"a": 1})`.
"""

from dataclasses import dataclass, field
from typing import Any

Record = Any
"""What the machine gives: a `Global`, a `Call`, a number, text, bytes, None, or a list, tuple or
dict of records. The file decides which, so any may stand where another is expected."""


@dataclass(frozen=True)
class Global:
    """A class or function that the file names."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object that `pickle` would make as `function(*args)`, and then fill.

    Attributes:
        function: Mostly a `Global`. cloudpickle also calls the results of other calls.
        state: What `__setstate__` would be given. Mostly it is the dict of attributes.
        items: What would be appended or added to the object.
        entries: What would be set in it by key.
    """

    function: Record
    args: Record = ()
    state: Record = None
    items: list[Record] = field(default_factory=list)
    entries: dict[Record, Record] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The name of the class or function, without its module; "" unless it is a `Global`."""
        return self.function.name if isinstance(self.function, Global) else ""

    @property
    def package(self) -> str:
        """The top-level package of the class or function, such as "numpy"; "" if it has no name."""
        return self.function.module.partition(".")[0] if self.name else ""

    def __repr__(self) -> str:
        return f"<{self.function if self.name else 'object'}>"


PERSISTENT = Global("pickle", "persistent_object")
"""The `function` of a `Call` for something that lies outside the pickle. Its argument is the id."""

_QUICK_TO_HASH = (str, bytes, float, bool, type(None), Global, Call)


def safe_key(key: Record) -> Record:
    """`key` if it is safe to use in a dict, or else a `Call` around it, which hashes by identity.

    Hashing tuples that share their parts takes exponential time, and huge integers can be chosen so
    that they all collide.
    """
    parts = key if type(key) is tuple and len(key) <= 16 else (key,)
    for part in parts:
        is_small_integer = type(part) is int and part.bit_length() <= 60
        if not is_small_integer and not isinstance(part, _QUICK_TO_HASH):
            return Call(Global("builtins", "key"), (key,))
    return key
