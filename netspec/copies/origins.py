"""The notes that each model keeps on what its constructor left behind.

`notes.py` takes them as the constructor returns. Copies and saved files read them to learn which
of a model's objects a second run of the constructor would make again.

Stored pickles name `Nth` and `Origin`, so neither may be renamed or moved.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

KeyPath = tuple[str, ...]
"""The labels that lead from one object to another, such as `("/critics", "[1]")`."""

next_serial = itertools.count().__next__


class Nth(NamedTuple):
    """Picks one model that a constructor makes: `Nth("MLP", 1)` is its second `MLP(...)`."""

    class_name: str
    number: int


Turn = tuple[Nth, ...]
"""When a constructor makes a model.

`(Nth("Critic", 0), Nth("MLP", 1))` is the second `MLP` that the first `Critic` makes in its turn.
"""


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
        fingerprints: By path, the fingerprint of each value that the constructor left.
        objects: Weak references to the values whose identity matters, unlike a number's or list's.
        turns: For each model among `objects` that the constructor made, when it did so.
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
        """Pickles as empty notes, since weak references do not pickle.

        A pickler meets an `Origin` itself only if a class's own `__getstate__` gives all of
        `__dict__`.
        """
        return Origin, ()


def origin(model: object) -> Origin:
    """The `Origin` in the model's `__dict__`. The first call puts an empty one there."""
    return vars(model).get("_netspec_origin") or vars(model).setdefault("_netspec_origin", Origin())
