"""A model's record in a pickle. `copy.deepcopy` goes the same way, and `arrival` reads it."""

import copy
from contextvars import ContextVar
from typing import Any

from netspec.copies import construction, pickling, tensorflow
from netspec.copies.arrival import Record
from netspec.copies.attributes import is_ours, own_attributes
from netspec.copies.birth import made_by
from netspec.copies.departure import prepared
from netspec.copies.reductions import same
from netspec.copies.rerun import Call
from netspec.copies.stand_ins import End, Rerun, tag_of
from netspec.copies.stateful import arguments_of, held, is_model, origin, settings_of
from netspec.core import formats, naming
from netspec.core.errors import NetspecError
from netspec.core.nests import leaves
from netspec.core.signature import snapshot

_attributes_only: ContextVar[Any] = ContextVar("attributes_only", default=None)


def reduce(model: Any) -> tuple[Any, ...]:
    """What `__reduce_ex__` gives."""
    if construction.is_constructing(model):
        return same, (_Unfinished(model),)
    state = model.__getstate__()
    tags = () if model._stateless else (tag_of(model),)
    is_plain = (
        not has_hooks(model)
        and "rerun" not in state
        and all(map(_is_ours, leaves(state["arguments"])))
    )
    return (
        pickling.new,
        (pickling.packed(type(model)), *tags),
        state if is_plain else prepared(model, state),
    )


def _is_ours(argument: Any) -> bool:
    """Whether it is one of netspec's own descriptions, classes or functions, which need no closer look."""
    if isinstance(argument, pickling.Packed):
        return argument.is_builtin
    return hasattr(argument, "_identity")


class _Unfinished:
    """A model whose constructor is running. If that copies a part which refers back to it, the two share it."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._model

    def __reduce__(self) -> Any:
        raise NetspecError(
            f"this {type(self._model).__name__} cannot be pickled until its constructor has returned"
        )


def record_of(model: Any) -> Record:
    """What `Serializable.__getstate__` gives."""
    if tensorflow.is_layer(model):
        raise NetspecError(
            f"cannot copy a {type(model).__name__}, which is a Keras layer; hold that as an attribute"
        )
    call = None if _attributes_only.get() is model else _call_of(model)
    record: Record = {"version": formats.FORMAT_VERSION}
    if model._stateless:
        return record | (call or {})
    attributes = own_attributes(model)
    if attributes or not is_ours(type(model)):
        rerun = Rerun(model, call, attributes)
        notes = {} if is_ours(type(model)) else {"origin": origin(model)}
        record |= {"rerun": rerun, "attributes": attributes, **notes}
    if call is not None:
        with held([model]):
            record |= call | {"state": pickling.detached(model._get_state())}
    return record | {"end": End(record["rerun"])} if "rerun" in record else record


def _call_of(model: Any) -> Call:
    call = {"arguments": pickling.packed(snapshot(arguments_of(model)))}
    if settings := settings_of(model):
        call["settings"] = settings
    if not is_ours(type(model)):
        parts = [] if model._stateless else [x for x in made_by(model).values() if is_model(x)]
        call["own_names"] = naming.own_names([model, *parts])
    return call


def has_hooks(model: Any) -> bool:
    """Whether its class has a `__getstate__` or `__setstate__` of its own."""
    methods = [getattr(type(model), name, None) for name in ("__getstate__", "__setstate__")]
    return all(methods) and any(
        getattr(x, "__module__", "") != "netspec.copies.serializable" for x in methods
    )


def attributes_state(model: Any) -> Any:
    """`model.__getstate__()`, with neither arguments nor values: for a copy that has those already."""
    token = _attributes_only.set(model)
    try:
        return model.__getstate__()
    finally:
        _attributes_only.reset(token)


def set_attributes_state(model: Any, state: Any) -> None:
    """Takes what `attributes_state` gave. A class's own hooks may copy all of `__dict__`, but not the records."""
    arguments, notes = arguments_of(model), origin(model)
    model.__setstate__(state)
    vars(model).update(_init_arguments=arguments, _netspec_origin=notes)


def as_if_pickled(record: Record, model: Any) -> Record:
    """For `model`, a record that came straight from another's `__getstate__`, and so still holds that one's layers."""
    source = record["rerun"].original
    memo = {id(x): x for x in leaves(record["arguments"]) if is_model(x)} | {id(source): model}
    return copy.deepcopy(prepared(source, record), memo)
