"""Passes over a batch that set some parameters, each layer seeing the output of those already set."""

from collections.abc import Callable
from typing import Any

from netspec.engine.evaluate import Evaluation, real_rows
from netspec.layers.base import Layer, Params
from netspec.ops import Array

Rule = Callable[[Layer, Params, Array], tuple[Params, Params]]
"""From a layer, its parameters and its input: the values to run it with in this pass, and those to store."""


def run(
    evaluation: Evaluation, inputs: list[Any], rule: Rule, valids: Array | None
) -> dict[str, Array]:
    """The values to store, by full name. Rows where `valids` is 0 do not count."""
    stored: dict[str, Array] = {}
    if valids is not None:
        valids = real_rows(evaluation.program, valids)

    def visit(layer: Layer, params: Params, x: Array, *others: Array) -> Params:
        used, kept = rule(layer, params, x if valids is None else x[valids]) if params else ({}, {})
        stored.update(evaluation.program.graph.full_names(layer, kept))
        return {**params, **used}

    evaluation.visit = visit
    evaluation(inputs)
    return stored
