"""Writes a model's record in a pickle: `__reduce_ex__` and `__getstate__`.

A record is a dict of the model's arguments, state and attributes. `arrival.py` has its layout, and
reads it. `copy.deepcopy` goes the same way as a pickle.

Besides those, a record may hold a `Rerun`, which has the constructor run again on loading, and the
model's `Origin`, which says what the constructor left in its attributes. A stateless object, such
as a space, has only arguments. "Builtin" means netspec's own, not Python's.
"""

import copy
from contextvars import ContextVar
from typing import Any, NoReturn

from netspec.copies import construction, pickling, tensorflow
from netspec.copies.arrival import Record
from netspec.copies.attributes import is_ours, own_attributes
from netspec.copies.departure import with_stand_ins
from netspec.copies.notes import made_by
from netspec.copies.origins import origin
from netspec.copies.reductions import same
from netspec.copies.rerun import Call
from netspec.copies.stand_ins import End, Rerun, tag_of
from netspec.copies.stateful import Stateful, arguments_of, held, is_model, settings_of
from netspec.core import formats, naming
from netspec.core.errors import NetspecError
from netspec.core.nests import leaves
from netspec.core.signature import snapshot

# The model whose record is to hold only attributes. `__getstate__` cannot take that as an argument.
_attributes_only: ContextVar[Stateful | None] = ContextVar("attributes_only", default=None)


def reduce(model: Any) -> tuple[Any, ...]:
    """What `__reduce_ex__` gives: how to make an empty object, and the state to fill it with.

    In the state, each object that does not pickle, such as a lock, is replaced by one that does.
    The tag lets all mentions of the model in one pickle load as one object; see `pickling.Tag`.
    """
    if construction.is_constructing(model):
        return same, (_Unfinished(model),)
    state = model.__getstate__()
    cls = pickling.packed(type(model))
    arguments = (cls,) if model._stateless else (cls, tag_of(model))
    if has_hooks(model) or not _holds_only_builtins(state):
        state = with_stand_ins(model, state)
    return pickling.new, arguments, state


def _holds_only_builtins(record: Record) -> bool:
    """Whether a record holds only plain data and netspec's descriptions, classes and functions.

    Such a record always pickles, so it need not be searched for objects that do not.
    """
    return "rerun" not in record and all(map(_is_builtin, leaves(record["arguments"])))


def _is_builtin(argument: object) -> bool:
    """Whether an argument is one of netspec's classes or functions, or a value such as a space."""
    if isinstance(argument, pickling.Packed):
        return argument.is_builtin
    return hasattr(argument, "_identity")  # which marks a `descriptions.Value`


class _Unfinished:
    """Stands for a model whose constructor is still running.

    That constructor may clone a part which refers back to the model. The two then share the model.
    """

    def __init__(self, model: Stateful) -> None:
        self._model = model

    def __deepcopy__(self, memo: dict[int, Any]) -> Stateful:
        return self._model

    def __reduce__(self) -> NoReturn:
        name = type(self._model).__name__
        raise NetspecError(f"this {name} cannot be pickled until its constructor has returned")


def record_of(model: Stateful) -> Record:
    """What `Serializable.__getstate__` gives. Within `attributes_state`, only the attributes.

    The entries are added in the order in which a pickler must load them.
    """
    if tensorflow.is_layer(model):
        raise NetspecError(
            f"cannot copy a {type(model).__name__}, which is a Keras layer; "
            "hold that as an attribute"
        )
    call = None if _attributes_only.get() is model else _call_of(model)
    record = Record(version=formats.FORMAT_VERSION)
    if not model._stateless:
        _add_attributes(record, model, call)
    if call is not None:
        record.update(call)  # type: ignore[typeddict-item]
    if call is not None and not model._stateless:
        with held([model]):
            state = model._get_state()
            if membership := model._pickled_membership():
                record["membership"] = membership
                state = {key: value for key, value in state.items() if key != "params"}
            record["state"] = pickling.detached(state)
    if "rerun" in record:
        record["end"] = End(record["rerun"])
    return record


def _add_attributes(record: Record, model: Stateful, call: Call | None) -> None:
    """Adds the user's attributes, and before them the run of the constructor that they may need."""
    attributes = own_attributes(model)
    is_users_class = not is_ours(type(model))
    if attributes or is_users_class:
        record["rerun"] = Rerun(model, call, attributes)
        record["attributes"] = attributes
    if is_users_class:
        record["origin"] = origin(model)


def _call_of(model: Stateful) -> Call:
    """What a copy needs in order to call the model's constructor as it was called."""
    call = Call(arguments=pickling.packed(snapshot(arguments_of(model))))
    if settings := settings_of(model):
        call["settings"] = settings
    if not is_ours(type(model)):
        parts = [] if model._stateless else list(filter(is_model, made_by(model).values()))
        call["own_names"] = naming.own_names([model, *parts])
    return call


def as_if_pickled(record: Record, model: Stateful) -> Record:
    """Deep-copies a record for `model`, as a pickle and a load would have done.

    It is for a record that was passed straight from another object's `__getstate__`, as in
    `copy.copy`. Models among the arguments stay shared, as a shallow copy would have them.
    """
    original = record["rerun"].original
    memo = {id(given): given for given in leaves(record["arguments"]) if is_model(given)}
    memo[id(original)] = model
    return copy.deepcopy(with_stand_ins(original, record), memo)


# A class's own `__getstate__` and `__setstate__`, which clones and saved files honour too


def has_hooks(model: object) -> bool:
    """Whether its class has a `__getstate__` or `__setstate__` other than `Serializable`'s."""
    methods = [getattr(type(model), name, None) for name in ("__getstate__", "__setstate__")]
    modules = {getattr(method, "__module__", "") for method in methods}
    has_both = all(methods)  # false of a model that is no `Serializable`
    return has_both and modules != {"netspec.copies.serializable"}


def attributes_state(model: Any) -> Any:
    """`model.__getstate__()` without arguments and values, for a copy that has those already."""
    token = _attributes_only.set(model)
    try:
        return model.__getstate__()
    finally:
        _attributes_only.reset(token)


def set_attributes_state(model: Any, state: Any) -> None:
    """Calls `model.__setstate__` with what `attributes_state` gave.

    A class's own `__setstate__` may replace all of `__dict__`, so the recorded arguments and the
    `Origin` are put back afterwards.
    """
    arguments = arguments_of(model)
    notes = origin(model)
    model.__setstate__(state)
    vars(model).update(_init_arguments=arguments, _netspec_origin=notes)
