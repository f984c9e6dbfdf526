"""Makes a model's state fit for any pickler.

The state goes through the caller's own pickler, so it keeps its sharing and cycles with the rest of the
pickle. Only a leaf that cannot travel is exchanged for a stand-in, as are the containers on the way to
it. Most such stand-ins say: run the constructor again, and take what it leaves at this place.
"""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core import pickling, registry
from netspec.core.copies import tensorflow
from netspec.core.copies.attributes import has_insides, is_ours
from netspec.core.copies.birth import made_by
from netspec.core.copies.contents import is_code, is_opaque, models_in, places, text
from netspec.core.copies.reach import Node, Reach
from netspec.core.copies.reductions import Reduction, same
from netspec.core.copies.rerun import Call, Remade, captured_by, carried, run_constructor
from netspec.core.copies.resources import is_resource
from netspec.core.copies.stand_ins import StandIn, stand_in_for, tag_of
from netspec.core.errors import NetspecError, printable, show
from netspec.core.nests import ATOMS, leaves, map_leaves
from netspec.core.stateful import Origin, Stateful, Way, arguments_of, is_model, live_variables, origin


class Rerun(StandIn):
    """The first entry of a record. It arrives as a `Remade`, or as None if the constructor need not run.

    Attributes:
        call: None if the copy has been constructed already.
        attributes: Those of the record.
        ways: By id, where the constructor left each object that still exists.
    """

    def __init__(self, model: Any, call: Call | None, attributes: dict[str, Any]) -> None:
        super().__init__(model)
        self.call = call
        self.attributes = attributes
        self.made = made_by(model)
        self.ways = {id(value): way for way, value in self.made.items()}
        self.is_needed = False

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = copy.deepcopy(self.original, memo)
        memo[id(twin)] = twin  # its constructor may enter it in a registry that is yet to be copied
        remade = memo[id(self)] = self.reduction.function(*copy.deepcopy(self.reduction.arguments, memo))
        if remade is not None:
            remade.__setstate__(copy.deepcopy(self.reduction.state, memo))
        return remade


# While an object is being pickled, its parts may refer to what its constructor made.
_makers = weakref.WeakValueDictionary[int, Rerun]()


class End:
    """The last entry of a record. Once the pickler is here, the model's parts have all been pickled."""

    def __init__(self, rerun: Rerun) -> None:
        self._rerun = rerun

    def __reduce__(self) -> tuple[Any, ...]:
        for key in self._rerun.ways:
            if _makers.get(key) is self._rerun:
                _makers.pop(key, None)
        return same, (None,)


@dataclass
class _LeftToConstructor:
    """Takes the place of an attribute that cannot travel and need not."""

    way: Way


class _CannotTravel(Exception):
    def __init__(self, leaf: Any, way: Way | None) -> None:
        self.leaf = leaf
        self.way = way


def prepared(model: Any, state: Any, settled: Container[int] = ()) -> Any:
    """What `model.__getstate__()` gave, with stand-ins where they are needed."""
    while True:
        departure = _Departure(model, state, settled)
        try:
            return departure.prepare()
        except _CannotTravel as failure:
            if not departure.leave_to_constructor(failure.way):
                raise _refusal(model, failure) from None


def _refusal(model: Any, failure: _CannotTravel) -> NetspecError:
    place = f"the attribute {printable(text(failure.way))} of this" if failure.way else "this"
    return NetspecError(
        f"cannot copy {place} {type(model).__name__}: {show(failure.leaf)} does not pickle, and the constructor "
        "did not make it; make it there, or name its attribute in the class's resource_attributes"
    )


