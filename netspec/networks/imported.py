"""`ImportedNetwork`: a `Network` that is called as the file or module that it came from was."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.serializable import Serializable
from netspec.core.errors import NetspecError, SpecError, printable, show, unknown
from netspec.core.imports import no_autograph
from netspec.core.kinds import Name, Seed
from netspec.core.registry import register
from netspec.engine import signatures
from netspec.engine.episode_state import EpisodeState
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.networks.interface import INTERFACE, LARGEST_EXACT_INTEGER, Interface, Port
from netspec.networks.network import LayerList, Network, OutputList
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.params.summary import Summary
from netspec.support.arrays import backend_of, framework_of


@register
class ImportedNetwork(Network):
    """A network with the inputs and outputs of an ONNX file or a PyTorch module.

    `load_onnx` and `from_torch` return one. Its `predict` has the original's inputs and outputs,
    under the same names, and accepts any batch size. An array that had no batch dimension in the
    original gets a leading one. You can pass such an input without it, and it is then used for the
    whole batch.

    Args:
        interface: The original's `inputs` and `outputs`, each with its `name`, `layer`, `dtype`,
            `shape` and `batch_axis`; the outputs that are `left_out`; and its `metadata`.
    """

    def __init__(
        self,
        layers: LayerList,
        outputs: OutputList | None = None,
        *,
        interface: Annotated[Any, INTERFACE],
        name: Name | None = None,
        seed: Seed | None = None,
    ) -> None:
        super().__init__(layers, outputs, name=name, seed=seed)
        self._file_interface = Interface.from_data(interface)
        graph = self._built_graph
        self._fed_ports = self._layers_by_port("inputs", graph.inputs)
        self._output_ports = self._layers_by_port("outputs", graph.outputs)
        # With one input and one output, each of floats in rows, the interface changes nothing.
        ports = [*self._fed_ports, *self._output_ports]
        are_rows = [port.holds_floats and not port.batch_axis for port in ports]
        self._has_plain_ports = are_rows == [True, True]
        layers = self._blueprint.written  # as in `Network`, the record holds the checked specs
        outputs = self._blueprint.written_outputs
        Serializable.quick_init(self, locals())

    def _layers_by_port(self, side: str, layers: Any) -> dict[Port, Layer]:
        """The layer of each port on that side. Raises unless they are just the `layers`."""
        ports = getattr(self._file_interface, side)
        named = {port: self._layers.get(port.layer) for port in ports if port.layer is not None}
        if set(named.values()) != set(layers):
            names = [self._graph.names[layer] for layer in layers]
            found = [port.layer for port in named]
            problem = f"expected the layers {show(names)}, found {show(found)}"
            raise SpecError(problem, ("interface", side))
        return {port: layer for port, layer in named.items() if layer}

    @property
    def interface(self) -> Interface:
        """The original's inputs, outputs and metadata."""
        return Interface.from_data(self._file_interface.to_data())

    def _predict_by_layers(self, inputs: Any, **mode: Any) -> Any:
        if self._has_plain_ports and not isinstance(inputs, Mapping):
            return super()._predict_by_layers(inputs, **mode)
        feeds = self._rows_by_layer(inputs, NUMPY)
        return self._as_the_original_gave(self.get_output(self._graph.outputs, feeds, **mode))

    def _predicts_its_rows(self) -> bool:
        return self._has_plain_ports and super()._predicts_its_rows()

    @no_autograph
    def predict_sym(self, inputs: Any, params: Array | None = None, **mode: Any) -> Any:
        """`predict` on tensors; see `get_output_sym` for `params` and the other arguments."""
        feeds = self._rows_by_layer(inputs, framework_of(inputs, params))
        rows = self.get_output_sym(self._graph.outputs, feeds, params, **mode)
        return self._as_the_original_gave(rows)

    def summary(self) -> str:
        """A table of the layers, as text, and the original's outputs that were left out."""
        left_out = self._file_interface.left_out.items()
        notes = [printable(f"The output {name!r} is left out: {why}.") for name, why in left_out]
        return Summary("\n".join([super().summary(), *notes]))

    def _signatures(self) -> dict[str, signatures.Signature]:
        """The graph's signature, with the original's inputs and outputs in place of the layers."""
        interface = self._file_interface
        graph = self._built_graph
        of_layers = signatures.of_graph(self)

        def predict(
            params: Params, inputs: Sequence[Array], state: Mapping[str, Array], noise: Any
        ) -> tuple[signatures.Named, EpisodeState]:
            given = dict(zip(interface.inputs, inputs, strict=True))
            feeds = {layer: given[port] for port, layer in self._fed_ports.items()}
            fed = [feeds[layer] for layer in graph.inputs]
            results, next_state = of_layers.function(params, fed, state, noise)
            by_layer = dict(zip(graph.outputs, results.values(), strict=True))
            outputs = {port: by_layer[layer] for port, layer in self._output_ports.items()}
            for port, rows in [*given.items(), *outputs.items()]:
                if port.layer and not port.holds_floats:
                    _require_exact(port, rows)
            return {port.name: rows for port, rows in outputs.items()}, next_state

        original = signatures.Original(interface.inputs, interface.outputs, interface.metadata)
        signature = dataclasses.replace(
            of_layers,
            inputs=[signatures.Port(port.name, self._row_of(port)) for port in interface.inputs],
            function=predict,
            headline=(interface.outputs[0].name, "output"),
            original=original,
        )
        return {"predict": signature}

    def _row_of(self, port: Port) -> tuple[int, ...]:
        """The shape of one row of an input, also if no layer reads it."""
        if port in self._fed_ports:
            return self._fed_ports[port].output_shape[1:]
        lengths = [n for axis, n in enumerate(port.shape) if axis != port.batch_axis]
        return tuple(n if isinstance(n, int) else 1 for n in lengths)

    def _rows_by_layer(self, inputs: Any, backend: Backend) -> dict[Layer, Array]:
        """The arrays that a caller gave, with their rows first."""
        given = self._by_name(inputs)
        feeds = {}
        for port, layer in self._fed_ports.items():
            if port.name not in given:
                raise NetspecError(f"no value was given for the input {show(port.name)}")
            feeds[layer] = _rows_first(port, layer, given[port.name], backend)
        if len(feeds) > 1:
            self._share_among_rows(feeds, backend)
        return feeds

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        names = [port.name for port in self._file_interface.inputs]
        if not isinstance(inputs, Mapping):
            if len(self._fed_ports) > 1:
                raise NetspecError(f"this model has the inputs {show(names)}; pass a dict of them")
            return {port.name: inputs for port in self._fed_ports}
        for name in inputs:
            if name not in names:
                raise NetspecError(unknown("input", name, names))
        return inputs

    def _share_among_rows(self, feeds: dict[Layer, Array], backend: Backend) -> None:
        """Repeats each input that has no batch axis, here or in the original, for every row."""
        batches = [x for layer, x in feeds.items() if len(x.shape) == len(layer.output_shape)]
        for port, layer in self._fed_ports.items():
            row = layer.output_shape[1:]
            if batches and port.batch_axis is None and tuple(feeds[layer].shape) == row:
                feeds[layer] = backend.broadcast_to(feeds[layer], (ops.shape(batches[0])[0], *row))

    def _as_the_original_gave(self, rows: list[Array]) -> Any:
        """The outputs with their batch axes and dtypes: one as it is, or several in a dict."""
        outputs = {}
        for port, layer in self._output_ports.items():
            y = rows[self._graph.outputs.index(layer)]
            if port.batch_axis and len(y.shape) == len(layer.output_shape):
                y = _moved(y, 0, port.batch_axis)
            if not port.holds_floats:
                _require_exact(port, y)
                y = ops.cast(y, port.dtype)
            outputs[port.name] = y
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))


