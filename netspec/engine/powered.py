"""`LayersPowered`: a graph of layers with a vector of values, and the base of the models.

It joins the engine to `params`: the `Graph` says which parameters there are, a `Storage` holds
their values, and each call runs an `Evaluation` on those.
"""

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from netspec.core.errors import NetspecError, SpecError, at, expected
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import POSITIVE, SEED, to_list, to_tags
from netspec.core.plain import as_call
from netspec.engine.evaluate import Evaluation
from netspec.engine.from_data import Rule, values_from_data
from netspec.engine.graph import Graph
from netspec.engine.initializer_changes import (
    without_changed_constants,
    without_changed_initializers,
)
from netspec.engine.meanings import meanings_of
from netspec.engine.module_call import module_call_on
from netspec.engine.param_tags import ParamTags
from netspec.engine.training import refuse_another_members_vector
from netspec.layers.affine import to_unit_scale
from netspec.layers.base import Layer, Params, declared_params, one_member, size_of, type_name
from netspec.layers.initializers import Initializer
from netspec.layers.normalization import toward_batch
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.params.parameterized import Parameterized
from netspec.params.storage import Storage
from netspec.params.summary import Row, summarize
from netspec.params.transfer import Meanings
from netspec.params.views import (
    Membership,
    Prefixes,
    StorageView,
    arrived_group,
    membership_of,
    stored_vector,
)
from netspec.support.arrays import backend_named, framework_of

Layers = Layer | str | Sequence[Layer | str]
StoppedTags = str | Sequence[str] | Mapping[str, bool | None]

CompiledOutputs = Callable[[Mapping[Layer, Any]], list[Array] | None]
"""Gives some layers' outputs for the fed arrays, from generated C; or None to leave it to NumPy."""


