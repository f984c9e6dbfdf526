"""Calls an entry of the table of `operators` for a node, in the way that the table describes."""

import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.defs import OpSchema

from netspec.importers.guards import shortened
from netspec.importers.onnx.operators import KEEP_NUMBERS, Entry
from netspec.importers.onnx.slots import Inputs, Lost, Slot, Type
from netspec.importers.onnx.tensors import NotCovered

# These attributes decide only the results' shapes and dtypes, or the precision on the way.
_NEED_NO_ENTRY = {"allowzero", "keepdims", "num_outputs", "saturate", "sorted", "stash_type", "to"}
_COMPUTED_DTYPES = ("float32", "float64", "int32", "int64", "bool")


def translate(
    entry: Entry,
    schema: OpSchema,
    node: onnx.NodeProto,
    inputs: Inputs,
    types: Sequence[Type | None],
    title: str,
) -> list[Slot]:
    """Calls an entry of the table, and gives its results the types that ONNX has inferred."""
    known = [x for x in types if x]
    operands = [slot.type for slot in inputs if slot and slot.type]
    for dtype in {x.dtype.name for x in known} - set(_COMPUTED_DTYPES):
        if node.op_type not in KEEP_NUMBERS:
            raise NotCovered(f"a result in {dtype}")
    facts = {
        "shape": known[0].shape,
        "shapes": [x.shape for x in known],
        "dtype": known[0].dtype,
        "input_dtype": operands[0].dtype,
    }
    results = []
    if any(math.prod(x.shape) for x in known):
        keywords = _keywords(entry, schema, node, facts)
        result = entry(*(slot.value if slot else None for slot in inputs), **keywords)
        results = result if isinstance(result, list) else [result]

    slots = []
    for place, result_type in enumerate(types):
        if result_type and not math.prod(result_type.shape):
            slots.append(Slot.of(np.empty(result_type.shape, result_type.dtype)))
        elif result_type and place < len(results):
            slots.append(Slot(results[place].reshape(result_type.shape), result_type))
        else:
            problem = f"{node.op_type}, with its output {schema.outputs[place].name}"
            slots.append(Slot(Lost(frozenset({(problem, title)})), result_type))
    return slots


def _keywords(entry: Entry, schema: OpSchema, node: onnx.NodeProto, facts: dict[str, Any]) -> Any:
    """What the entry takes by keyword. It raises for an attribute that would go unheeded."""
    names, takes_all = _keyword_names(entry)
    defaults = {name: _plain(known.default_value) for name, known in schema.attributes.items()}
    attributes = defaults | {attribute.name: _plain(attribute) for attribute in node.attribute}
    for name, value in attributes.items():
        is_heeded = takes_all or name in names or name in _NEED_NO_ENTRY
        if not is_heeded and value != defaults.get(name):
            raise NotCovered(f"the attribute {shortened(name)}")
    keywords = {name: facts.get(name, attributes.get(name)) for name in names}
    return attributes | keywords if takes_all else keywords


@functools.cache
def _keyword_names(entry: Entry) -> tuple[list[str], bool]:
    """The entry's keyword-only parameters, and whether it takes any other keyword too."""
    parameters = inspect.signature(entry).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return names, any(p.kind is p.VAR_KEYWORD for p in parameters)


def _plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode() for text in value]
    return value.decode() if isinstance(value, bytes) else value
