"""A graph of layers, and the part of it that a call runs.

Layers only describe computations, and each knows just the layers that feed it. A `Graph` gathers
all that lie behind some outputs, puts them in order, names them, and lays their parameters out in
one vector. A `Subgraph` is the part of a graph between some fed layers and some outputs. Neither
holds values: `evaluate` and `stepping` bind a subgraph to those, and run it.
"""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from netspec.core.errors import NetspecError, SpecError, show, unknown
from netspec.engine.episode_state import EpisodeState
from netspec.engine.infinity_guard import InfinityGuard
from netspec.engine.param_tags import ParamTags, retagged
from netspec.layers.base import (
    InputLayer,
    Layer,
    Param,
    Params,
    declared_params,
    holds_statistics,
    type_name,
)
from netspec.layers.recurrent import Cell
from netspec.layers.tied import TiedLayer
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.params.layout import Layout

Node = TypeVar("Node")
T = TypeVar("T")

LayerCall = Callable[..., Array]
"""A layer with its parameters: from the output of each incoming layer to its own."""

SubgraphCall = Callable[..., list[Array]]
"""A subgraph with its parameters: from an array for each fed layer to one for each output."""


def post_order(outputs: Iterable[Node], incoming: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Every node behind `outputs`, depth first, each after the nodes that feed it.

    It does not recurse, so a chain may have any length.
    """
    done: dict[Node, None] = {}  # an ordered set
    # The way from an output to the present node, each with the sources that are yet to be visited.
    trail: dict[Node, Iterator[Node]] = {}
    for output in outputs:
        if output not in done:
            trail[output] = iter(incoming(output))
        while trail:
            node = next(reversed(trail))
            source = next((other for other in trail[node] if other not in done), None)
            if source is None:
                trail.popitem()
                done[node] = None
            elif source in trail:
                raise _cycle_error(list(trail), source)
            else:
                trail[source] = iter(incoming(source))
    return list(done)


def _cycle_error(trail: list[Node], repeated: Node) -> SpecError:
    cycle = [*trail[trail.index(repeated) :], repeated]
    shown = " <- ".join(map(show, cycle[:20]))
    return SpecError(f"the layers form a cycle: {shown}", (str(repeated),))


def fill_names(layers: Sequence[tuple[type, str | None]]) -> list[str]:
    """A name for each pair of a layer's class and its given name: that, or else `<type>_<n>`.

    Each type counts from 0, and skips the names that were given.
    """
    given = {name for _, name in layers}
    counts: Counter[str] = Counter()

    def next_free_name(kind: str) -> str:
        while True:
            name = f"{kind}_{counts[kind]}"
            counts[kind] += 1
            if name not in given:
                return name

    return [name or next_free_name(type_name(cls)) for cls, name in layers]


class Graph:
    """Some output layers and all that feeds them.

    A parameter's full name is `<layer's name>/<its own name>`, and so is a cell state's.

    Args:
        param_tags: Changes to the tags that the layers declare.

    Attributes:
        layers: All of them, in depth-first post-order.
        names: Each layer's name. `by_name` is the inverse.
        inputs: The input layers among them.
        cells: The recurrent layers among them.
        layout: The parameters in the order of `layers`, but with an input's statistics last.
        own_tags: Each parameter's tags, without those that a group has added to `layout`.
    """

    def __init__(self, outputs: Sequence[Layer], param_tags: ParamTags | None = None) -> None:
        self.outputs = tuple(outputs)
        self.layers = post_order(outputs, lambda layer: layer.incoming)
        self.inputs = [layer for layer in self.layers if isinstance(layer, InputLayer)]
        self.cells = [layer for layer in self.layers if isinstance(layer, Cell)]

        names = fill_names([(type(layer), layer.name) for layer in self.layers])
        self.names = dict(zip(self.layers, names, strict=True))
        self.by_name = dict(zip(names, self.layers, strict=True))
        for layer, name in self.names.items():
            if self.by_name[name] is not layer:
                raise SpecError(
                    f"two layers are named {show(name)}; "
                    "give each layer, or each network, its own name"
                )

        # `params_of` runs for each layer at each call of a model, so its names are made here.
        self._param_names: dict[Layer, dict[str, str]] = {}
        for layer, name in self.names.items():
            self._param_names[layer] = {own: f"{name}/{own}" for own in declared_params(layer)}
            if isinstance(layer, TiedLayer):
                self._param_names[layer] = self._param_names[layer.original]
        self.layout = self._lay_out(param_tags or {})
        self.own_tags = {record.name: record.tags for record in self.layout.records}
        self._subgraphs: dict[tuple[tuple[Layer, ...], tuple[Layer, ...]], Subgraph] = {}

    def _lay_out(self, param_tags: ParamTags) -> Layout:
        params: list[tuple[str, Param]] = []
        for layer in sorted(self.layers, key=holds_statistics):
            params += self.full_names(layer, declared_params(layer)).items()
        tags = retagged({name: param.tags for name, param in params}, param_tags)
        return Layout((name, param.shape, tags[name]) for name, param in params)

    def find(self, key: Layer | str) -> Layer:
        """The layer that a user means by `key`, which is the layer itself or its name."""
        if isinstance(key, Layer):
            if key not in self.names:
                raise NetspecError(f"{key!r} is not part of this model")
            return key
        if key not in self.by_name:
            raise NetspecError(unknown("layer", key, self.by_name))
        return self.by_name[key]

    def params_of(self, layer: Layer, values: Params) -> dict[str, Array]:
        """A layer's parameters by their own names, from the whole graph's by their full names.

        A tied layer has its original's.
        """
        return {own: values[full] for own, full in self._param_names[layer].items()}

    def full_name(self, layer: Layer, own_name: str) -> str:
        return f"{self.names[layer]}/{own_name}"

    def full_names(self, layer: Layer, entries: Mapping[str, T]) -> dict[str, T]:
        """A layer's parameters or state, with the layer's name in front of each key."""
        return {f"{self.names[layer]}/{own}": entry for own, entry in entries.items()}

    def initial_state(self, values: Params) -> EpisodeState:
        """The cells' state at the start of an episode, with no batch axis."""
        state: EpisodeState = {}
        for cell in self.cells:
            state |= self.full_names(cell, cell.initial_state(self.params_of(cell, values)))
        return state

    def subgraph(self, outputs: Sequence[Layer], fed: Sequence[Layer]) -> "Subgraph":
        """The subgraph from `fed` to `outputs`. Each is made once."""
        key = (tuple(outputs), tuple(fed))
        if key not in self._subgraphs:
            self._subgraphs[key] = Subgraph(self, *key)
        return self._subgraphs[key]

    def initialize(self, views: Params, seed: int, own_seeds: Mapping[Layer, int]) -> None:
        """Draws every parameter's first values, in place.

        The layers of a nested network that has a seed are in `own_seeds`, and draw from that.
        """
        generators = {
            entropy: np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(1,)))
            for entropy in {seed, *own_seeds.values()}
        }
        for layer in self.layers:
            generator = generators[own_seeds.get(layer, seed)]
            for name, param in self.full_names(layer, declared_params(layer)).items():
                param.initialize(views[name], generator)


class Subgraph:
    """The layers to run, in order, to get from the values of `fed` to those of `outputs`.

    Attributes:
        fed: The layers whose outputs the caller gives: usually inputs, but any layer may be fed.
        layers: Those that run.
        cells: The recurrent layers among them.
    """

    def __init__(self, graph: Graph, outputs: Sequence[Layer], fed: Sequence[Layer]) -> None:
        self.graph = graph
        self.outputs = outputs
        self.fed = fed
        given = set(fed)
        needed = post_order(outputs, lambda layer: () if layer in given else layer.incoming)
        self.layers = [layer for layer in needed if layer not in given]
        for layer in self.layers:
            if isinstance(layer, InputLayer):
                raise NetspecError(f"no value was given for the input {show(graph.names[layer])}")
        self.cells = [layer for layer in self.layers if isinstance(layer, Cell)]

        # A run keeps a list with the fed arrays, and then each layer's output as it is computed.
        position = {layer: index for index, layer in enumerate([*fed, *self.layers])}
        self._input_positions = [
            [position[source] for source in layer.incoming] for layer in self.layers
        ]
        self._output_positions = [position[layer] for layer in outputs]

    def bind(self, values: Params, call_for: Callable[[Layer, Params], LayerCall]) -> SubgraphCall:
        """The subgraph as a function. `call_for(layer, its_params)` says how each layer is run."""
        steps = []
        for layer, sources in zip(self.layers, self._input_positions, strict=True):
            call = call_for(layer, self.graph.params_of(layer, values))
            pick_several = operator.itemgetter(*sources) if len(sources) > 1 else None
            steps.append((call, sources[0], pick_several))
        output_positions = self._output_positions

        # This runs at every action, so it makes no Python call but the layers' own.
        def run(*inputs: Array) -> list[Array]:
            arrays = [*inputs]
            for call, source, pick_several in steps:
                if pick_several:
                    arrays.append(call(*pick_several(arrays)))
                else:
                    arrays.append(call(arrays[source]))
            return list(map(arrays.__getitem__, output_positions))

        return run

    def guarded(self, layer: Layer, call: LayerCall, backend: Backend) -> LayerCall:
        """`call`, which runs `layer`, with a check for infinite inputs if the layer needs one."""
        return self._infinity_guard.guarded(layer, self.graph.names[layer], call, backend)

    @functools.cached_property
    def _infinity_guard(self) -> InfinityGuard:
        return InfinityGuard(self.fed, self.layers)
