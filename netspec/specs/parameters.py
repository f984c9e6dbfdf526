"""What a constructor's parameters say about the text of a spec, before anything is built.

YAML alone cannot tell whether `1e3` is a number or a name, or whether a key with nothing after it
was meant as null. The parameter that the key stands for can. `type_name` is the `type` of the
mapping that the key is in, which may be any value or None.
"""

import typing
from collections.abc import Iterator, Sequence
from inspect import Parameter
from typing import Any

from netspec.copies.serializable import Serializable
from netspec.core import key_order, naming, plain, registry
from netspec.core.kinds import NAME, Kind
from netspec.core.signature import Signature, without_none


def takes_text(type_name: Any, key: str) -> bool:
    """Whether this argument of the named class is annotated as text, or as a list of texts."""
    for signature in _signatures(type_name):
        if key in signature.parameters:
            return _is_text(signature.parameters[key].annotation)
    return False


def _is_text(annotation: Any) -> bool:
    """Whether an annotation means `str` or a sequence of `str`, with or without None."""
    annotation = without_none(annotation)
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is typing.Annotated:
        inner, *metadata = arguments
        if inner is str and any(isinstance(kind, Kind) for kind in metadata):
            return NAME in metadata  # another kind may take more than text, such as `true`
        return _is_text(inner)
    if origin in (list, tuple, Sequence):
        return bool(arguments) and all(item is ... or _is_text(item) for item in arguments)
    return annotation is str


def null_replaces_default(type_name: Any, key: str) -> bool:
    """Whether passing None as the named class's argument `key` may differ from omitting it."""
    is_passed_on = False
    for signature in _signatures(type_name):
        if key in signature.parameters:
            default = signature.parameters[key].default
            return default is not None and default is not Parameter.empty
        if signature.var_keyword:
            is_passed_on = True
    # A key that goes into `**kwargs` has an unknown default. These three are the spec's own keys.
    return is_passed_on and key not in ("incoming", key_order.KEY, naming.KEY)


def _signatures(type_name: Any) -> Iterator[Signature]:
    """The signature of the named class, then those of the parents that its `**kwargs` may reach.

    There are none if no class has that name.
    """
    if not isinstance(type_name, str):
        return
    cls = registry.find(type_name, lambda entry: isinstance(entry, type))
    if cls is None:
        return
    for owner in cls.__mro__:
        if issubclass(owner, Serializable) and owner is not Serializable:
            signature = plain.signature_of(owner)
            yield signature
            if not signature.var_keyword:
                return


def is_network(argument: str) -> bool:
    """Whether an argument takes a network, and so in a group a shared network's name."""
    return argument.endswith("network")
