"""What a kind of value is, and what the writer and the reader of a file do for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from netspec.copies.stateful import Way
from netspec.core.errors import NetspecError, show

Node = dict[str, Any]
"""A value as JSON data. Its `kind` says how to read the rest."""


@dataclass(frozen=True)
class Place:
    """Where a value lies.

    Attributes:
        owner: The model in whose attributes it lies. None in a checkpoint's item that is no model.
        prefix: What a message or a tensor's name calls that model, or that item.
        way: From the model or the item to the value.
        is_state: Whether it is in what a model's `_get_state` gave, which is plain and held still.
    """

    owner: Any
    prefix: str
    way: Way = ()
    is_state: bool = False

    def at(self, label: str) -> "Place":
        return Place(self.owner, self.prefix, (*self.way, label), self.is_state)

    @property
    def name(self) -> str:
        return (self.prefix.removesuffix("/") + "".join(self.way)).removeprefix("/")


class Unholdable(NetspecError):
    """A file cannot hold a value, or could not bring it back."""

    way_out = "to leave it to the constructor, name it in its class's resource_attributes, or else use pickle"

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place = place


class Writer(Protocol):
    def write(self, value: Any, place: Place) -> Any:
        """Any value as JSON data."""

    def add_tensor(self, array: NDArray[Any], place: Place) -> str:
        """Keeps an array as a tensor of the file, and gives its name."""

    def was_made(self, value: Any) -> bool:
        """Whether a constructor made this very object."""

    def was_given(self, value: Any) -> bool:
        """Whether it is among a model's arguments."""

    def has_counterpart(self, value: Any, place: Place) -> bool:
        """Whether the reader will have an object like this one to restore in place."""

    def require_counterpart(self, value: Any, place: Place) -> None: ...

    def made_like(self, value: Any) -> Node | None:
        """A reference to an object of the same class and form that a constructor makes."""

    def note_weights(self, array: NDArray[Any], place: Place) -> None:
        """Says that training could not go on if these numbers held NaN."""

    def at_the_end(self, task: Callable[[], object]) -> None: ...

    def reference_to(self, variable: Any) -> Node | None:
        """A node for a variable that the file holds, as itself or in a model, a layer or a module."""


class Reader(Protocol):
    @property
    def is_in_model(self) -> bool:
        """Whether it is reading a model's attributes."""

    def may_write(self, existing: Any) -> bool:
        """False for a container or an array that a constructor took from elsewhere, and that others hold too."""

    def read(self, node: Any, existing: Any = ...) -> Any:
        """The value of a node; `existing` if that could be restored in place."""

    def made(self, reference: Node) -> Any:
        """The object for what `Writer.made_like` gave, or ABSENT."""

    def tensor(self, name: str) -> NDArray[Any]: ...

    def begin(self, node: Node, value: Any) -> None:
        """Announces the object for a node before its content is read, which may lead back to it."""

    def on_failure(self, undo: Callable[[], object]) -> None: ...

    def at_the_end(self, task: Callable[[], object]) -> None: ...

    def referenced(self, node: Node) -> Any:
        """The variable for what `Writer.reference_to` gave, or None if that is not being restored."""


class Kind:
    """One kind of value.

    Attributes:
        has_identity: Whether one that lies in two places must come back as one.
    """

    name: str
    has_identity = True

    def takes(self, value: Any) -> bool:
        raise NotImplementedError

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        raise NotImplementedError

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        """`existing` is ABSENT if the reader has nothing for this place."""
        raise NotImplementedError


class Accessed(Kind):
    """An object whose state is read and set through methods of its own. It is restored in place."""

    def get_state(self, value: Any) -> Any:
        """A copy, as data that a file can hold."""
        raise NotImplementedError

    def set_state(self, value: Any, state: Any) -> None:
        raise NotImplementedError

    def can_take(self, value: Any, state: Any) -> bool:
        return self.takes(value)

    def make(self, node: Node, state: Any) -> Any:
        """A new one, for a kind that can be made from nothing."""
        raise cannot_make(node["class"])

    def write(self, value: Any, place: Place, writer: Writer) -> Node:
        if type(self).make is Accessed.make:
            writer.require_counterpart(value, place)
        return self.write_state(value, place, writer)

    def write_state(self, value: Any, place: Place, writer: Writer) -> Node:
        return {
            "class": type(value).__name__,
            "state": writer.write(self.get_state(value), place.at(".state")),
        }

    def read(self, node: Node, existing: Any, reader: Reader) -> Any:
        state = reader.read(node["state"])
        if self.can_take(existing, state):
            require_class(node["class"], existing)
            before = self.get_state(existing)
            reader.on_failure(lambda: self.set_state(existing, before))
        else:
            existing = self.make(node, state)
        self.set_state(existing, state)
        return existing


def cannot_make(name: Any) -> NetspecError:
    return NetspecError(
        f"a spec cannot describe this {show(name)}; make one and pass it to restore"
    )


def require_class(name: Any, value: Any) -> None:
    becomes = getattr(type(value), "cls_to_become", None) or type(
        value
    )  # a lazy module of PyTorch's
    if name not in (type(value).__name__, becomes.__name__):
        raise NetspecError(f"it was a {show(name)}, but a {type(value).__name__} was given")
