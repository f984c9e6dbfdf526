"""Setting parameters from a batch, for `update_statistics` and `initialize_from_data`.

It takes one pass through the graph. Each layer's new values depend on its input, so they are found
just before it runs, and the layers after it already see its changed output.
"""

from collections.abc import Callable, Mapping
from typing import Any

from netspec.engine.evaluate import Evaluation, real_rows
from netspec.engine.graph import Graph
from netspec.layers.base import Layer, Measured, Params
from netspec.layers.members import Members, measured_by_member
from netspec.ops import Array
from netspec.ops.backends.base import Backend

Rule = Callable[[Layer, Params, Array], Measured]
"""Takes a layer, its parameters and its input. Gives the values to run it with in this pass, and
the values to store. Both are empty for a layer that the rule does not concern."""


def values_from_data(
    graph: Graph,
    values: Params,
    backend: Backend,
    feeds: Mapping[Layer, Any],
    rule: Rule,
    valids: Array | None,
) -> dict[str, Array]:
    """The values that `rule` wants stored, by full name. Rows where `valids` is 0 do not count."""
    subgraph = graph.subgraph(graph.outputs, list(feeds))
    counted_rows = None if valids is None else real_rows(subgraph, valids)
    new_values: dict[str, Array] = {}

    def visit(layer: Layer, params: Params, x: Array, *other_inputs: Array) -> Params:
        if not params:
            return params
        rows = x if counted_rows is None else x[counted_rows]
        if isinstance(layer, Members):
            to_run_with, to_store = measured_by_member(rule, layer, params, rows)
        else:
            to_run_with, to_store = rule(layer, params, rows)
        new_values.update(graph.full_names(layer, to_store))
        return {**params, **to_run_with}

    evaluation = Evaluation(subgraph, values, backend, visit=visit)
    evaluation(list(feeds.values()))
    return new_values
