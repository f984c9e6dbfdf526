"""Makes a model's state fit for any pickler.

The state goes through the caller's own pickler, so it keeps its sharing and cycles with the rest of
the pickle. Only a leaf, an object that cannot be pickled, is exchanged for a stand-in, as are the
containers on the way to it. A stand-in pickles as its reduction, which is a recipe for the copy.
For an agent with `self.io = {"lock": Lock(), "steps": 7}`, the pickle then says:

    remade = run_constructor(agent, arguments)
    agent.io = {"lock": remade.take(("/io", "[lock]")), "steps": 7}

`substitution.py` finds what needs a stand-in. This module plans what each one arrives as, with
`leaves.py` for the leaves, and whether the constructor must run.

A `Reduction` is like what `__reduce__` returns; to "plan" a stand-in is to give it one. An object's
"substitute" is what the pickler gets for it: the object itself, or its stand-in. A `Rerun` is the
stand-in for the `run_constructor` call above. A "part" is a model that this model's constructor
made, and a "record" is the dict from a model's `__getstate__`.
"""

import functools
import inspect
import types
from collections.abc import Container
from typing import Any

from netspec.copies.attributes import has_internals
from netspec.copies.contents import is_code
from netspec.copies.key_paths import format_path
from netspec.copies.leaves import CannotTravel, reduce_leaf
from netspec.copies.notes import argument_objects, parts_of
from netspec.copies.origins import KeyPath, origin
from netspec.copies.reductions import Reduction
from netspec.copies.rerun import Captured, Part, Remade, captured_by, run_constructor
from netspec.copies.resources import named_resources
from netspec.copies.stand_ins import Rerun, tag_of
from netspec.copies.stateful import Stateful, arguments_of, is_model
from netspec.copies.substitution import LeftToConstructor, Substitution
from netspec.core.errors import NetspecError, printable, show
from netspec.core.nests import ATOMS, leaves, map_leaves


def with_stand_ins(model: Stateful, state: Any, settled: Container[int] = ()) -> Any:
    """Returns `state`, from `model.__getstate__()`, with stand-ins for what does not pickle.

    If nothing can replace an object, its attribute is dropped from `state` where that is allowed
    (see `_drop_optional_attribute`). Otherwise this raises a `NetspecError`.

    Args:
        settled: The ids of objects that have their copies already, as in `deepcopy`'s memo.
    """
    while True:  # each failed try drops one attribute from `state`, or raises
        substitution = Substitution(model, state, settled)
        try:
            return _substitute_state(substitution)
        except CannotTravel as failure:
            if not _drop_optional_attribute(substitution, failure.path):
                raise _cannot_copy_error(model, failure) from None


def _substitute_state(substitution: Substitution) -> Any:
    """Returns the state with its stand-ins, and gives each of them its reduction.

    If loading must run the constructor, the state's `Rerun` gets that call as its reduction.
    Otherwise it is loaded as None.
    """
    state = substitution.substitute(substitution.state)
    _plan_stand_ins(substitution)
    rerun = substitution.rerun
    if rerun and (rerun.is_needed or _constructor_must_run(substitution, rerun)):
        rerun.announce()
        rerun.reduction = _reduce_rerun(substitution, rerun)
        _plan_stand_ins(substitution)  # for the arguments and closures that the run adds
    return state


def _plan_stand_ins(substitution: Substitution) -> None:
    """Gives each queued stand-in its reduction, which may queue more."""
    while substitution.unplanned:
        stand_in, node = substitution.unplanned.pop()
        usual = node.reduction
        if usual is None or (not usual.is_supplied and substitution.is_indivisible(node.value)):
            stand_in.reduction = reduce_leaf(substitution, node.value)
        else:
            stand_in.reduction = _reduce_holder(substitution, node.value, usual)


def _reduce_holder(substitution: Substitution, holder: object, usual: Reduction) -> Reduction:
    """How to pickle an object that holds a leaf: as `usual`, with a substitute for each piece.

    If the constructor made the object, and `usual` only sets the state of an empty instance, that
    state goes into the object that the copy's constructor makes.
    """
    substitute = substitution.substitute
    if usual.only_fills_in():
        shell = substitution.from_constructor(holder, Remade.shell)
        if shell:
            return Reduction(shell.function, shell.arguments, substitute(usual.state))
    return Reduction(
        arguments=tuple(map(substitute, usual.arguments)),
        pairs=[(substitute(key), substitute(item)) for key, item in usual.pairs],
        function=substitute(usual.function),
        state=substitute(usual.state),
        items=list(map(substitute, usual.items)),
    )


