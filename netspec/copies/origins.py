"""The notes that each model keeps on what its constructor left behind.

`notes.py` takes them as the constructor returns. Copies and saved files read them to learn which
of a model's objects a second run of the constructor would make again.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

KeyPath = tuple[str, ...]
"""The labels that lead from one object to another, such as `("/critics", "[1]")`."""

next_serial = itertools.count().__next__


class Nth(NamedTuple):
    """Says which model of a constructor's is meant: `Nth("MLP", 1)` is the second `MLP(...)`."""

    class_name: str
    number: int


Turn = tuple[Nth, ...]
"""When a constructor makes a model. With two entries, it is a model that one of its parts makes."""


class Fingerprint(NamedTuple):
    """Enough of a value to tell later whether another is like it.

    Attributes:
        size: An array's shape, the length of a collection or of a model's vector, or a digest of a
            PyTorch module's architecture. None for anything else.
        digest: A checksum of the contents. None if they cannot be read.
    """

    class_name: str
    size: int | tuple[int, ...] | None = None
    digest: object = None

    def has_form_of(self, other: "Fingerprint") -> bool:
        """Whether both have the same class and size, whatever their contents."""
        return self.class_name == other.class_name and self.size == other.size


class Origin:
    """One model's notes.

    Attributes:
        serial: Larger for a model that was made later.
        public: The public attributes that netspec's own code had set.
        fingerprints: One for each thing that the constructor left.
        objects: Weak references to those of the things that have an identity of their own.
        turns: For the parts among those, when the constructor made them.
        kept: A digest of each setting that is kept under its argument's name: `self.rate = rate`.
        borrowed: The containers and arrays that came from the arguments, the class or its module,
            and that others therefore hold too.
        ties: What the constructor gave to an object whose copies do not keep it, such as the loss
            that it gave to an optimizer.
    """

    def __init__(self) -> None:
        self.serial = next_serial()
        self.public: dict[str, Any] = {}
        self.fingerprints: dict[KeyPath, Fingerprint] = {}
        self.objects: dict[KeyPath, Callable[[], Any]] = {}
        self.turns: dict[KeyPath, Turn] = {}
        self.kept: dict[str, int] = {}
        self.borrowed: list[Any] = []
        self.ties: list[Any] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A class's own `__getstate__` may give all of `__dict__`. The notes then start empty."""
        return Origin, ()


def origin(model: object) -> Origin:
    """The model's notes, which are made at the first call."""
    return vars(model).get("_netspec_origin") or vars(model).setdefault("_netspec_origin", Origin())
