"""Running a constructor again for a copy, and what the copy then takes from it.

Stored pickles name `run_constructor`, `Remade` and its methods, and `carried`: they must stay here.
"""

import contextlib
import copy
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from netspec.copies import construction, pickling
from netspec.copies.attributes import has_insides, is_ours, set_attribute
from netspec.copies.birth import is_older, made_by, remember
from netspec.copies.contents import (
    content_of,
    find,
    is_bulk,
    is_code,
    models_in,
    places,
    put_back,
    text,
)
from netspec.copies.stateful import (
    Mark,
    Origin,
    Stateful,
    Turn,
    Way,
    adopt,
    arguments_of,
    is_constructed,
    is_model,
    origin,
)
from netspec.core import formats, registry
from netspec.core.alike import alike
from netspec.core.errors import LoadError, show
from netspec.core.nests import ATOMS, leaves, map_leaves

Call = dict[str, Any]
"""How a model was made: its `arguments`, and maybe its `settings` and the `own_names` that they use."""

Part = tuple[Way, Turn, list[Any]]
"""Where and when a constructor leaves a model, and that model's tag: see `pickling.new`."""


_GLOBAL_GENERATORS = (
    ("random", "getstate", "setstate"),
    ("numpy.random", "get_state", "set_state"),
    ("torch", "get_rng_state", "set_rng_state"),
)


def construct(model: Any, call: Call) -> bool:
    """Runs the constructor, unless that of the model's maker has run it to the same effect. It tells which."""
    arguments = pickling.unpacked(call["arguments"])
    settings = call.get("settings", {})
    if is_constructed(model):
        adopt(model, settings)
        if not has_insides(type(model)) or alike(
            _structural(arguments_of(model)), _structural(arguments)
        ):
            vars(model)["_init_arguments"] = arguments
            return False
    with formats.reading(formats.FORMAT_VERSION):
        if is_ours(type(model)):
            model._construct(arguments)
        else:
            with registry.meaning(call.get("own_names", [])), global_generators_kept():
                construct_harmlessly(model, arguments)
    adopt(model, settings)
    return True


def _structural(arguments: Mapping[str, Any]) -> Any:
    """The arguments that can be compared, and that decide more than the first values."""

    def comparable(value: Any) -> Any:
        return (
            value
            if type(value) in ATOMS or callable(value) or isinstance(value, Stateful)
            else None
        )

    return map_leaves(comparable, {name: x for name, x in arguments.items() if name != "seed"})


def construct_harmlessly(
    model: Any, copied: Mapping[str, Any], new: Mapping[str, Any] | None = None
) -> None:
    """Runs a constructor on arguments that are exact copies already, and that must stay so.

    It might draw from a generator, reset an environment or set a model's values. So it gets copies of
    the copies; but it gets the models themselves, for its closures, and they are put back afterwards.
    """
    models = list(models_in(copied).values())
    memo = {id(x): x for x in models}

    def expendable(value: Any) -> Any:
        if type(value) in ATOMS or isinstance(value, Stateful) or is_code(value):
            return value
        try:
            return copy.deepcopy(value, memo)
        except TypeError:  # a resource, such as its maker's lock
            return value

    scratch = map_leaves(expendable, dict(copied))
    with unharmed(models):
        model._construct(scratch | dict(new or {}))
    originals = {id(x): y for x, y in zip(leaves(scratch), leaves(dict(copied)), strict=False)}
    vars(model)["_init_arguments"] = map_leaves(
        lambda x: originals.get(id(x), x), arguments_of(model)
    )


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """A constructor that seeds these must not make the running program repeat its draws."""
    with contextlib.ExitStack() as stack:
        for name, getter, setter in _GLOBAL_GENERATORS:
            if module := sys.modules.get(name):
                stack.callback(getattr(module, setter), getattr(module, getter)())
        yield


@contextlib.contextmanager
def unharmed(models: Collection[Any]) -> Iterator[None]:
    """Undoes what the block does to these models' states, attributes and containers."""
    arrived = [model for model in models if is_constructed(model)]
    within = places(arrived, lambda value: not is_bulk(value) and not is_code(value))
    holders = {
        id(value): value for _, value in within if type(value) not in ATOMS and not is_code(value)
    }
    contents = [(holder, content_of(holder)) for holder in holders.values()]
    states = [
        (x, copy.deepcopy(x._get_state()))
        for x in holders.values()
        if is_model(x) and is_constructed(x)
    ]
    yield
    for holder, content in contents:
        put_back(holder, content)
    for model, state in states:
        model._set_state(state)


class Remade:
    """What a copy's constructor has left, for the rest of the pickle to take from."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._objects = made_by(model)

    def take(self, way: Way) -> Any:
        """What the constructor left there."""
        try:
            return self._objects[way] if way in self._objects else find(self._model, way)
        except KeyError:
            raise LoadError(
                f"the stored {type(self._model).__name__} has {show(text(way))}, which its constructor no longer "
                "makes; has the class changed?"
            ) from None

    def shell(self, way: Way) -> Any:
        """An object to be given a stored state: the constructor's own, to which its threads are bound."""
        value = self.take(way)
        cls: Any = type(value)
        is_own = hasattr(cls, "__weakref__") and not is_older(value, self._model)
        return value if is_own else cls.__new__(cls)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Has each closure that the constructor made refer to the objects that arrived."""
        for way, captured in state["captured"].items():
            function = self._objects.get(way)
            if hasattr(function, "__code__") and not is_older(function, self._model):
                _recapture(function, captured)


def captured_by(function: Any) -> dict[str, Any]:
    """The variables that a function closes over, by name, and its defaults."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    variables = {name: x for name, cell in cells for x in content_of(cell).attributes.values()}
    defaults = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}
    return variables | {name: value for name, value in defaults.items() if value}


def _recapture(function: Any, captured: Mapping[str, Any]) -> None:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in captured.keys() & captured_by(function).keys():
        if name in cells:
            cells[name].cell_contents = captured[name]
        else:
            set_attribute(function, name, captured[name])


def run_constructor(model: Any, call: Call | None, parts: Sequence[Part]) -> Remade:
    """Constructs the model from the parts that have arrived, and announces those that it makes."""
    ready = {turn: tag[0] for _, turn, tag in parts if tag}
    with unharmed(ready.values()), construction.offering(model, ready):
        has_run = call is not None and construct(model, call)
    left = made_by(model)
    for way, turn, tag in parts:
        part = left.get(way) if way in origin(model).turns else None
        if not tag and type(part).__name__ == turn[-1][0]:
            tag.append(part)
        elif has_run and tag and len(turn) == 1 and part is not None and part is not tag[0]:
            raise LoadError(
                f"the constructor of this {type(model).__name__} no longer makes {show(text(way))} at the same "
                "point, so it cannot take the stored one; has the class changed?"
            )
    return Remade(model)


def carried(
    marks: dict[Way, Mark], kept: dict[str, int], turns: dict[Way, Turn], objects: dict[Way, Any]
) -> Origin:
    """The original's notes on its constructor, for a copy whose own does not run."""
    notes = Origin()
    notes.marks = {way: Mark(*mark) for way, mark in marks.items()}
    notes.kept = kept
    notes.turns = turns
    remember(notes, objects)
    return notes
