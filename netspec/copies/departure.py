"""Makes a model's state fit for any pickler.

The state goes through the caller's own pickler, so it keeps its sharing and cycles with the rest of the
pickle. Only a leaf that cannot travel is exchanged for a stand-in, as are the containers on the way to
it. Most such stand-ins say: run the constructor again, and take what it leaves at this place.
"""

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from netspec.copies import arrays, pickling, tensorflow
from netspec.copies.attributes import has_insides, is_ours, own_attributes
from netspec.copies.birth import given_to, made_by, parts_of
from netspec.copies.contents import is_code, is_opaque, is_row, places, text
from netspec.copies.marks import mark_of
from netspec.copies.reach import Node, Reach
from netspec.copies.reductions import (
    Reduction,
    has_advanced,
    has_gradient_hooks,
    is_bare_model,
    is_of_another_process,
    same,
    with_state,
    with_values,
)
from netspec.copies.rerun import Remade, captured_by, carried, run_constructor
from netspec.copies.resources import is_environment, is_resource, named_resources
from netspec.copies.stand_ins import End, Rerun, StandIn, announced_maker_of, stand_in_for, tag_of
from netspec.copies.stateful import Origin, Stateful, Way, arguments_of, is_model, origin, state_of
from netspec.core import registry
from netspec.core.errors import NetspecError, printable, show
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS, leaves, map_leaves


@dataclass
class _LeftToConstructor:
    """Takes the place of an attribute that cannot travel and need not."""

    way: Way


@dataclass
class _CannotTravel(Exception):
    leaf: Any
    way: Way | None
    reason: str = "no constructor made it"


_NOTES = (StandIn, End, Origin, pickling.Packed, _LeftToConstructor)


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
    leaf, name = failure.leaf, printable(text(failure.way or ()))
    if id(leaf) in given_to(model):
        place, advice = f"the argument {name} of this", "have the constructor make it"
    else:
        place = f"the attribute {name} of this" if name else "this"
        advice = f"{failure.reason}; to do without, name its attribute in the class's resource_attributes"
    return NetspecError(
        f"cannot copy {place} {type(model).__name__}: {show(leaf)} does not pickle; {advice}"
    )


