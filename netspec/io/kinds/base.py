"""What a kind of value is, and what it may ask of a file's writer and reader."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from netspec.copies.attributes import ABSENT
from netspec.copies.origins import KeyPath
from netspec.copies.stateful import Stateful
from netspec.core.errors import NetspecError, show
from netspec.io.fit import require_class
from netspec.io.inventory import Inventory
from netspec.io.schema import HasBirthplace, HasClass, Node, Stored, Tensors

Fields = TypeVar("Fields")
"""The `TypedDict` of the fields that a kind adds to its node."""


class Place(NamedTuple):
    """Where a value lies. It names tensors and errors, and tells what the constructor left there.

    Attributes:
        owner: The model in whose attributes it lies. None within a checkpoint's item that is no
            model, and within a model's state.
        prefix: The name of that model, or of that item.
        path: From the model or the item to the value.
        is_state: Whether it lies in what a model's `_get_state` gave. That is plain data, shares
            nothing, and is locked until the file is written.
    """

    owner: Stateful | None
    prefix: str
    path: KeyPath = ()
    is_state: bool = False

    def at(self, *labels: str) -> "Place":
        """The place of something within the value here, as in `place.at("[0]")`."""
        return Place(self.owner, self.prefix, self.path + labels, self.is_state)

    @property
    def name(self) -> str:
        """Such as `critics[1]/history[0]`."""
        return (self.prefix.removesuffix("/") + "".join(self.path)).removeprefix("/")


class Unholdable(NetspecError):
    """A file cannot hold the value at a place, or could not bring it back."""

    way_out = (
        "to leave it to the constructor, name it in its class's resource_attributes, "
        "or else use pickle"
    )

    def __init__(self, place: Place, problem: str) -> None:
        super().__init__(problem)
        self.place = place


class Writer(Protocol):
    """`writing.FileWriter`, as the code that it calls sees it.

    Attributes:
        inventory: The file's models, and what their constructors made.
        tensors: Those of the file so far, by name.
        spoilt: The places of weights that hold NaN, and of models that hold NaN or infinity.
    """

    inventory: Inventory
    tensors: Tensors
    spoilt: list[Place]

    def write(self, value: Any, place: Place) -> Stored:
        """Any value as JSON data. It raises `Unholdable` for what a file could not bring back."""

    def add_tensor(self, array: NDArray[Any], place: Place) -> str:
        """Keeps an array as a tensor of the file, and gives its name."""

    def note_weights(self, array: NDArray[Any], place: Place) -> None:
        """Marks the place as spoilt if these numbers, which training depends on, hold NaN."""

    def has_counterpart(self, value: Any, place: Place) -> bool:
        """Whether the reader will have an object like this one, to restore it into."""

    def require_counterpart(self, value: Any, place: Place) -> None:
        """Raises `Unholdable` unless `has_counterpart`."""

    def is_written(self, value: Any) -> bool:
        """Whether this very object has a node already."""

    def leave_out(self, values: Iterable[Any]) -> None:
        """Has these objects written as resources, wherever they are met from now on."""

    def reference_to(self, variable: Any) -> Node | None:
        """A node for a variable that the file holds, as itself or in a model, layer or module."""

    def at_the_end(self, task: Callable[[], object]) -> None:
        """Runs `task` once all values have been written."""


class Reader(Protocol):
    """`reading.FileReader`, as the code that it calls sees it."""

    @property
    def is_in_model(self) -> bool:
        """Whether it is reading what a model holds, and not a checkpoint's item of another kind."""

    def read(self, node: Stored, existing: Any = ABSENT) -> Any:
        """The value of a node: `existing` itself, if that could be restored in place."""

    def take_tensor(self, name: str) -> NDArray[Any]:
        """The array for what `Writer.add_tensor` gave. Each can be taken once."""

    def may_write(self, existing: Any) -> bool:
        """False for a container or array that a constructor took from a class, module or caller."""

    def made_for(self, reference: HasBirthplace) -> Any:
        """What the reader's constructor left at that birthplace, or ABSENT."""

    def announce(self, node: Any, value: Any) -> None:
        """Names the object for a node before its content is read, which may lead back to it."""

    def variable_for(self, reference: Stored) -> Any:
        """The variable for what `Writer.reference_to` gave. None if it is not being restored."""

    def on_failure(self, undo: Callable[[], object]) -> None:
        """Runs `undo` if the restore fails later. Call it before each write in place."""

    def at_the_end(self, task: Callable[[], object]) -> None:
        """Runs `task` once all nodes have been read."""


