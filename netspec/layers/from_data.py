"""Passes over a batch that set some parameters, each layer seeing the output of those already set."""

from collections.abc import Callable
from typing import Any

from netspec import ops
from netspec.layers.base import Layer, Params
from netspec.layers.evaluate import Evaluation
from netspec.layers.normalization import BatchNormLayer
from netspec.ops import Array

Rule = Callable[[Layer, Params, Array], tuple[Params, Params]]
"""From a layer, its parameters and its input: the values to run it with in this pass, and those to store."""


def batch_statistics(layer: Layer, params: Params, x: Array) -> tuple[Params, Params]:
    if not isinstance(layer, BatchNormLayer):
        return {}, {}
    found = layer._batch_statistics(x)
    return found, {name: layer.decay * params[name] + (1 - layer.decay) * value for name, value in found.items()}


def unit_scale(scale: float) -> Rule:
    def rule(layer: Any, params: Params, x: Array) -> tuple[Params, Params]:
        found = layer._from_data(params, x, scale) if hasattr(layer, "_from_data") else {}
        return ({name: ops.cast(value) for name, value in found.items()},) * 2

    return rule


def run(evaluation: Evaluation, inputs: list[Any], rule: Rule, valids: Array | None) -> dict[str, Array]:
    """The values to store, by full name. Rows where `valids` is 0 do not count."""
    stored: dict[str, Array] = {}
    if valids is not None:  # in the order in which the layers see rows
        valids = ops.reshape(ops.transpose(valids, (1, 0)) if evaluation.program.cells else valids, (-1,)) > 0

    def visit(layer: Layer, params: Params, x: Array, *others: Array) -> Params:
        used, kept = rule(layer, params, x if valids is None else x[valids]) if params else ({}, {})
        stored.update(evaluation.program.graph.full_names(layer, kept))
        return {**params, **used}

    evaluation.visit = visit
    evaluation(inputs)
    return stored
