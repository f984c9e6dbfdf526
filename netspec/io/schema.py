"""The types of the JSON record in a saved file or checkpoint.

docs/reference/file-format.md describes it.

A `Record` has a `ModelEntry` for each model, and a `Node` for each other value. These are plain
dicts, written in the order in which their keys were set. A record that was read has passed its
checksum, but may still hold any JSON: `container.damage` turns what that causes into one error.
"""

from typing import Any, NamedTuple, TypedDict

from numpy.typing import NDArray

from netspec.copies.origins import KeyPath

Tensors = dict[str, NDArray[Any]]

SpecPath = list[Any]
"""The keys and list positions that lead to a value in a spec, such as `["critics", 0]`."""

Layout = list[list[Any]]
"""`[name, shape]` for each parameter, in the order of the flat vector."""


class Birthplace(NamedTuple):
    """Where a constructor left an object that it made. The reader finds the counterpart there.

    Attributes:
        maker: The prefix of the model whose constructor it was.
        path: From that model to the object, as the constructor returned.
    """

    maker: str
    path: KeyPath

    def to_json(self) -> list[Any]:
        return [self.maker, list(self.path)]

    @classmethod
    def from_json(cls, data: list[Any]) -> "Birthplace":
        maker, path = data
        return cls(maker, tuple(path))


# These two keys are keywords in Python, so a class body cannot declare them.
HasClass = TypedDict("HasClass", {"class": str}, total=False)
_HasAs = TypedDict("_HasAs", {"as": int}, total=False)


class HasBirthplace(TypedDict, total=False):
    made: list[Any]  # a `Birthplace`, if a constructor made the object


class StoredSpec(TypedDict, total=False):
    spec: dict[str, Any]
    tuples: list[SpecPath]  # the lists in the spec that were tuples


class Node(HasBirthplace, StoredSpec, _HasAs, total=False):
    """A value that JSON has no form for. Each kind in `kinds` adds fields of its own.

    Four kinds only point elsewhere, and the writer and the reader see to them themselves:

        model           the entry with the prefix `name`
        live_variable   the live variable `name` of the model with the prefix `model`
        description     a space, a schedule or the like, which is its `spec`
        same            the object whose node's `id` is this one's `as`, or, with `variable`,
                        that object's variable at this position
    """

    kind: str
    id: int  # only if a `same` node refers to this one
    name: str
    model: str
    variable: int


Stored = Node | str | int | float | bool | None
"""Any value as the record holds it."""


class ModelEntry(HasClass, HasBirthplace, StoredSpec, total=False):
    """One model. Its parameters are the tensors whose names start with its prefix."""

    # How the reader finds or builds the model, and checks that it suits what was stored
    layout: Layout
    binding: dict[str, Any]  # the arguments without which its state would be wrong
    settings: dict[str, Any]  # the options that a model restored in place adopts
    arguments: list[list[Any]]  # `[SpecPath, prefix]` for each model among its arguments

    # What the reader then gives it
    tensors: dict[str, str]  # by parameter: its tensor, if that is a group's or another member's
    state: Stored  # from `_get_state`, without the parameters
    attributes: dict[str, Stored]
    removed: list[str]  # the attributes that were deleted after construction
    as_given: list[str]  # the attributes that are still a constructor's argument
    shapes: dict[str, str]  # with `as_given`: the shape of each array that the constructor left
    own_state: Stored  # in place of the attributes, what its class's own `__getstate__` gave
    hidden: list[str]  # the prefixes of the models that only its closures hold
    captured: list[Stored]  # the other state that only its closures hold


class Record(StoredSpec, total=False):
    """A file's whole record. A saved file has a `spec`, and a checkpoint has `items`."""

    format_version: int
    own_names: list[str]  # the registered names that mean a class or function of the user's
    models: dict[str, ModelEntry]  # by prefix
    metadata: dict[str, Any]
    step: int
    items: dict[str, Stored]
    spoilt: list[str]  # the items that hold NaN


def model_node(prefix: str) -> Node:
    return {"kind": "model", "name": prefix}


def resource_node() -> Node:
    """Tells the reader to keep whatever it has at that place."""
    return {"kind": "resource"}