class LayersPowered(Parameterized):
    """The base class of models made of layers. It holds their weights and computes their outputs.

    The model consists of `output_layers` and every layer that feeds them. In the flat vector, the
    layers are in depth-first post-order over the outputs and each layer's `incoming`.

    Args:
        output_layers: A layer, or a list of them.
        input_layers: Accepted for compatibility with rllab. The inputs are found from the outputs.
        seed: Makes the initial weights and later sampling reproducible.
    """

    _graph = Graph([])
    _compiled_outputs: Mapping[tuple[Layer, ...], CompiledOutputs] = {}  # after `compile()`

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
        given: Mapping[str, Params],
        param_tags: ParamTags | None = None,
    ) -> None:
        """Sets up the graph and the storage. A subclass calls this in place of the constructor.

        Args:
            own_seeds: The layers of nested networks that have a seed, each with that seed.
            given: For each argument that is a network with values, those values by full name.
        """
        Parameterized.__init__(self, seed)
        graph = Graph(outputs, param_tags)
        # The values are drawn at their first read, but the entropy for that is fixed now.
        entropy = int.from_bytes(os.urandom(16), "little") if seed is None else seed
        self._graph = graph
        self._storage = Storage(
            graph.layout, lambda views: graph.initialize(views, entropy, own_seeds)
        )
        self._state_lock = self._storage.lock
        if _has_foreign_initializer(graph):  # it ignores that entropy, so its draws cannot wait
            self._storage.read()
        for values in given.values():
            self.set_param_dict(values, strict=False)
        self._given_params = {argument: list(values) for argument, values in given.items()}

    def _move_into_group(self, group: Storage, prefixes: Prefixes) -> None:
        """Has the model read and write its values in a group's storage from now on."""
        self._storage = StorageView(group, self._graph.layout.names, prefixes)
        self._graph.layout = self._storage.layout
        self._state_lock = group.lock
        if self._compiled_outputs:  # which read the old vector
            self.compile()  # type: ignore[attr-defined]

    def _pickled_membership(self) -> Membership | None:
        return membership_of(self._storage) if isinstance(self._storage, StorageView) else None

    def _adopt_membership(self, membership: Membership) -> None:
        vector = stored_vector(membership, self._param_layout)
        is_placed = isinstance(self._storage, StorageView)  # by its group's constructor
        is_copied_alone = not isinstance(membership["tag"], list)  # no pickler has seen the tag
        if not (is_placed or is_copied_alone or self._storage.is_lent):
            self._move_into_group(arrived_group(membership), membership["prefixes"])
        self._storage.write(vector, self._param_layout)

    @property
    def recurrent(self) -> bool:
        """Whether the model has a cell, and so takes `[batch, time, ...]` inputs."""
        return bool(self._graph.cells)

    def summary(self) -> str:
        """A table of the layers, their output shapes and their parameter counts, as text."""
        return summarize(self, self._summary_rows())

    def _summary_rows(self) -> list[Row]:
        names = self._graph.names
        rows = []
        for layer, name in names.items():
            kind = type_name(type(one_member(layer)))
            incoming = [names[source] for source in layer.incoming]
            rows.append(Row(name, kind, incoming, layer.output_shape, size_of(layer)))
        return rows

    def get_output(
        self, layers: Layers, inputs: Any, *, initial_state: Any = None, resets: Any = None
    ) -> Any:
        """Computes the output of a layer in NumPy, or a list of outputs for a list of layers.

        Args:
            layers: Layers of this model, or their names.
            inputs: `{layer or name: array}`, or just the array if the model has one input. You can
                supply the output of any layer, not only of an input layer. Arrays are
                `[batch, ...]`, or `[batch, time, ...]` for a recurrent model.
            initial_state: The hidden state before the first step. By default, each sequence starts
                an episode.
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
        stop_gradient: StoppedTags | None = None,
    ) -> Any:
        """The differentiable form of `get_output`, for TensorFlow, PyTorch or JAX tensors.

        It computes in the framework of its arguments, or in TensorFlow if none is a tensor. The
        other `*_sym` methods of a model accept the same keyword arguments, as `**mode`.

        Args:
            params: The full parameter vector, which makes the result a pure function of it. By
                default, TensorFlow uses the model's `tf.Variable`s, and PyTorch and JAX use the
                current weights as constants, with no gradient.
            training: Applies dropout, and makes batch normalization use the batch's statistics.
                This call does not update the running statistics; netspec's optimizers do.
            seed: Determines the dropout masks. It is an integer or a pair of them (which may be a
                tensor), or a JAX key. It can also be a `torch.Generator`.
            valids: A mask with the leading shape of the inputs, 0 at padded steps, which batch
                normalization then ignores. In a loss for netspec's optimizers, the batch's `valids`
                are used.
            stop_gradient: One or more tags, such as the name of a shared network. Parameters with
                any of them get no gradient from this call. A dict selects parameters as in
                `get_param_values`: `{"critic": True, "encoder": False}`.
        """
        backend = framework_of(inputs, params, initial_state, resets, seed, valids)
        return self._evaluate(
            layers,
            inputs,
            backend,
            params,
            initial_state=initial_state,
            resets=resets,
            training=training,
            seed=seed,
            valids=valids,
            stop_gradient=stop_gradient,
        )

    def _evaluate(
        self,
        layers: Layers,
        inputs: Any,
        backend: Backend,
        params: Array | None = None,
        stop_gradient: StoppedTags | None = None,
        **mode: Any,
    ) -> Any:
        """`get_output` in `backend`. `mode` has more of `Evaluation`'s arguments."""
        feeds = self._feeds(inputs)
        keys = [layers] if isinstance(layers, Layer | str) else layers
        wanted = tuple(map(self._find_layer, keys))
        compiled = self._compiled_outputs.get(wanted) if backend is NUMPY else None
        if compiled and all(x is None for x in mode.values()) and (outputs := compiled(feeds)):
            return outputs[0] if isinstance(layers, Layer | str) else outputs
        subgraph = self._graph.subgraph(wanted, list(feeds))
        values = self._values(backend, params, subgraph.layers)
        for tags in () if stop_gradient is None else to_list(stop_gradient):
            with at("stop_gradient"):
                wanted_tags = to_tags(tags)
            stopped = self._param_layout.select(wanted_tags).names if wanted_tags else []
            values = {**values, **{name: backend.stop_gradient(values[name]) for name in stopped}}
        call = module_call_on(self._graph, backend)
        # A user's method may ask for training mode in a module that is not in it.
        if call and (call.training or not mode.get("training")):
            mode |= {"training": bool(call.training_layers), "module_call": call}
        evaluation = Evaluation(subgraph, values, backend, **mode)
        outputs = evaluation(list(feeds.values()))
        return outputs[0] if isinstance(layers, Layer | str) else outputs

    def _values(
        self, backend: Backend, params: Array | None = None, used: Sequence[Layer] | None = None
    ) -> Params:
        """Every parameter by name, as `backend`'s array: from the vector `params`, or as stored.

        `used` are the layers that will run. A JAX trace keeps only their parameters up to date.
        """
        if params is not None:
            refuse_another_members_vector(self._param_layout, params, backend)
            return self._param_layout.split(params, backend)
        if call := module_call_on(self._graph, backend):
            return call.values
        if backend.name == "TensorFlow":
            return self._storage.variables()
        if backend is NUMPY:
            self._storage.refresh()
            self._storage.note_read(self._storage.layout.names)
            return self._storage.views
        used_names: list[str] = []
        for layer in self._graph.layers if used is None else used:
            used_names += self._graph.full_names(layer, declared_params(layer))
        return self._param_layout.split(self._storage.as_tensor(backend, used_names), backend)

    def _find_layer(self, key: Layer | str) -> Layer:
        """The layer that a user means by `key`. A `Network` also knows its spec's names."""
        return self._graph.find(key)

    def _feeds(self, inputs: Any) -> dict[Layer, Any]:
        """`get_output`'s `inputs` as a dict by layer."""
        if isinstance(inputs, Mapping):
            return {self._find_layer(key): value for key, value in inputs.items()}
        if len(self._graph.inputs) != 1:
            names = [self._graph.names[layer] for layer in self._graph.inputs]
            raise NetspecError(f"this model has the inputs {names}; pass a dict of them")
        return {self._graph.inputs[0]: inputs}

    @no_autograph
    def update_statistics(self, inputs: Any) -> None:
        """Moves the running statistics of each batch normalization toward those of this batch.

        `inputs` is the model's input: what `predict` takes, a policy's observations or batch, or a
        critic's `(observations, actions)`. Inside a `tf.function`, it updates the `tf.Variable`s.
        """
        backend = backend_named("tensorflow") if is_tracing() else NUMPY
        self._set_from_data(inputs, toward_batch, backend)

    def initialize_from_data(self, batch: Any, init_scale: float = 1.0) -> None:
        """Sets `g` and `b` of each weight-normalized layer in turn (Salimans and Kingma, 2016).

        On `batch`, which is as for `update_statistics`, every unit then has mean 0 and standard
        deviation `init_scale` before its nonlinearity.
        """
        layers = map(one_member, self._graph.layers)
        if not any(getattr(layer, "weight_normalization", False) for layer in layers):
            raise NetspecError(
                "this model has no layer with weight_normalization, "
                "so there is nothing to initialize"
            )
        with at("init_scale"):
            rule = functools.partial(to_unit_scale, POSITIVE.convert(init_scale))
        self._set_from_data(batch, rule, NUMPY)

    def _set_from_data(self, inputs: Any, rule: Rule, backend: Backend) -> None:
        """Stores the values that `rule` finds on a batch, in NumPy or in a TensorFlow graph."""
        inputs, valids = self._without_valids(inputs, backend)
        feeds = self._data_feeds(inputs, backend)
        if backend is NUMPY:
            values = self.get_param_dict()
            new_values = values_from_data(self._graph, values, backend, feeds, rule, valids)
            if new_values:
                self.set_param_dict(new_values, strict=False)
        else:
            variables = self._storage.variables()
            new_values = values_from_data(self._graph, variables, backend, feeds, rule, valids)
            for name, value in new_values.items():
                variables[name].assign(value)

    def _without_valids(self, batch: Any, backend: Backend) -> tuple[Any, Array | None]:
        """Takes a padded batch's `valids` out of it, unless a layer has that name."""
        if not isinstance(batch, Mapping) or "valids" in self._graph.by_name:
            return batch, None
        if batch.get("valids") is None:
            return batch, None
        others = {key: value for key, value in batch.items() if key != "valids"}
        return others, backend.floats(batch["valids"], "valids")

    def _data_feeds(self, inputs: Any, backend: Backend) -> dict[Layer, Any]:
        """`update_statistics`'s `inputs` as a dict by layer. Each kind of model has its form."""
        return self._feeds(inputs)

    @functools.cached_property
    def _param_meanings(self) -> Meanings:
        return meanings_of(self._graph, observation=None, parts={})

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """Leaves out the parameters that are to start anew, since their initializer has changed."""
        pairs = super()._kept_by_clone(source, overridden)
        # A user's class may call its option for a first value by any name.
        is_users_class = not type(self).__module__.startswith("netspec.")
        if "init_std" in overridden or is_users_class:
            pairs = without_changed_constants(pairs, self._graph, source._graph)
        return without_changed_initializers(
            pairs, self._graph, source._graph, overridden, is_trained=source._storage.written
        )

    def _all_arguments(self) -> Any:
        return [super()._all_arguments(), *map(as_call, self._graph.layers)]


def graph_of(model: LayersPowered) -> Graph:
    return model._graph


def move_into(model: LayersPowered, group: Storage, prefixes: Prefixes) -> None:
    """Makes `model` a member of the group that has this storage, and so gives it those values."""
    storage = model._storage
    if isinstance(storage, StorageView) and storage.group is group:
        return
    if isinstance(storage, Storage) and storage.is_lent:
        raise SpecError(
            f"the constructor of {type(model).__name__} takes its variables or its PyTorch module, "
            "which would not be the group's; take them at their first use"
        )
    model._move_into_group(group, prefixes)


def run_by(model: LayersPowered, compiled: Mapping[tuple[Layer, ...], CompiledOutputs]) -> None:
    """From now on, the model takes the outputs of these layers from there, in place of NumPy."""
    model._compiled_outputs = compiled


def _has_foreign_initializer(graph: Graph) -> bool:
    """Whether any parameter's initializer is not netspec's, as one of Keras's is not."""
    for layer in graph.layers:
        for param in declared_params(layer).values():
            if not isinstance(param.initializer, Initializer):
                return True
    return False
