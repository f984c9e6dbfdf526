"""A model made of layers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import POSITIVE, SEED
from netspec.core.layout import as_floats
from netspec.core.parameterized import Parameterized
from netspec.core.summary import table
from netspec.core.variables import split_tensor
from netspec.layers import from_data
from netspec.layers.base import Layer, type_name
from netspec.layers.evaluate import Evaluation
from netspec.layers.graph import Graph, Program
from netspec.layers.initializers import Initializer
from netspec.ops import Array
from netspec.ops.arrays import to_tensor

Layers = Layer | str | Sequence[Layer | str]


class LayersPowered(Parameterized):
    """Gives values to the parameters of `output_layers` and of all that feeds them.

    Their order in the flat vector is depth-first post-order over the outputs and each layer's `incoming`.

    Args:
        output_layers: A layer, or a list of them.
        input_layers: Accepted for rllab's sake; the inputs are found from the outputs.
        seed: Makes the first values, and later random draws, repeatable.
    """

    _graph: Graph

    def __init__(
        self, output_layers: Layer | Sequence[Layer], input_layers: Any = None, *, seed: int | None = None
    ) -> None:
        outputs = list(output_layers) if isinstance(output_layers, Sequence) else [output_layers]
        if not all(isinstance(layer, Layer) for layer in outputs):
            raise expected("output layers", output_layers)
        with at("seed"):
            self._power(outputs, None if seed is None else SEED.convert(seed), {})

    def _power(self, outputs: Sequence[Layer], seed: int | None, own_seeds: Mapping[Layer, int]) -> None:
        Parameterized.__init__(self, seed)
        self._graph = graph = Graph(outputs)
        self._programs: dict[Any, Program] = {}
        entropy = np.random.SeedSequence(seed).entropy
        self._declare(graph.layout, lambda views: graph.initialize(views, entropy, own_seeds))
        if not all(isinstance(p.initializer, Initializer) for layer in graph.layers for p in layer._params.values()):
            self._read_params()  # a foreign initializer is not repeatable, so it cannot wait for the first read

    @property
    def recurrent(self) -> bool:
        """Whether the model has a cell, and so takes `[batch, time, ...]` inputs."""
        return bool(self._graph.cells)

    def summary(self) -> str:
        """A table of the layers, their output shapes and their parameter counts, as text."""
        layout, graph = self._param_layout, self._graph
        rows = [
            (
                graph.names[x],
                type_name(type(x)),
                ", ".join(graph.names[y] for y in x.incoming),
                str(x.output_shape),
                f"{x._size:,}",
            )
            for x in graph.layers
        ]
        totals = f"{type(self).__name__}: {layout.size:,} parameters, {layout.trainable().size:,} trainable"
        return f"{table(('Layer', 'Type', 'Incoming', 'Output shape', 'Parameters'), rows)}\n{totals}"

    def get_output(self, layers: Layers, inputs: Any, *, initial_state: Any = None, resets: Any = None) -> Any:
        """The output of a layer, or a list for a list of layers, in NumPy.

        Args:
            layers: Layers of this model, or their names.
            inputs: `{layer or name: [batch, ...]}`, or just the array if there is one input. Any layer may be fed.
                A recurrent model takes `[batch, time, ...]`.
            initial_state: The cells' state before the first step; by default, that of an episode's start.
            resets: `[batch, time]`, true where a step is the first of an episode.
        """
        return self._evaluate(layers, inputs, symbolic=False, initial_state=initial_state, resets=resets)

    @no_autograph
    def get_output_sym(
        self,
        layers: Layers,
        inputs: Any,
        params: Array | None = None,
        *,
        initial_state: Any = None,
        resets: Any = None,
        training: bool = False,
        seed: Any = None,
    ) -> Any:
        """`get_output` in TensorFlow.

        Args:
            params: The whole vector, as a tensor; the result is then a pure function of it. By default, the live
                variables are read.
            training: Applies dropout, and normalizes by the batch's own statistics. Nothing is updated.
            seed: An integer or a pair, maybe a tensor, of which dropout is a pure function.
        """
        mode = {"initial_state": initial_state, "resets": resets, "training": training, "seed": seed}
        return self._evaluate(layers, inputs, symbolic=True, params=params, **mode)

    @no_autograph
    def update_statistics(self, inputs: Any) -> None:
        """Moves each batch norm's stored statistics toward those of this batch. Nothing else ever moves them.

        `inputs` is what the model computes from: as for `predict`, or a policy's observations or batch, or a critic's
        `(observations, actions)`. Inside a `tf.function`, it works on the live variables.
        """
        self._set_from_data(inputs, from_data.batch_statistics, symbolic=is_tracing())

    def initialize_from_data(self, batch: Any, init_scale: float = 1.0) -> None:
        """Sets `g` and `b` of each weight-normalized layer in turn (Salimans and Kingma, 2016).

        On `batch`, which is as for `update_statistics`, every unit then has mean 0 and standard deviation `init_scale`
        before its nonlinearity.
        """
        if not any(getattr(layer, "weight_normalization", False) for layer in self._graph.layers):
            raise NetspecError("this model has no layer with weight_normalization, so there is nothing to initialize")
        with at("init_scale"):
            rule = from_data.unit_scale(POSITIVE.convert(init_scale))
        self._set_from_data(batch, rule, symbolic=False)

    def _set_from_data(self, inputs: Any, rule: from_data.Rule, symbolic: bool) -> None:
        valids = inputs.get("valids") if isinstance(inputs, Mapping) and "valids" not in self._graph.by_name else None
        if valids is not None:
            inputs = {key: value for key, value in inputs.items() if key != "valids"}
            valids = to_tensor(valids) if symbolic else as_floats(valids, "valids")
        feeds = self._data_feeds(inputs)
        values: Any = self._values(True) if symbolic else self._param_layout.views(self._read_params())
        evaluation = Evaluation(self._program(self._graph.outputs, list(feeds)), values, symbolic)
        found = from_data.run(evaluation, list(feeds.values()), rule, valids)
        if symbolic:
            for name, value in found.items():
                values[name].assign(value)
        elif found:
            self.set_param_dict(found, strict=False)

    def _all_arguments(self) -> Any:
        layers = self._graph.layers if hasattr(self, "_graph") else ()
        return [super()._all_arguments(), *([type(layer), layer._init_arguments] for layer in layers)]

    def _data_feeds(self, inputs: Any) -> dict[Layer, Any]:
        return self._feeds(inputs)

    def _evaluate(self, layers: Layers, inputs: Any, symbolic: bool, params: Array | None = None, **mode: Any) -> Any:
        single = isinstance(layers, Layer | str)
        feeds = self._feeds(inputs)
        program = self._program([layers] if isinstance(layers, Layer | str) else layers, list(feeds))
        outputs = Evaluation(program, self._values(symbolic, params), symbolic, **mode)(list(feeds.values()))
        return outputs[0] if single else outputs

    def _values(self, symbolic: bool, params: Array | None = None) -> Mapping[str, Array]:
        if symbolic:
            return self._live_params() if params is None else split_tensor(self._param_layout, params)
        self._storage.refresh()
        return self._storage.views

    def _find_layer(self, key: Layer | str) -> Layer:
        return self._graph.find(key)

    def _feeds(self, inputs: Any) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping):
            return {self._find_layer(key): value for key, value in inputs.items()}
        if len(self._graph.inputs) != 1:
            names = [self._graph.names[layer] for layer in self._graph.inputs]
            raise NetspecError(f"this model has the inputs {names}; pass a dict of them")
        return {self._graph.inputs[0]: inputs}

    def _program(self, outputs: Sequence[Layer | str], fed: Sequence[Layer]) -> Program:
        key = tuple(map(self._find_layer, outputs)), tuple(fed)
        if key not in self._programs:
            self._programs[key] = Program(self._graph, *key)
        return self._programs[key]
