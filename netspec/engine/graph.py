"""The order, names and parameters of a graph of layers, and a program that runs part of it."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import numpy as np

from netspec.core.errors import NetspecError, SpecError, show, unknown
from netspec.engine.readings import Readings
from netspec.layers.base import (
    InputLayer,
    Layer,
    Params,
    declared_params,
    holds_statistics,
    type_name,
)
from netspec.layers.recurrent import Cell
from netspec.ops import Array
from netspec.params.layout import Layout

N = TypeVar("N")
ParamTags = Mapping[str, Mapping[str, bool | None]]


def post_order(outputs: Iterable[N], incoming: Callable[[N], Iterable[N]]) -> list[N]:
    """Each node after those that feed it, depth first. It does not recurse, so a chain may have any length."""
    done: dict[N, None] = {}
    trail: dict[
        N, Any
    ] = {}  # the nodes from an output down to here, each with the incoming that it has left
    for output in outputs:
        if output not in done:
            trail[output] = iter(incoming(output))
        while trail:
            node = next(reversed(trail))
            child = next((child for child in trail[node] if child not in done), None)
            if child is None:
                done[trail.popitem()[0]] = None
            elif child in trail:
                cycle = [*list(trail)[list(trail).index(child) :], child]
                raise SpecError(
                    "the layers form a cycle: " + " <- ".join(map(show, cycle[:20])), (str(child),)
                )
            else:
                trail[child] = iter(incoming(child))
    return list(done)


def fill_names(layers: Sequence[tuple[type, str | None]]) -> list[str]:
    """Each layer's own name, or else `<type>_<n>`."""
    taken = {name for _, name in layers}
    counters: dict[str, Any] = defaultdict(itertools.count)

    def fresh(kind: str) -> str:
        return next(name for n in counters[kind] if (name := f"{kind}_{n}") not in taken)

    return [name or fresh(type_name(cls)) for cls, name in layers]


def _retagged(
    declared: Mapping[str, frozenset[str]], patterns: ParamTags
) -> dict[str, frozenset[str]]:
    """Each parameter's tags after each pattern in turn. None makes a statistic trainable or a bias regularizable."""
    tags = dict(declared)
    for pattern, wanted in patterns.items():
        names, path = [name for name in tags if fnmatchcase(name, pattern)], ("param_tags", pattern)
        if not names:
            raise SpecError(
                f"the pattern matches nothing: {unknown('parameter', pattern, tags)}", path
            )
        for tag, on in wanted.items():
            able = [
                name
                for name in names
                if tag not in ("trainable", "regularizable") or tag in declared[name]
            ]
            if not on and tag not in (
                known := {"trainable", "regularizable"}.union(*declared.values(), *tags.values())
            ):
                raise SpecError(unknown("tag", tag, sorted(known)), path)
            if on and not able:
                raise SpecError(
                    f"cannot make {show(names)} {tag}, since their own layers say otherwise", path
                )
            if on is not None:
                tags |= {name: tags[name] | {tag} if on else tags[name] - {tag} for name in able}
    return tags