class _Departure:
    def __init__(self, model: Any, state: Any, settled: Container[int]) -> None:
        self._model = model
        self._state = state
        made = made_by(model).values()
        constructed = {*map(id, made), *map(id, leaves(arguments_of(model)))}

        def is_settled(value: Any) -> bool:
            """A script's function that was attached later is left to the pickler, as in any object."""
            return id(value) in settled or (
                _is_script_function(value) and id(value) not in constructed
            )

        self._tied_arrays = arrays.tied_arrays(model, made)
        self._reach = Reach(
            is_settled, lambda value: issubclass(type(value), _NOTES), self._tied_arrays
        )
        self._reach.explore(state)
        self._in_state = {key: node.value for key, node in self._reach.nodes.items()}
        # A class's own `__getstate__` may leave netspec's record out, and then no constructor runs.
        self._rerun = next(
            (x for x in self._in_state.values() if isinstance(x, Rerun) and x.original is model),
            None,
        )
        self._given = {
            id(x.entry): x for x in self._in_state.values() if isinstance(x, pickling.Packed)
        }
        self._substitutes: dict[int, Any] = {}
        self._unplanned: list[tuple[StandIn, Node]] = []

    def prepare(self) -> Any:
        state = self._substitute(self._state)
        self._plan_all()
        if self._rerun and (self._rerun.is_needed or self._constructor_matters(self._rerun)):
            self._plan_rerun(self._rerun)
            self._plan_all()
        return state

    def leave_to_constructor(self, way: Way | None) -> bool:
        """Gives up the attribute where `way` starts, if it is a named resource or a cache."""
        name = way[0][1:] if way else ""
        is_cache = isinstance(getattr(type(self._model), name, None), functools.cached_property)
        attributes = self._rerun.attributes if self._rerun else {}
        if name not in attributes or not (is_cache or name in named_resources(self._model)):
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
        if issubclass(type(value), StandIn | End):
            return value
        if type(value) is tuple:
            return tuple(map(self._substitute, value))
        if isinstance(
            value, pickling.Packed
        ):  # an argument, which goes as code unless a constructor made it
            return self._substitute(value.entry) if self._maker_of(value.entry) else value
        if not self._maker_of(value) and (id(value) in self._given or _goes_by_name(value)):
            return self._given.get(id(value)) or pickling.Packed(value)
        self._unplanned.append((stand_in := stand_in_for(value), node))
        return stand_in

    def _plan_all(self) -> None:
        while self._unplanned:
            stand_in, node = self._unplanned.pop()
            if node.reduction is None or (
                node.reduction.is_pickle_s_own and self._is_indivisible(node.value)
            ):
                stand_in.reduction = self._for_leaf(node.value)
            else:
                stand_in.reduction = self._for_holder(node.value, node.reduction)

    def _is_indivisible(self, value: Any) -> bool:
        """Whether it travels whole or not at all, as a writer, a `tf.function` or an `Event` does."""
        cls = type(value)
        if is_environment(value) or is_ours(
            cls
        ):  # its state travels, unless that is in other processes
            within = self._reach.within(value, lambda node: False)
            return any(is_of_another_process(self._reach.nodes[key].value) for key in within)
        if hasattr(cls, "__wrapped__"):  # a `tf.Module` wraps each dict and list
            return False
        return (is_resource(value) and not is_code(value)) or (is_opaque(value) and callable(value))

    def _for_holder(self, value: Any, plain: Reduction) -> Reduction:
        """The object as pickle would make it, from the substitutes of its parts."""
        swap = self._substitute
        if plain.only_fills_in() and (shell := self._from_constructor(value, Remade.shell)):
            return Reduction(shell.function, shell.arguments, swap(plain.state))
        arguments = tuple(map(swap, plain.arguments))
        pairs = [(swap(key), swap(item)) for key, item in plain.pairs]
        return Reduction(
            swap(plain.function), arguments, swap(plain.state), list(map(swap, plain.items)), pairs
        )

    def _for_leaf(self, value: Any) -> Reduction:
        if isinstance(value, Origin):
            return self._for_origin(value)
        if isinstance(value, _LeftToConstructor):
            return self._at(value.way, value)
        if id(value) in self._tied_arrays:
            return arrays.reduction_of(value, self._tied_arrays, self._substitute)
        if has_advanced(value) or self._has_been_trained(value):
            raise _CannotTravel(value, self._way_to(value), "a new one would start over")
        return (
            self._for_framework(value)
            or self._for_bare_model(value)
            or self._from_constructor(value, Remade.take)
            or self._by_value(value)
            or self._at(self._present_ways.get(id(value)), value)
        )

    def _has_been_trained(self, leaf: Any) -> bool:
        """Whether it is a scripted module of PyTorch's whose values are no longer the first."""
        way = self._rerun.ways.get(id(leaf)) if self._rerun else None
        return is_a(leaf, "torch", "nn", "Module") and origin(self._model).marks.get(
            way or ()
        ) != mark_of(leaf)

    def _maker_of(self, value: Any) -> Rerun | None:
        return (
            self._rerun
            if self._rerun and id(value) in self._rerun.ways
            else announced_maker_of(value)
        )

    def _from_constructor(self, value: Any, method: Callable[..., Any]) -> Reduction | None:
        """The counterpart of an object that a constructor made."""
        maker = self._maker_of(value)
        if maker is None:
            return None
        maker.is_needed = True
        return Reduction(method, (maker, maker.ways[id(value)]))

    def _at(self, way: Way | None, leaf: Any) -> Reduction:
        """Whatever the constructor leaves where this leaf is now, such as None for a file that is opened later."""
        is_argument = self._rerun and self._rerun.call and id(leaf) in given_to(self._model)
        if self._rerun is None or is_argument or way not in origin(self._model).marks:
            raise _CannotTravel(leaf, way or self._way_to(leaf))
        self._rerun.is_needed = True
        return Reduction(Remade.take, (self._rerun, way))

    @functools.cached_property
    def _present_ways(self) -> dict[int, Way]:
        found = list(places(self._model, lambda value: not is_model(value)))
        return {id(value): way for way, value in reversed(found)}

    def _way_to(self, leaf: Any) -> Way | None:
        """For a leaf that only pickle sees, the way to something that holds it."""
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
            return (
                self._substitute(value)
                if is_model(value) or is_shared or self._maker_of(value)
                else None
            )

        # The last are for the pickler of `multiprocessing`, which can hand them to a new process.
        if type(leaf) is object or issubclass(type(leaf), Stateful) or is_of_another_process(leaf):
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
        return self._reach.within(
            self._state, lambda node: node.needs_stand_in and self._is_indivisible(node.value)
        )

    @functools.cached_property
    def _variables(self) -> dict[int, tensorflow.Owned]:
        return tensorflow.variables_within(self._model)

    def _for_framework(self, value: Any) -> Reduction | None:
        """A variable, layer or optimizer of TensorFlow's, or a tensor whose hooks a pickle would drop."""
        if tensorflow.is_variable(value) and id(value) in self._variables:
            holder, key = self._variables[id(value)]
            return Reduction(tensorflow.variable_of, (self._substitute(holder), key))
        if not (tensorflow.holds_numbers(value) or has_gradient_hooks(value)):
            return None
        made = self._from_constructor(value, Remade.take)
        if made is None and tensorflow.is_optimizer(value):
            made = Reduction(
                tensorflow.new_optimizer, self._substitute(tensorflow.blank_like(value))
            )
        if made is None:  # its own pickle must do
            return Reduction(same, (value,))
        fill, *numbers = (
            (with_values, value.detach())
            if has_gradient_hooks(value)
            else tensorflow.filling(value)
        )
        return Reduction(fill, (StandIn(value, made), *map(self._substitute, numbers)))

    def _for_bare_model(self, value: Any) -> Reduction | None:
        """The constructor's counterpart, given the values and the attributes that are plain data."""
        made = self._from_constructor(value, Remade.take) if is_bare_model(value) else None
        if made is None:
            return None
        data = {name: x for name, x in own_attributes(value).items() if is_row(x) or is_row([x])}
        return Reduction(with_state, (StandIn(value, made), copy.deepcopy(state_of(value)), data))

    def _for_origin(self, notes: Origin) -> Reduction:
        alive = {way: reference() for way, reference in notes.objects.items()}
        objects = {
            way: x for way, x in alive.items() if x is not None and id(x) in self._state_alone
        }
        turns = {way: turn for way, turn in notes.turns.items() if way in objects}
        marks = {way: tuple(mark) for way, mark in notes.marks.items()}
        return Reduction(
            carried,
            (marks, notes.kept, turns, {way: self._substitute(x) for way, x in objects.items()}),
        )

    # The constructor's run

    def _constructor_matters(self, rerun: Rerun) -> bool:
        """Whether it must run, and before the attributes arrive, though none of those takes anything from it."""
        model = self._model
        if has_insides(type(model)) and not ATOMS.issuperset(map(type, rerun.attributes.values())):
            return True
        if origin(model).ties or any(
            self._reach.explore(x).needs_stand_in for x in rerun.made.values()
        ):
            return True
        # A model that was given this one may run its own constructor, which must not find an empty object.
        others = (x for x in self._in_state.values() if is_model(x) and x is not model)
        dependents = (x for x in others if any(given is model for given in leaves(arguments_of(x))))
        return any(has_insides(type(x)) or origin(x).ties or origin(x).objects for x in dependents)

    def _plan_rerun(self, rerun: Rerun) -> None:
        rerun.announce()
        parts = parts_of(self._model) if rerun.call else {}
        tags = [(way, origin(self._model).turns[way], tag_of(part)) for way, part in parts.items()]
        functions = {way: x for way, x in rerun.made.items() if inspect.isfunction(x)}
        captured = {way: self._captured(function) for way, function in functions.items()}
        state = {
            "parts": list(parts.values()),
            "captured": {way: x for way, x in captured.items() if x},
        }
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


def _is_script_function(value: Any) -> bool:
    return (
        type(value) is types.FunctionType
        and getattr(sys.modules["__main__"], value.__name__, None) is value
    )


def _goes_by_name(value: Any) -> bool:
    """Whether it is a class, or a function that is registered or stands at the top of a script."""
    if isinstance(value, type) or registry.name_of(value) is not None:
        return True
    return inspect.isfunction(value) and "<" not in value.__qualname__ and not value.__closure__