# The constructor's second run


def _constructor_must_run(substitution: Substitution, rerun: Rerun) -> bool:
    """Whether loading must run the constructor first, though no stand-in needs an object of it."""
    model = substitution.model
    has_objects = any(type(value) not in ATOMS for value in rerun.attributes.values())
    if has_internals(type(model)) and has_objects:  # which may refer to the internals
        return True
    if origin(model).ties:  # such as the loss that it gives to an optimizer
        return True
    # It made something that does not pickle, which a part's record may ask for later.
    if any(substitution.reach.explore(x).needs_stand_in for x in rerun.made.values()):
        return True
    # A model that was given this one may run its own constructor, and must not find this one empty.
    others = [x for x in substitution.in_state if is_model(x) and x is not model]
    return any(_was_given(other, model) and _may_run_constructor(other) for other in others)


def _was_given(model: Stateful, argument: object) -> bool:
    """Whether this very object is among the model's arguments, or in a list or dict there."""
    return any(given is argument for given in leaves(arguments_of(model)))


def _may_run_constructor(model: Stateful) -> bool:
    """Whether loading this model might run its constructor. It errs on the side of yes."""
    return has_internals(type(model)) or bool(origin(model).ties or origin(model).objects)


def _reduce_rerun(substitution: Substitution, rerun: Rerun) -> Reduction:
    """How to pickle `rerun`: as the call `run_constructor(model, call, parts)`.

    That call returns a `Remade`. Its `__setstate__` then gets the present variables of each closure
    that the constructor made, to write into the copy's new closures.
    """
    model = substitution.model
    parts = parts_of(model) if rerun.call else {}
    turns = origin(model).turns
    # Each tag is a stand-in here, and arrives as the list that `Part` describes.
    tagged = [Part(path, turns[path], tag_of(part)) for path, part in parts.items()]  # type: ignore[arg-type]
    captured = {}
    for path, function in rerun.made.items():
        if inspect.isfunction(function) and (variables := _captured_data(substitution, function)):
            captured[path] = variables
    # The parts are listed so that each gets its values right after the run, before any attribute.
    state = {"parts": list(parts.values()), "captured": captured}
    call = map_leaves(substitution.substitute, rerun.call)
    return Reduction(run_constructor, (model, call, tagged), state)


def _captured_data(substitution: Substitution, function: types.FunctionType) -> Captured:
    """The substitutes of a closure's variables, except those that hold only functions or classes.

    The closure that the constructor's second run makes has those functions and classes anyway.
    """
    data = {}
    for name, value in captured_by(function).items():
        members = list(leaves(value))
        is_only_code = members and all(is_code(x) or isinstance(x, type) for x in members)
        if not is_only_code:
            data[name] = substitution.substitute(value)
    return data


# What cannot travel


def _drop_optional_attribute(substitution: Substitution, path: KeyPath | None) -> bool:
    """Drops the attribute at which `path` starts, if a copy can do without it.

    That is so of a cached property, and of a name in the class's `resource_attributes`. This
    changes the record's attributes in place, so the next try of `with_stand_ins` goes without the
    attribute. If the constructor sets it, a `LeftToConstructor` takes its place, and the copy gets
    the constructor's value. Returns whether another try is worthwhile.
    """
    model = substitution.model
    if not path or substitution.rerun is None:
        return False
    attributes = substitution.rerun.attributes  # the very dict that the record holds
    name = path[0].removeprefix("/")
    is_cache = isinstance(getattr(type(model), name, None), functools.cached_property)
    if name not in attributes or not (is_cache or name in named_resources(model)):
        return False
    dropped = attributes.pop(name)
    if isinstance(dropped, LeftToConstructor):  # it was given up before, and that did not help
        return False
    attribute_path = path[:1]
    is_set_by_constructor = attribute_path in origin(model).fingerprints
    if is_set_by_constructor:
        attributes[name] = LeftToConstructor(attribute_path)
    return True


def _cannot_copy_error(model: Stateful, failure: CannotTravel) -> NetspecError:
    """The error that tells the user which argument or attribute does not pickle, and what to do."""
    name = printable(format_path(failure.path or ()))
    if id(failure.leaf) in argument_objects(model):
        place = f"the argument {name} of this"
        advice = "have the constructor make it"
    else:
        place = f"the attribute {name} of this" if name else "this"
        advice = (
            f"{failure.reason}; to do without, name its attribute in the class's "
            "resource_attributes"
        )
    return NetspecError(
        f"cannot copy {place} {type(model).__name__}: "
        f"{show(failure.leaf)} does not pickle; {advice}"
    )