class Graph:
    """Some output layers and all that feeds them."""

    def __init__(self, outputs: Sequence[Layer], param_tags: ParamTags | None = None) -> None:
        self.outputs, self._programs = tuple(outputs), dict[Any, Program]()
        self.layers = post_order(outputs, lambda layer: layer.incoming)
        self.names = dict(
            zip(self.layers, fill_names([(type(x), x.name) for x in self.layers]), strict=True)
        )
        self.by_name = {name: layer for layer, name in self.names.items()}
        for layer, name in self.names.items():
            if self.by_name[name] is not layer:
                raise SpecError(
                    f"two layers are named {show(name)}; give each layer, or each network, its own name"
                )
        self._full_names = {
            x: {name: f"{self.names[x]}/{name}" for name in declared_params(x)} for x in self.layers
        }
        self.inputs = [layer for layer in self.layers if isinstance(layer, InputLayer)]
        self.cells = [layer for layer in self.layers if isinstance(layer, Cell)]
        params = [
            (f"{self.names[layer]}/{name}", param)
            for layer in sorted(self.layers, key=holds_statistics)
            for name, param in declared_params(layer).items()
        ]
        tags = _retagged({name: param.tags for name, param in params}, param_tags or {})
        self.layout = Layout((name, param.shape, tags[name]) for name, param in params)

    def find(self, key: Layer | str) -> Layer:
        if isinstance(key, Layer) and key in self.names:
            return key
        if isinstance(key, Layer):
            raise NetspecError(f"{key!r} is not part of this model")
        if key not in self.by_name:
            raise NetspecError(unknown("layer", key, self.by_name))
        return self.by_name[key]

    def params_of(self, layer: Layer, values: Params) -> dict[str, Array]:
        """A layer's own entries of `values`, by their short names."""
        return {name: values[full] for name, full in self._full_names[layer].items()}

    def full_names(self, layer: Layer, params: Params) -> dict[str, Array]:
        return {f"{self.names[layer]}/{name}": value for name, value in params.items()}

    def initial_state(self, values: Params) -> dict[str, Array]:
        """The cells' state at the start of an episode, with no batch axis."""
        states = (
            self.full_names(cell, cell.initial_state(self.params_of(cell, values)))
            for cell in self.cells
        )
        return {name: value for state in states for name, value in state.items()}

    def program(self, outputs: Sequence[Layer], fed: Sequence[Layer]) -> "Program":
        if (key := (tuple(outputs), tuple(fed))) not in self._programs:
            self._programs[key] = Program(self, *key)
        return self._programs[key]

    def initialize(self, views: Params, entropy: Any, own_seeds: Mapping[Layer, int]) -> None:
        """Draws every parameter. The layers of a nested network that has a seed draw from that."""
        seeds = {entropy, *own_seeds.values()}
        rngs = {
            seed: np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
            for seed in seeds
        }
        for layer in self.layers:
            for name, view in self.params_of(layer, views).items():
                declared_params(layer)[name].initialize(view, rngs[own_seeds.get(layer, entropy)])


class Program:
    """The steps that lead from the values of `fed` to those of `outputs`, resolved once."""

    def __init__(self, graph: Graph, outputs: Sequence[Layer], fed: Sequence[Layer]) -> None:
        given: Collection[Layer] = set(fed)
        self.graph, self.outputs, self.fed = graph, outputs, fed
        self.layers = [
            x
            for x in post_order(outputs, lambda x: () if x in given else x.incoming)
            if x not in given
        ]
        for layer in self.layers:
            if isinstance(layer, InputLayer):
                raise NetspecError(f"no value was given for the input {show(graph.names[layer])}")
        self.cells = [layer for layer in self.layers if isinstance(layer, Cell)]
        slots = {layer: slot for slot, layer in enumerate([*fed, *self.layers])}
        self._sources = [[slots[source] for source in layer.incoming] for layer in self.layers]
        self._results = [slots[layer] for layer in outputs]

    @functools.cached_property
    def _readings(self) -> Readings:
        return Readings(self.fed, self.layers)

    def guarded(
        self, layer: Layer, call: Callable[..., Array], backend: Any
    ) -> Callable[..., Array]:
        """`call`, which runs `layer`, so that no infinite input enters it unnoticed."""
        return self._readings.guarded(layer, self.graph.names[layer], call, backend)

    def bind(
        self, values: Params, call_for: Callable[[Any, Params], Callable[..., Array]]
    ) -> Callable[..., list[Array]]:
        """A function from the fed arrays to the outputs. `call_for(layer, params)` says how each layer runs."""
        calls = [call_for(layer, self.graph.params_of(layer, values)) for layer in self.layers]
        steps = [
            (call, s[0], s if len(s) > 1 else None)
            for call, s in zip(calls, self._sources, strict=True)
        ]
        results = self._results

        def run(*inputs: Array) -> list[Array]:
            slots = [*inputs]
            for call, source, several in steps:
                slots.append(call(*[slots[i] for i in several]) if several else call(slots[source]))
            return list(map(slots.__getitem__, results))

        return run
