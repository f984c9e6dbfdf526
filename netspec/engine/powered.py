"""A model made of layers."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from netspec.core.errors import NetspecError, SpecError, at, expected
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import POSITIVE, SEED
from netspec.core.plain import as_call
from netspec.engine import from_data
from netspec.engine.evaluate import Evaluation
from netspec.engine.graph import Graph
from netspec.engine.meanings import meanings_of
from netspec.engine.param_tags import ParamTags
from netspec.layers.affine import to_unit_scale
from netspec.layers.base import Layer, declared_params, size_of, type_name
from netspec.layers.dense import ParamLayer
from netspec.layers.initializers import ConstantInitializer, Initializer
from netspec.layers.normalization import toward_batch
from netspec.ops import Array
from netspec.ops.backends.numpy import NUMPY
from netspec.params.parameterized import Parameterized
from netspec.params.storage import Storage
from netspec.params.summary import Row, summarize
from netspec.params.transfer import Meanings
from netspec.support.arrays import backend_named, framework_of

Layers = Layer | str | Sequence[Layer | str]


class LayersPowered(Parameterized):
    """Gives values to the parameters of `output_layers` and of all that feeds them.

    Their order in the flat vector is depth-first post-order over the outputs and each layer's `incoming`.

    Args:
        output_layers: A layer, or a list of them.
        input_layers: Accepted for rllab's sake; the inputs are found from the outputs.
        seed: Makes the first values, and later random draws, repeatable.
    """

    _graph = Graph([])

    def __init__(
        self,
        output_layers: Layer | Sequence[Layer],
        input_layers: Any = None,
        *,
        seed: int | None = None,
    ) -> None:
        outputs = list(output_layers) if isinstance(output_layers, Sequence) else [output_layers]
        if not all(isinstance(layer, Layer) for layer in outputs):
            raise expected("output layers", output_layers)
        with at("seed"):
            self._power(outputs, None if seed is None else SEED.convert(seed), {}, {})

    def _power(
        self,
        outputs: Sequence[Layer],
        seed: int | None,
        own_seeds: Mapping[Layer, int],
        given: Mapping[str, Any],
        param_tags: ParamTags | None = None,
    ) -> None:
        """Some layers may draw from `own_seeds`, and some arguments may have `given` values, by full name."""
        Parameterized.__init__(self, seed)
        self._graph = graph = Graph(outputs, param_tags)
        entropy = int.from_bytes(os.urandom(16), "little") if seed is None else seed
        self._storage = Storage(
            graph.layout, lambda views: graph.initialize(views, entropy, own_seeds)
        )
        self._state_lock = self._storage.lock
        if not all(
            isinstance(p.initializer, Initializer)
            for x in graph.layers
            for p in declared_params(x).values()
        ):
            self._storage.read()  # a foreign initializer is not repeatable, so it cannot wait for the first read
        for values in given.values():
            self.set_param_dict(values, strict=False)
        self._given_params = {argument: list(values) for argument, values in given.items()}

    @property
    def recurrent(self) -> bool:
        """Whether the model has a cell, and so takes `[batch, time, ...]` inputs."""
        return bool(self._graph.cells)

    def summary(self) -> str:
        """A table of the layers, their output shapes and their parameter counts, as text."""
        return summarize(self, self._summary_rows())

    def _summary_rows(self) -> list[Row]:
        names = self._graph.names
        return [
            Row(
                name, type_name(type(x)), [names[y] for y in x.incoming], x.output_shape, size_of(x)
            )
            for x, name in names.items()
        ]

    def get_output(
        self, layers: Layers, inputs: Any, *, initial_state: Any = None, resets: Any = None
    ) -> Any:
        """The output of a layer, or a list for a list of layers, in NumPy.

        Args:
            layers: Layers of this model, or their names.
            inputs: `{layer or name: [batch, ...]}`, or just the array if there is one input. Any layer may be fed.
                A recurrent model takes `[batch, time, ...]`.
            initial_state: The cells' state before the first step; by default, that of an episode's start.
            resets: `[batch, time]`, true where a step is the first of an episode.
        """
        return self._evaluate(layers, inputs, NUMPY, initial_state=initial_state, resets=resets)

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
        valids: Any = None,
    ) -> Any:
        """`get_output` in the framework of the tensors among the arguments; with none, in TensorFlow.

        Args:
            params: The whole vector; the result is then a pure function of it. By default, TensorFlow reads the live
                variables, and PyTorch and JAX take the present values, with no gradient.
            training: Applies dropout, and normalizes by the batch's own statistics. netspec's
                optimizers then move the stored ones; this call does not.
            seed: An integer or a pair, maybe a tensor, or a JAX key, of which dropout is a pure function; or a
                `torch.Generator`.
            valids: 0 for each padded step, which the batch's statistics leave out. It has the
                inputs' leading shape. In a loss for netspec's optimizers, it is the batch's own.
        """
        backend = framework_of(inputs, params, initial_state, resets, seed, valids)
        mode = {"training": training, "seed": seed, "valids": valids}
        return self._evaluate(
            layers, inputs, backend, params, initial_state=initial_state, resets=resets, **mode
        )

    @no_autograph
    def update_statistics(self, inputs: Any) -> None:
        """Moves each batch norm's stored statistics toward those of this batch.

        `inputs` is what the model computes from: as for `predict`, or a policy's observations or batch, or a critic's
        `(observations, actions)`. Inside a `tf.function`, it works on the live variables.
        """
        self._set_from_data(
            inputs, toward_batch, backend_named("tensorflow") if is_tracing() else NUMPY
        )

    def initialize_from_data(self, batch: Any, init_scale: float = 1.0) -> None:
        """Sets `g` and `b` of each weight-normalized layer in turn (Salimans and Kingma, 2016).

        On `batch`, which is as for `update_statistics`, every unit then has mean 0 and standard deviation `init_scale`
        before its nonlinearity.
        """
        if not any(getattr(layer, "weight_normalization", False) for layer in self._graph.layers):
            raise NetspecError(
                "this model has no layer with weight_normalization, so there is nothing to initialize"
            )
        with at("init_scale"):
            rule = functools.partial(to_unit_scale, POSITIVE.convert(init_scale))
        self._set_from_data(batch, rule, NUMPY)

    def _set_from_data(self, inputs: Any, rule: from_data.Rule, backend: Any) -> None:
        valids = (
            inputs.get("valids")
            if isinstance(inputs, Mapping) and "valids" not in self._graph.by_name
            else None
        )
        if valids is not None:
            inputs, valids = (
                {key: x for key, x in inputs.items() if key != "valids"},
                backend.floats(valids, "valids"),
            )
        feeds = self._data_feeds(inputs, backend)
        values: Any = self.get_param_dict() if backend is NUMPY else self._storage.variables()
        evaluation = Evaluation(
            self._graph.program(self._graph.outputs, list(feeds)), values, backend
        )
        found = from_data.run(evaluation, list(feeds.values()), rule, valids)
        if backend is not NUMPY:
            for name, value in found.items():
                values[name].assign(value)
        elif found:
            self.set_param_dict(found, strict=False)

    @functools.cached_property
    def _meanings(self) -> Meanings:
        return meanings_of(self._graph, None, {})

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """A new initializer draws the values of a model that has only its first ones, and any that are new."""
        pairs = super()._kept_by_clone(source, overridden)
        if "init_std" in overridden or not type(self).__module__.startswith("netspec."):
            for name in _changed_constants(self._graph, source._graph, pairs):
                del pairs[name]
        options = sorted(name for name in overridden if name.endswith("_init"))
        if not options:
            return pairs
        ours = _initializers(self._graph)
        theirs = _initializers(source._graph)
        same = {name: other for name, other in pairs.items() if ours[name] == theirs[other]}
        if not source._storage.written:
            return same
        if same != pairs and len(pairs) == len(ours):
            raise SpecError(
                "would have no effect, since a clone keeps the values; for new ones, "
                f"use netspec.build(model.to_spec(), {options[0]}=...)",
                (options[0],),
            )
        return pairs

    def _all_arguments(self) -> Any:
        return [super()._all_arguments(), *map(as_call, self._graph.layers)]

    def _data_feeds(self, inputs: Any, backend: Any) -> dict[Layer, Any]:
        return self._feeds(inputs)

    def _evaluate(
        self, layers: Layers, inputs: Any, backend: Any, params: Array | None = None, **mode: Any
    ) -> Any:
        single, feeds = isinstance(layers, Layer | str), self._feeds(inputs)
        outputs = [
            self._find_layer(key)
            for key in ([layers] if isinstance(layers, Layer | str) else layers)
        ]
        program = self._graph.program(outputs, list(feeds))
        values = self._values(backend, params, program.layers)
        evaluation = Evaluation(program, values, backend, **mode)
        results = evaluation(list(feeds.values()))
        return results[0] if single else results

    def _values(
        self, backend: Any, params: Array | None = None, used: Sequence[Layer] | None = None
    ) -> Mapping[str, Array]:
        """Every parameter by name, from `params` or else as stored. `used` are the layers that will run."""
        if params is not None:
            return self._param_layout.split(params, backend)
        if backend.name == "TensorFlow":
            return self._storage.variables()
        if backend is NUMPY:
            self._storage.refresh()
            self._storage.note_read(self._storage.layout.names)
            return self._storage.views
        needed: list[str] = []
        for layer in self._graph.layers if used is None else used:
            needed += self._graph.full_names(layer, declared_params(layer))
        return self._param_layout.split(self._storage.as_tensor(backend, needed), backend)

    def _find_layer(self, key: Layer | str) -> Layer:
        return self._graph.find(key)

    def _feeds(self, inputs: Any) -> dict[Layer, Any]:
        if isinstance(inputs, Mapping):
            return {self._find_layer(key): value for key, value in inputs.items()}
        if len(self._graph.inputs) != 1:
            names = [self._graph.names[layer] for layer in self._graph.inputs]
            raise NetspecError(f"this model has the inputs {names}; pass a dict of them")
        return {self._graph.inputs[0]: inputs}


def _changed_constants(graph: Graph, source: Graph, pairs: Mapping[str, str]) -> list[str]:
    """The `param` layers' parameters that now start at another number, as a standard deviation may."""
    theirs = _initializers(source)
    changed = []
    for layer in graph.layers:
        if isinstance(layer, ParamLayer) and (name := f"{graph.names[layer]}/param") in pairs:
            first = declared_params(layer)["param"].initializer
            if (
                isinstance(first, ConstantInitializer)
                and not first.value.ndim
                and first != theirs[pairs[name]]
            ):
                changed.append(name)
    return changed


def _initializers(graph: Graph) -> dict[str, Any]:
    """Each parameter's, by its full name."""
    found = {}
    for layer in graph.layers:
        for name, param in graph.full_names(layer, declared_params(layer)).items():
            found[name] = param.initializer
    return found


def graph_of(model: LayersPowered) -> Graph:
    return model._graph
