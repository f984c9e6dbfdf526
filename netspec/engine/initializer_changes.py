"""Which parameters a clone leaves at their first values, because an initializer has changed.

A clone keeps its source's values. But in `policy.clone(init_std=0.1)` the user plainly wants the
new first value, and in `policy.clone(output_W_init="zeros")` of an untrained policy too. These
functions take the pairs of names that would be copied, the clone's to the source's, and drop some.
"""

from collections.abc import Collection
from typing import Any

from netspec.core.errors import SpecError
from netspec.engine.graph import Graph
from netspec.layers.base import declared_params
from netspec.layers.dense import ParamLayer
from netspec.layers.initializers import ConstantInitializer

Pairs = dict[str, str]


def without_changed_constants(pairs: Pairs, graph: Graph, source: Graph) -> Pairs:
    """Drops each `param` layer that now starts at another number, as a standard deviation may."""
    source_initializers = _initializers(source)
    kept = dict(pairs)
    for layer in graph.layers:
        name = graph.full_name(layer, "param")
        if not isinstance(layer, ParamLayer) or name not in pairs:
            continue
        initializer = declared_params(layer)["param"].initializer
        is_number = isinstance(initializer, ConstantInitializer) and initializer.value.ndim == 0
        if is_number and initializer != source_initializers[pairs[name]]:
            del kept[name]
    return kept


def without_changed_initializers(
    pairs: Pairs, graph: Graph, source: Graph, overridden: Collection[str], is_trained: bool
) -> Pairs:
    """Follows overridden options such as `hidden_W_init`.

    If the source still has its first values, the parameters whose initializer changed are dropped,
    and so drawn anew. If it `is_trained`, all are kept, and the option serves only parameters that
    are new in the clone. If there are none of those, it raises.
    """
    options = sorted(name for name in overridden if name.endswith("_init"))
    if not options:
        return pairs
    ours = _initializers(graph)
    theirs = _initializers(source)
    unchanged = {name: other for name, other in pairs.items() if ours[name] == theirs[other]}
    if not is_trained:
        return unchanged
    has_new_params = len(pairs) != len(ours)
    if unchanged != pairs and not has_new_params:
        raise SpecError(
            "would have no effect, since a clone keeps the values; for new ones, "
            f"use netspec.build(model.to_spec(), {options[0]}=...)",
            (options[0],),
        )
    return pairs


def _initializers(graph: Graph) -> dict[str, Any]:
    """Each parameter's initializer, by its full name."""
    initializers = {}
    for layer in graph.layers:
        for name, param in declared_params(layer).items():
            initializers[graph.full_name(layer, name)] = param.initializer
    return initializers
