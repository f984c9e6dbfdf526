"""Moving the stored statistics of the batch norms that a loss runs in training mode."""

from typing import Any, NamedTuple

import numpy as np

from netspec.core.imports import tf
from netspec.engine.graph import Graph
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers.base import Layer, Params
from netspec.layers.normalization import decayed
from netspec.ops import Array
from netspec.params.parameterized import Parameterized, storage_of
from netspec.support.arrays import Floats
from netspec.support.ranks import Ranks


class _Tally(NamedTuple):
    """Of one batch norm.

    Attributes:
        prefix: What its parameters' names start with in the target.
        sums: A variable with three rows: for each channel, the sums of 1, x and x² over all rows.
    """

    layer: Any
    prefix: str
    sums: Any


class BatchNorms:
    """Adds up what the target's batch norms see while the loss runs.

    Sums pool over slices, ranks and several calls in one loss. They are variables, so that a call
    may also stand in a branch or a loop.
    """

    def __init__(self, target: Parameterized) -> None:
        self._layout = storage_of(target).layout
        self._prefixes = _prefixes_of(target)
        self._tallies: dict[str, _Tally] = {}

    @property
    def in_training_mode(self) -> bool:
        """Whether a trace of the loss has run any so."""
        return bool(self._tallies)

    def report(self, graph: Graph, layer: Layer, found: Params, rows: Array) -> None:
        """Adds a batch's moments, within a graph. A model other than the target is not trained."""
        if graph not in self._prefixes:
            return
        prefix = f"{self._prefixes[graph]}{graph.names[layer]}/"
        if prefix not in self._tallies:
            with tf.init_scope():
                sums = tf.Variable(np.zeros((3, layer.input_shape[-1])), trainable=False)
            self._tallies[prefix] = _Tally(layer, prefix, sums)
        mean = tf.cast(found["mean"], tf.float64)
        square = tf.cast(found["variance"], tf.float64) + mean**2
        terms = tf.cast(rows, tf.float64) * tf.stack([tf.ones_like(mean), mean, square])
        self._tallies[prefix].sums.assign_add(tf.stop_gradient(terms))

    def reset(self) -> None:
        for tally in self._tallies.values():
            tally.sums.assign(np.zeros(tally.sums.shape))

    def moments(self, ranks: Ranks) -> dict[str, Params]:
        """The mean and variance that each has seen since `reset`, on all ranks, by its prefix."""
        if not self._tallies:
            return {}
        everyone = ranks.gather({prefix: x.sums.numpy() for prefix, x in self._tallies.items()})
        found: dict[str, Params] = {}
        for prefix in self._tallies:
            count, total, squares = np.sum([sums[prefix] for sums in everyone], 0)
            if count.all():
                mean = total / count
                found[prefix] = {"mean": mean, "variance": np.maximum(squares / count - mean**2, 0)}
        return found

    def set_to(self, params: Floats, moments: dict[str, Params]) -> Floats:
        """A copy of the whole vector with these statistics."""
        params = params.copy()
        views = self._layout.views(params)
        for prefix, found in moments.items():
            for name, value in found.items():
                views[prefix + name][...] = value
        return params

    def moved(self, params: Floats, moments: dict[str, Params], earlier: Floats) -> Floats:
        """A copy with each layer's statistics moved by its `decay`, unless they have moved since `earlier`."""
        present = self._layout.views(params)
        before = self._layout.views(earlier)
        moves = {}
        for prefix, found in moments.items():
            stored = {name: present[prefix + name] for name in found}
            if all(np.array_equal(x, before[prefix + name]) for name, x in stored.items()):
                moves[prefix] = decayed(self._tallies[prefix].layer, stored, found)
        return self.set_to(params, moves)


def _prefixes_of(model: Parameterized, prefix: str = "") -> dict[Graph, str]:
    """What the names of each member's parameters start with."""
    if isinstance(model, LayersPowered):
        return {graph_of(model): prefix}
    prefixes: dict[Graph, str] = {}
    for index, member in enumerate(getattr(model, "components", ())):
        prefixes |= _prefixes_of(member, f"{prefix}{index}/")
    return prefixes
