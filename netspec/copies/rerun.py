"""Runs a constructor again for a copy, without harm to what has already been copied.

A copy runs its constructor to get what does not pickle, such as a lock or a closure. The parts (the
models that the constructor makes) may have been loaded by then, and must keep their stored values.

A model has "arrived" once the pickle has loaded it. A part's "maker" is the model whose constructor
makes it. Its "tag" is a list that all its mentions in the pickle share: empty at first, and
`[part]` once the object exists. A "stand-in" is what was pickled in place of a lock or the like; it
is loaded as a call such as `remade.take(("/lock",))`.

Stored pickles name `run_constructor`, `Part`, `Remade` and its methods, and `stored_origin`.
"""

import contextlib
import copy
import sys
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from netspec.copies import construction, pickling
from netspec.copies.attributes import has_internals, is_ours, set_attribute
from netspec.copies.contents import content_of, is_bulk, is_code, put_back
from netspec.copies.key_paths import follow, format_path, models_in, walk
from netspec.copies.notes import is_older, made_by, parts_of, remember
from netspec.copies.origins import Fingerprint, KeyPath, Origin, Turn, origin
from netspec.copies.stateful import (
    Stateful,
    adopt,
    arguments_of,
    is_constructed,
    is_model,
    set_arguments,
)
from netspec.core import formats, registry
from netspec.core.alike import alike
from netspec.core.constructor import check_arguments
from netspec.core.errors import LoadError, show
from netspec.core.nests import ATOMS, leaves, map_leaves
from netspec.core.signature import Arguments

_GLOBAL_GENERATORS = (  # each module, with the functions that get and set its generator's state
    ("random", "getstate", "setstate"),
    ("numpy.random", "get_state", "set_state"),
    ("torch", "get_rng_state", "set_rng_state"),
)

Captured = dict[str, Any]
"""A function's closure variables by name, and its `__defaults__` and `__kwdefaults__`."""


class Call(TypedDict, total=False):
    """How a model was made.

    Attributes:
        arguments: The arguments of its outermost constructor, as `pickling.packed` gives them.
        settings: What `Stateful._stored_settings` gave, if anything.
        own_names: For a class of the user's, the registered names that meant the user's own.
    """

    arguments: Arguments
    settings: Arguments
    own_names: list[str]


class Part(NamedTuple):
    """A model that the constructor makes.

    Attributes:
        path: Where the constructor leaves it.
        turn: When the constructor makes it.
        tag: A list that holds the model if the pickle has delivered it already, and else is empty.
    """

    path: KeyPath
    turn: Turn
    tag: pickling.Tag


def construct(model: Stateful, call: Call) -> bool:
    """Runs the constructor as `call` says, applies its settings, and returns whether it ran.

    It is skipped for a part that its maker's constructor has just made in the same way. That part
    only gets the stored arguments and settings.
    """
    arguments = pickling.unpacked(call["arguments"])
    settings = call.get("settings", {})
    if is_constructed(model):
        adopt(model, settings)
        if not has_internals(type(model)) or _same_structure(arguments_of(model), arguments):
            set_arguments(model, arguments)
            return False
    with formats.reading(formats.FORMAT_VERSION):
        if is_ours(type(model)):
            construct_from(model, arguments)
        else:
            with registry.meaning(call.get("own_names", [])), global_generators_kept():
                construct_harmlessly(model, arguments)
    adopt(model, settings)
    return True


def _same_structure(first: Arguments, second: Arguments) -> bool:
    """Whether two calls build the same model. Seeds and arrays decide only its first values."""

    def comparable(value: object) -> object:
        can_compare = type(value) in ATOMS or callable(value) or isinstance(value, Stateful)
        return value if can_compare else None

    def structure(arguments: Arguments) -> Arguments:
        return map_leaves(comparable, {name: x for name, x in arguments.items() if name != "seed"})

    return alike(structure(first), structure(second))


def construct_from(model: Any, arguments: Arguments) -> None:
    """Calls `__init__` on an existing object. If that ran before, `__dict__` is emptied first.

    Only the object's `Origin` is kept then.
    """
    cls = type(model)
    signature = cls._checked_signature()
    args, kwargs = signature.unbind(check_arguments(cls, signature, arguments))
    if is_constructed(model):  # it must look new, or this call would count as a subclass's
        notes = origin(model)
        vars(model).clear()
        vars(model)["_netspec_origin"] = notes
    cls.__init__(model, *args, **kwargs)