def _rows_first(port: Port, layer: Layer, given: Any, backend: Backend) -> Array:
    """An input as float32, with its batch axis in front."""
    x = backend.floats(given, repr(port.name))
    if not port.holds_floats:
        _require_exact(port, x)
    if not port.batch_axis:
        return x
    row = layer.output_shape[1:]
    shape = tuple(x.shape)
    if shape[: port.batch_axis] + shape[port.batch_axis + 1 :] != row or len(shape) == len(row):
        wanted = np.insert(np.array(row, object), port.batch_axis, "rows").tolist()
        raise NetspecError(
            f"expected {show(port.name)} of shape {wanted}, as in the original; found {shape}"
        )
    return _moved(x, port.batch_axis, 0)


def _require_exact(port: Port, integers: Array) -> None:
    """Layers hold integers as float32. This raises for one that they cannot."""
    if not backend_of(integers).holds(ops.abs(integers) < LARGEST_EXACT_INTEGER):
        raise NetspecError(
            f"{show(port.name)} holds NaN, or an integer of 2²⁴ or more, which float32 would round"
        )


def _moved(x: Array, source: int, destination: int) -> Array:
    """NumPy's `moveaxis`."""
    axes = list(range(len(x.shape)))
    axes.insert(destination, axes.pop(source))
    return ops.transpose(x, axes)
