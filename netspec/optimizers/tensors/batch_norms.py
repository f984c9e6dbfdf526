"""Moves the stored statistics of the batch norms that a loss runs in training mode.

A loss gives only a scalar, so each batch norm reports its batch's moments on the side, to
`BatchNorms.report`. An optimizer calls `reset`, computes the loss, reads `moments`, and puts those
into the vector with `moved_toward` (after a minibatch) or `set_to` (after a whole batch).
"""

from typing import Any, NamedTuple

import numpy as np

from netspec import ops
from netspec.engine.graph import Graph
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers.base import Layer, Params, declared_params
from netspec.layers.normalization import decayed
from netspec.ops import Array
from netspec.ops.transforms.base import Accumulator, Transforms
from netspec.params.joint import renamers_of
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.views import is_target
from netspec.support.arrays import Floats
from netspec.support.ranks import Ranks

Moments = dict[str, Params]
"""The `mean` and `variance` that each batch norm saw, by its parameters' prefix, such as `bn/`."""


class _Tally(NamedTuple):
    """What one batch norm has seen.

    Attributes:
        layer: The batch norm.
        sums: The sums of 1, x and x² over all rows, stacked along a first axis.
    """

    layer: Any
    sums: Accumulator


class BatchNorms:
    """Adds up what the target's batch norms see while the loss runs.

    Sums, unlike means, can be pooled over slices, ranks and several calls in one loss. They are
    added up as the loss runs, so that a call may also stand in a branch or a loop.
    """

    def __init__(self, target: Parameterized, transforms: Transforms) -> None:
        self._transforms = transforms
        self._layout = storage_of(target).layout
        self._renamers = {
            graph_of(member): rename
            for member, rename in renamers_of(target)
            if isinstance(member, LayersPowered)
        }
        self._tallies: dict[str, _Tally] = {}

    @property
    def in_training_mode(self) -> bool:
        """Whether any batch norm ran in training mode while the loss was traced."""
        return bool(self._tallies)

    def report(self, graph: Graph, layer: Layer, moments: Params, row_count: Array) -> None:
        """Adds the moments that a layer found to its sums. They are tensors."""
        if graph not in self._renamers:  # a model other than the target is not trained
            return
        if is_target(graph.layout):  # nor is a group's target network
            return
        prefix = f"{self._renamers[graph](graph.names[layer])}/"
        if prefix not in self._tallies:
            shape = (3, *declared_params(layer)["mean"].shape)
            sums = self._transforms.accumulator(_sums_from, shape=shape)
            self._tallies[prefix] = _Tally(layer, sums)
        backend = self._transforms.backend
        values = (moments["mean"], moments["variance"], backend.floats(row_count))
        self._tallies[prefix].sums.add(*map(backend.stop_gradient, values))

    def reset(self) -> None:
        """Forgets all that the batch norms have seen."""
        for tally in self._tallies.values():
            tally.sums.reset()

    def moments(self, ranks: Ranks) -> Moments:
        """The moments of all rows since `reset`, on all ranks, of each batch norm that saw any."""
        if not self._tallies:
            return {}
        local_sums = {prefix: tally.sums.total() for prefix, tally in self._tallies.items()}
        sums_of_ranks = ranks.gather(local_sums)
        moments: Moments = {}
        for prefix in self._tallies:
            count, total, squares = np.sum([sums[prefix] for sums in sums_of_ranks], axis=0)
            if count.all():
                mean = total / count
                variance = np.maximum(squares / count - mean**2, 0)
                moments[prefix] = {"mean": mean, "variance": variance}
        return moments

    def set_to(self, params: Floats, moments: Moments) -> Floats:
        """A copy of the whole vector, with these moments as its stored statistics."""
        params = params.copy()
        views = self._layout.views(params)
        for prefix, statistics in moments.items():
            for name, value in statistics.items():
                views[prefix + name][...] = value
        return params

    def moved_toward(self, params: Floats, moments: Moments, before_hook: Floats) -> Floats:
        """A copy of the whole vector, with its statistics moved toward these by each layer's decay.

        Statistics that differ from those in `before_hook` stay: the user's hook has moved them.
        """
        present = self._layout.views(params)
        earlier = self._layout.views(before_hook)
        moved: Moments = {}
        for prefix, seen in moments.items():
            stored = {name: present[prefix + name] for name in seen}
            if all(np.array_equal(stored[name], earlier[prefix + name]) for name in seen):
                moved[prefix] = decayed(self._tallies[prefix].layer, stored, seen)
        return self.set_to(params, moved)


def _sums_from(mean: Array, variance: Array, row_count: Array) -> Array:
    """The sums of 1, x and x² over that many rows with these moments, stacked."""
    means = (ops.zeros_like(mean) + 1, mean, variance + mean * mean)
    return row_count * ops.concat([row[None] for row in means], 0)