def construct_harmlessly(
    model: Stateful, copied: Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> None:
    """Runs a user's constructor in such a way that it cannot change the `copied` arguments.

    They are exact copies of the original's, and the constructor might draw from a generator, reset
    an environment or set a model's values. So it gets spare copies of them. Models are the
    exception, since its closures must refer to the real ones; what it does to those is undone.
    """
    arguments = dict(copied)
    models = list(models_in(arguments).values())
    memo = {id(given): given for given in models}

    def spare_copy(value: object) -> object:
        if type(value) in ATOMS or isinstance(value, Stateful) or is_code(value):
            return value
        try:
            return copy.deepcopy(value, memo)
        except TypeError:  # a resource, such as its maker's lock
            return value

    spares = map_leaves(spare_copy, arguments)
    with unharmed(models):
        construct_from(model, spares | dict(overrides or {}))
    # The record is to hold the exact copies, not the spare ones.
    exact = dict(zip(map(id, leaves(spares)), leaves(arguments), strict=False))
    set_arguments(model, map_leaves(lambda x: exact.get(id(x), x), arguments_of(model)))


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Restores the global random generators after the block, to undo a constructor's `seed(0)`."""
    with contextlib.ExitStack() as stack:
        for name, getter, setter in _GLOBAL_GENERATORS:
            if module := sys.modules.get(name):
                state = getattr(module, getter)()
                stack.callback(getattr(module, setter), state)
        yield


@contextlib.contextmanager
def unharmed(models: Collection[Stateful]) -> Iterator[None]:
    """Undoes what the block does to these models' states, attributes and containers.

    Attributes that the block adds stay.
    """
    constructed = list(filter(is_constructed, models))
    holders = {}
    for _, value in walk(constructed, lambda value: not is_bulk(value) and not is_code(value)):
        if type(value) not in ATOMS and not is_code(value):
            holders[id(value)] = value
    contents = [(holder, content_of(holder)) for holder in holders.values()]
    inner_models = [x for x in holders.values() if is_model(x) and is_constructed(x)]
    states = [(model, copy.deepcopy(model._get_state())) for model in inner_models]
    try:
        yield
    finally:
        for holder, content in contents:
            put_back(holder, content)
        for model, state in states:
            model._set_state(state)


def run_constructor(model: Stateful, call: Call | None, parts: Sequence[Part]) -> "Remade":
    """Runs the model's constructor, which takes the parts that have arrived and makes the others.

    Each part that it makes is put into its tag. That part's own record comes later in the pickle,
    and fills the object that it finds there. `call` is None for a clone, which is constructed.
    """
    ready = {part.turn: part.tag[0] for part in parts if part.tag}
    with unharmed(ready.values()), construction.offering(model, ready):
        has_run = call is not None and construct(model, call)
    made = parts_of(model)
    _fill_empty_tags(parts, made)
    if has_run:
        _require_parts_taken(model, parts, made)
    return Remade(model)


def _fill_empty_tags(parts: Sequence[Part], made: Mapping[KeyPath, Stateful]) -> None:
    """Puts each part that the constructor `made` into its tag, if it has the stored class."""
    for part in parts:
        new_part = made.get(part.path)
        if not part.tag and type(new_part).__name__ == part.turn[-1].class_name:
            part.tag.append(new_part)


def _require_parts_taken(
    model: Stateful, parts: Sequence[Part], made: Mapping[KeyPath, Stateful]
) -> None:
    """Raises if the constructor made a new part where it should have taken one that had arrived."""
    for part in parts:
        is_direct_part = len(part.turn) == 1  # not a part of a part
        if is_direct_part and part.tag and part.path in made and made[part.path] is not part.tag[0]:
            raise LoadError(
                f"the constructor of this {type(model).__name__} no longer makes "
                f"{show(format_path(part.path))} at the same point, so it cannot take the stored "
                "one; has the class changed?"
            )


class Remade:
    """What a copy's constructor has left, for the stand-ins in the rest of the pickle to take."""

    def __init__(self, model: Stateful) -> None:
        self._model = model
        self._objects = made_by(model)

    def take(self, path: KeyPath) -> Any:
        """The object that the constructor left at `path`."""
        if path in self._objects:
            return self._objects[path]
        try:
            return follow(self._model, path)
        except KeyError:
            raise LoadError(
                f"the stored {type(self._model).__name__} has {show(format_path(path))}, which its "
                "constructor no longer makes; has the class changed?"
            ) from None

    def shell(self, path: KeyPath) -> Any:
        """The object into which the stored state of the object at `path` is to go.

        Usually it is the object that the constructor left there, since threads may be bound to it.
        But if that may be a singleton, which the original holds too, it is a new, empty object.
        """
        value = self.take(path)
        cls: Any = type(value)
        is_age_known = hasattr(cls, "__weakref__")  # `is_older` tracks objects by weak references
        may_be_singleton = not is_age_known or is_older(value, self._model)
        return cls.__new__(cls) if may_be_singleton else value

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Points the variables of each closure that the constructor made at the loaded objects."""
        for path, captured in state["captured"].items():
            function: Any = self._objects.get(path)
            if hasattr(function, "__code__") and not is_older(function, self._model):
                _overwrite_captured(function, captured)


def captured_by(function: types.FunctionType) -> Captured:
    """The variables that a function closes over, and its defaults."""
    captured = {}
    for name, cell in _cells(function).items():
        with contextlib.suppress(ValueError):  # a variable that has not been assigned yet
            captured[name] = cell.cell_contents
    for name in ("__defaults__", "__kwdefaults__"):
        if defaults := getattr(function, name):
            captured[name] = defaults
    return captured


def _overwrite_captured(function: types.FunctionType, captured: Captured) -> None:
    """Replaces what a function has captured, where it still has a variable of that name."""
    cells = _cells(function)
    for name in captured.keys() & captured_by(function).keys():
        if name in cells:
            cells[name].cell_contents = captured[name]
        else:
            set_attribute(function, name, captured[name])


def _cells(function: types.FunctionType) -> dict[str, types.CellType]:
    """The cells of a function's closure, by the name of the variable in each."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def stored_origin(
    fingerprints: dict[KeyPath, tuple[Any, ...]],
    kept: dict[str, int],
    turns: dict[KeyPath, Turn],
    objects: dict[KeyPath, Any],
) -> Origin:
    """Rebuilds the original's `Origin` from a pickle, for a copy whose constructor may not run.

    The arguments are its attributes of the same names; `leaves._reduce_origin` wrote them.
    """
    notes = Origin()
    notes.fingerprints = {path: Fingerprint(*fields) for path, fields in fingerprints.items()}
    notes.kept = kept
    notes.turns = turns
    remember(notes, objects)
    return notes