class _Departure:
    def __init__(self, model: Any, state: Any, settled: Container[int]) -> None:
        self._model = model
        self._state = state
        self._reach = Reach(settled, (StandIn, End, Origin, pickling.Packed, _LeftToConstructor))
        self._reach.explore(state)
        self._in_state = {key: node.value for key, node in self._reach.nodes.items()}
        # A class's own `__getstate__` may leave netspec's record out, and then no constructor runs.
        self._rerun = next((x for x in self._in_state.values() if isinstance(x, Rerun) and x.original is model), None)
        self._given = {id(x.entry): x for x in self._in_state.values() if isinstance(x, pickling.Packed)}
        self._substitutes: dict[int, Any] = {}
        self._unplanned: list[tuple[StandIn, Node]] = []

    def prepare(self) -> Any:
        self._keep_captured_arrays_shared()
        state = self._substitute(self._state)
        self._plan_all()
        if self._rerun and (self._rerun.is_needed or self._constructor_matters(self._rerun)):
            self._plan_rerun(self._rerun)
            self._plan_all()
        return state

    def _keep_captured_arrays_shared(self) -> None:
        """joblib writes an array anew wherever it meets it, which would part a closure from an attribute."""
        functions = filter(inspect.isfunction, self._rerun.made.values() if self._rerun else ())
        for value in (x for function in functions for x in captured_by(function).values()):
            if type(value) is np.ndarray and not value.dtype.hasobject:
                self._reach.require_stand_in(value)

    def leave_to_constructor(self, way: Way | None) -> bool:
        """Gives up the attribute where `way` starts, if it is a named resource or a cache."""
        name = way[0][1:] if way else ""
        is_cache = isinstance(getattr(type(self._model), name, None), functools.cached_property)
        attributes = self._rerun.attributes if self._rerun else {}
        if name not in attributes or not (is_cache or name in self._model.resource_attributes):
            return False
        if isinstance(attributes.pop(name), _LeftToConstructor):
            return False
        if (f"/{name}",) in origin(self._model).marks:
            attributes[name] = _LeftToConstructor((f"/{name}",))
        return True

    # What each object is exchanged for

    def _substitute(self, value: Any) -> Any:
        if type(value) in ATOMS or not (node := self._reach.explore(value)).needs_stand_in:
            return value
        if id(value) not in self._substitutes:
            self._substitutes[id(value)] = self._new_substitute(node)
        return self._substitutes[id(value)]

    def _new_substitute(self, node: Node) -> Any:
        value = node.value
        if isinstance(value, StandIn | End):
            return value
        if type(value) is tuple:
            return tuple(map(self._substitute, value))
        if isinstance(value, pickling.Packed):  # an argument, which goes as code unless a constructor made it
            return self._substitute(value.entry) if self._maker_of(value.entry) else value
        if not self._maker_of(value) and (id(value) in self._given or _goes_by_name(value)):
            return self._given.get(id(value)) or pickling.Packed(value)
        self._unplanned.append((stand_in := stand_in_for(value), node))
        return stand_in

    def _plan_all(self) -> None:
        while self._unplanned:
            stand_in, node = self._unplanned.pop()
            is_leaf = node.reduction is None or _is_indivisible(node.value)
            stand_in.reduction = self._for_leaf(node.value) if is_leaf else self._for_holder(node)

    def _for_holder(self, node: Node) -> Reduction:
        """The object as pickle would make it, from the substitutes of its parts."""
        assert node.reduction is not None
        plain, swap = node.reduction, self._substitute
        if plain.only_fills_in() and (shell := self._from_constructor(node.value, Remade.shell)):
            return Reduction(shell.function, shell.arguments, swap(plain.state))
        arguments = tuple(map(swap, plain.arguments))
        pairs = [(swap(key), swap(item)) for key, item in plain.pairs]
        return Reduction(swap(plain.function), arguments, swap(plain.state), list(map(swap, plain.items)), pairs)

    def _for_leaf(self, value: Any) -> Reduction:
        if isinstance(value, Origin):
            return self._for_origin(value)
        if isinstance(value, _LeftToConstructor):
            return self._at(value.way, value)
        return (
            self._for_tensorflow(value)
            or self._from_constructor(value, Remade.take)
            or self._by_value(value)
            or self._at(self._present_ways.get(id(value)), value)
        )

    def _maker_of(self, value: Any) -> Rerun | None:
        return self._rerun if self._rerun and id(value) in self._rerun.ways else _makers.get(id(value))

    def _from_constructor(self, value: Any, method: Callable[..., Any]) -> Reduction | None:
        """The counterpart of an object that a constructor made."""
        maker = self._maker_of(value)
        if maker is None:
            return None
        maker.is_needed = True
        return Reduction(method, (maker, maker.ways[id(value)]))

    def _at(self, way: Way | None, leaf: Any) -> Reduction:
        """Whatever the constructor leaves where this leaf is now, such as None for a file that is opened later."""
        if way is None or self._rerun is None or way not in origin(self._model).marks:
            raise _CannotTravel(leaf, way or self._nearest_way(leaf))
        self._rerun.is_needed = True
        return Reduction(Remade.take, (self._rerun, way))

    @functools.cached_property
    def _present_ways(self) -> dict[int, Way]:
        found = list(places(self._model, lambda value: not is_model(value)))
        return {id(value): way for way, value in reversed(found)}

    def _nearest_way(self, leaf: Any) -> Way | None:
        """The way to something that holds a leaf which only pickle sees."""
        nodes = [self._reach.nodes[id(leaf)]]
        for node in nodes:
            if id(node.value) in self._present_ways:
                return self._present_ways[id(node.value)]
            nodes += [holder for holder in node.holders if not any(holder is x for x in nodes)]
        return None

    def _by_value(self, leaf: Any) -> Reduction | None:
        """A function or the like that no constructor made goes by cloudpickle. What it shares stays shared."""

        def refer(value: Any) -> Any:
            is_shared = id(value) in self._state_alone and value is not leaf and not callable(value)
            return self._substitute(value) if is_model(value) or is_shared or self._maker_of(value) else None

        if isinstance(leaf, Stateful | np.ndarray):  # a layer, or see `_keep_captured_arrays_shared`
            return Reduction(same, (leaf,))
        if not callable(leaf) and not is_ours(type(leaf)):
            return None
        try:
            payload, outside = pickling.dumps(leaf, refer)
        except Exception:  # an object may refuse to be pickled with any error
            return None
        if not outside and callable(leaf):
            return Reduction(same, (pickling.Packed(leaf),))
        return Reduction(pickling.revive, (payload, None, outside))

    @functools.cached_property
    def _state_alone(self) -> set[int]:
        """The ids of what the state holds, short of the insides of its leaves."""
        found = {id(self._state)}
        nodes = [self._reach.explore(self._state)] if type(self._state) not in ATOMS else []
        for node in nodes:
            is_whole = node.reduction is None or (node.needs_stand_in and _is_indivisible(node.value))
            parts = {id(x): x for x in ([] if is_whole else node.reduction.parts()) if type(x) not in ATOMS}  # type: ignore[union-attr]
            nodes += [self._reach.nodes[key] for key in parts.keys() - found]
            found.update(parts)
        return found

    def _for_tensorflow(self, value: Any) -> Reduction | None:
        if tensorflow.is_variable(value) and id(value) in self._variables:
            holder, key = self._variables[id(value)]
            return Reduction(tensorflow.variable_of, (self._substitute(holder), key))
        if not (tensorflow.is_variable(value) or tensorflow.is_layer(value) or tensorflow.is_optimizer(value)):
            return None
        made = self._from_constructor(value, Remade.take)
        if tensorflow.is_optimizer(value):
            made = made or Reduction(tensorflow.new_optimizer, self._substitute(tensorflow.blank_like(value)))
            trained = self._substitute(tuple(tensorflow.trained_by(value)))
            return Reduction(tensorflow.fill_optimizer, (StandIn(value, made), trained, tensorflow.numbers_of(value)))
        if made is None:
            return Reduction(same, (value,))
        if tensorflow.is_layer(value):
            return Reduction(tensorflow.fill_layer, (StandIn(value, made), tensorflow.layer_state(value)))
        return Reduction(tensorflow.assigned, (StandIn(value, made), value.numpy()))

    @functools.cached_property
    def _variables(self) -> dict[int, tuple[Any, int | str]]:
        """By id, the variables that belong to a model or a Keras layer, each with that and its key there."""
        layers = [x for _, x in places(self._model) if tensorflow.is_layer(x)]
        found: dict[int, Any] = {id(x): (layer, i) for layer in layers for i, x in enumerate(layer.variables)}
        for model in models_in(self._model).values():
            found |= {id(x): (model, name) for name, x in live_variables(model).items()}
        return found

    def _for_origin(self, notes: Origin) -> Reduction:
        alive = {way: reference() for way, reference in notes.objects.items()}
        objects = {way: x for way, x in alive.items() if x is not None and id(x) in self._in_state}
        turns = {way: turn for way, turn in notes.turns.items() if way in objects}
        marks = {way: tuple(mark) for way, mark in notes.marks.items()}
        return Reduction(carried, (marks, turns, {way: self._substitute(x) for way, x in objects.items()}))

    # The constructor's run

    def _constructor_matters(self, rerun: Rerun) -> bool:
        """Whether it must run, and before the attributes arrive, though none of those takes anything from it."""
        model = self._model
        if has_insides(type(model)) and not ATOMS.issuperset(map(type, rerun.attributes.values())):
            return True
        if origin(model).ties or any(self._reach.explore(x).needs_stand_in for x in rerun.made.values()):
            return True
        # A model that was given this one may run its own constructor, which must not find an empty object.
        others = (x for x in self._in_state.values() if is_model(x) and x is not model)
        dependents = (x for x in others if any(given is model for given in leaves(arguments_of(x))))
        return any(has_insides(type(x)) or origin(x).ties or origin(x).objects for x in dependents)

    def _plan_rerun(self, rerun: Rerun) -> None:
        _makers.update(dict.fromkeys(rerun.ways, rerun))
        turns = origin(self._model).turns if rerun.call else {}
        parts = {way: part for way, part in rerun.made.items() if way in turns}
        tags = [(way, turns[way], tag_of(part)) for way, part in parts.items()]
        functions = {way: x for way, x in rerun.made.items() if inspect.isfunction(x)}
        captured = {way: self._captured(function) for way, function in functions.items()}
        state = {"parts": list(parts.values()), "captured": {way: x for way, x in captured.items() if x}}
        call = map_leaves(self._substitute, rerun.call)
        rerun.reduction = Reduction(run_constructor, (self._model, call, tags), state)

    def _captured(self, function: Any) -> dict[str, Any]:
        """What a closure holds, less the code that its counterpart has anyway."""
        found = {}
        for name, value in captured_by(function).items():
            members = list(leaves(value))
            if not members or not all(is_code(x) or isinstance(x, type) for x in members):
                found[name] = self._substitute(value)
        return found


def _goes_by_name(value: Any) -> bool:
    """Whether it is a class, or a function that is registered or stands at the top of a script."""
    if isinstance(value, type) or registry.name_of(value) is not None:
        return True
    return inspect.isfunction(value) and "<" not in value.__qualname__ and not value.__closure__


def _is_indivisible(value: Any) -> bool:
    """Whether it is a library's and travels whole or not at all, as a `tf.function` or an `Event` does."""
    is_container = hasattr(type(value), "__wrapped__")  # a `tf.Module` wraps each dict and list
    return is_opaque(value) and not is_container and (is_resource(value) or callable(value))