class Kind(Generic[Fields]):
    """One kind of value.

    Attributes:
        name: The `kind` of its nodes.
        has_identity: Whether an object that lies in two places must come back as one.
        must_stay: Whether a caller who passes one to `restore` goes on using that very object.
            The restore then fails rather than give another.
    """

    name: str
    has_identity = True
    must_stay = False

    def takes(self, value: Any) -> bool:
        """Whether the value is of this kind. It must not import a framework."""
        raise NotImplementedError

    def write(self, value: Any, place: Place, writer: Writer) -> Fields:
        """The fields of the value's node."""
        raise NotImplementedError

    def read(self, node: Fields, existing: Any, reader: Reader) -> Any:
        """The value again. `existing` is its counterpart, of any type, or ABSENT."""
        raise NotImplementedError


class StateFields(HasClass, total=False):
    state: Stored


class WithState(Kind[StateFields]):
    """An object whose own methods get and set its state, as a random generator's do.

    Attributes:
        can_be_made: Whether it has `make`. If not, the reader needs a counterpart.
    """

    must_stay = True
    can_be_made = False

    def get_state(self, value: Any) -> Any:
        """A copy of its state, as data that a file can hold."""
        raise NotImplementedError

    def set_state(self, value: Any, state: Any) -> None:
        raise NotImplementedError

    def accepts_state(self, value: Any, state: Any) -> bool:
        """Whether `set_state` can give this object that state."""
        return self.takes(value)

    def make(self, state: Any) -> Any:
        """A new object that accepts this state."""
        raise NotImplementedError

    def write(self, value: Any, place: Place, writer: Writer) -> StateFields:
        if not self.can_be_made:
            writer.require_counterpart(value, place)
        return self.write_state(value, place, writer)

    def write_state(self, value: Any, place: Place, writer: Writer) -> StateFields:
        """As `write`, for a caller who has seen to the counterpart."""
        state = writer.write(self.get_state(value), place.at(".state"))
        return {"class": type(value).__name__, "state": state}

    def read(self, node: StateFields, existing: Any, reader: Reader) -> Any:
        state = reader.read(node["state"])
        if self.accepts_state(existing, state):
            require_class(node["class"], existing)
            value = existing
            before = self.get_state(value)
            reader.on_failure(lambda: self.set_state(value, before))
        elif self.can_be_made:
            value = self.make(state)
        else:
            raise cannot_make(node["class"])
        self.set_state(value, state)
        return value


class OptimizerFields(StateFields, total=False):
    """A reference is what `Writer.reference_to` gave, or None if the file lacks that variable."""

    trained: list[Any]  # a reference to each variable; in PyTorch, a list for each parameter group
    shapes: list[list[list[int]]]  # only in PyTorch: of those variables


class FrameworkOptimizer(Kind[OptimizerFields]):
    """An optimizer of Keras's or PyTorch's, which is always restored in place.

    Its state knows the variables that it trains only by position, so the file also says which they
    are. They may lie anywhere in the file, so the writer and the reader see to them at the end.
    """

    must_stay = True

    def fill(self, node: OptimizerFields, optimizer: Any, reader: Reader) -> None:
        """Ties the optimizer to the restored variables, and sets its state."""
        raise NotImplementedError

    def read(self, node: OptimizerFields, existing: Any, reader: Reader) -> Any:
        if not self.takes(existing):
            raise cannot_make(node["class"])
        require_class(node["class"], existing)
        reader.at_the_end(lambda: self.fill(node, existing, reader))
        return existing


def cannot_make(class_name: str) -> NetspecError:
    return NetspecError(
        f"a spec cannot describe this {show(class_name)}; make one and pass it to restore, "
        "or leave it out and `load` the other items"
    )
