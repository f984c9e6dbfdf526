"""`compile()` for networks, critics and regressors: their layers run as C, and the rest as before.

Such a model's methods all come down to running a subgraph in NumPy. So it is those subgraphs that
are compiled, and whatever a method does around one, or a user's subclass around that, stays.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netspec.copies import construction
from netspec.engine.episode_state import EpisodeState
from netspec.engine.graph import Subgraph
from netspec.engine.powered import LayersPowered, graph_of, run_by
from netspec.engine.signatures import Named, Port, Signature
from netspec.engine.stepping import step
from netspec.layers.base import Layer, Params
from netspec.params.parameterized import storage_of
from netspec.params.storage import Storage
from netspec.ship.native.calls import Step, bind
from netspec.ship.native.kernel import Kernel
from netspec.support.arrays import Floats, as_floats


def compile_outputs(model: LayersPowered, *outputs: Sequence[Layer]) -> list["CompiledSubgraph"]:
    """Compiles the way from the model's inputs to each of these lists of layers."""
    graph = graph_of(model)
    storage = storage_of(model)
    compiled = [CompiledSubgraph(graph.subgraph(x, graph.inputs), storage) for x in outputs]
    run_by(model, dict(zip(map(tuple, outputs), compiled, strict=True)))
    construction.tie(model)
    return compiled


class CompiledSubgraph:
    """Gives what an `Evaluation` in NumPy does, or None where that is to run instead.

    Attributes:
        whole_step: For one input, one output and no state, the `Step` from a batch to its output.
    """

    def __init__(self, subgraph: Subgraph, storage: Storage) -> None:
        self._subgraph = subgraph
        self._storage = storage
        names = [str(place) for place in range(len(subgraph.outputs))]
        kernel = Kernel(
            _signature(subgraph, names), storage.layout, names, length=storage.vector.size
        )
        self._state_names = list(kernel.state)
        results = [kernel.outputs, kernel.next_state]
        self._step = bind(kernel, storage.vector, results, batched=True)
        self.whole_step: Step | None = None
        if len(subgraph.fed) == len(names) == 1 and not subgraph.cells:
            self.whole_step = bind(kernel, storage.vector, [kernel.outputs["0"]], batched=True)

    def __call__(self, feeds: Mapping[Layer, Any]) -> list[Floats] | None:
        subgraph = self._subgraph
        if len(feeds) != len(subgraph.fed) or not all(map(feeds.__contains__, subgraph.fed)):
            return None
        names = subgraph.graph.names
        arrays = [as_floats(feeds[layer], repr(names[layer])) for layer in subgraph.fed]
        self._storage.refresh()
        if subgraph.cells:
            return self._on_sequences(arrays)
        if arrays[0].ndim == len(subgraph.fed[0].output_shape):
            return self._on_rows(arrays, {})[0]
        outputs, _ = self._on_rows([array[None] for array in arrays], {})  # it may be one row
        return outputs and [output[0, ...] for output in outputs]

    def _on_rows(
        self, arrays: Sequence[Floats], state: EpisodeState
    ) -> tuple[list[Floats] | None, EpisodeState]:
        inputs = [*arrays, *map(state.__getitem__, self._state_names)]
        result = self._step(*(np.asarray(x, order="C") for x in inputs), None)
        return (list(result[0].values()), result[1]) if result else (None, state)

    def _on_sequences(self, arrays: Sequence[Floats]) -> list[Floats] | None:
        """Takes `[batch, time, ...]` one time step after another."""
        leading = arrays[0].shape[:2]
        if any(x.ndim < 2 or x.shape[:2] != leading for x in arrays) or not leading[1]:
            return None
        start = self._subgraph.graph.initial_state(self._storage.views)
        state = {name: np.tile(entry, (leading[0], 1)) for name, entry in start.items()}
        steps = []
        for time in range(leading[1]):
            outputs, state = self._on_rows([x[:, time] for x in arrays], state)
            if outputs is None:
                return None
            steps.append(outputs)
        return [np.stack(by_time, 1) for by_time in zip(*steps, strict=True)]


def _signature(subgraph: Subgraph, names: Sequence[str]) -> Signature:
    def function(
        params: Params, inputs: Sequence[Any], state: Mapping[str, Any], noise: Any
    ) -> tuple[Named, EpisodeState]:
        outputs, next_state = step(subgraph, params, inputs, state)
        return dict(zip(names, outputs, strict=True)), next_state

    ports = [Port(str(place), x.output_shape[1:]) for place, x in enumerate(subgraph.fed)]
    return Signature(ports, function, (names[0], "output"), start=subgraph.graph.initial_state)
