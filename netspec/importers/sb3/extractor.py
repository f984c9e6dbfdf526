"""A features extractor of the user's own, as layers with the weights that a zip has for it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.sb3.inputs import ObservedPart
from netspec.importers.stacks.stack import Stack, Weight, incoming_of
from netspec.importers.stacks.tensors import Tensor, Tensors
from netspec.networks import ImportedNetwork
from netspec.spaces import Box, MultiBinary, Space

_PREFIX = "extractor_"  # of its layers' names


class OwnExtractor:
    """Imports the user's module once for each different set of weights that it has in a zip."""

    def __init__(self, module: Any, max_bytes: int) -> None:
        self._module = module
        self._max_bytes = max_bytes
        self._imported: list[tuple[dict[str, Tensor], ImportedNetwork]] = []

    def add_layers(
        self, tensors: Tensors, source: str, stack: Stack, parts: Mapping[str, ObservedPart]
    ) -> None:
        """Adds the layers of the module `source`. `parts` has the layer of each flattened part."""
        try:
            network = self._network(tensors.module(source), list(parts.values()))
        except Unreadable as error:
            raise Unreadable(f"features_extractor, as its {source}: {error}") from error

        names = {}
        for port, layer in zip(network.interface.inputs, parts, strict=True):
            if port.layer:
                names[port.layer] = f"{_PREFIX}{port.layer}"
                stack.add(
                    "reshape", names[port.layer], incoming=layer, shape=[None, *port.shape[1:]]
                )
        for spec in network.to_spec()["layers"]:
            if spec["name"] not in names:
                names[spec["name"]] = _PREFIX + spec["name"]
                incoming = [names[name] for name in incoming_of(spec)]
                stack.layers.append(spec | {"name": names[spec["name"]], "incoming": incoming})
        for name, array in network.get_param_dict().items():
            stack.weights[_PREFIX + name] = Weight(source, array)
        stack.drop_unread_layers()  # of parts that the extractor passes over

    def _network(self, weights: dict[str, Tensor], parts: list[ObservedPart]) -> ImportedNetwork:
        from netspec.importers.pytorch.modules.convert import convert

        for other, network in self._imported:
            same_keys = other.keys() == weights.keys()
            if same_keys and all(np.array_equal(other[key], weights[key]) for key in other):
                return network
        examples = {part.key: _example(part.space) for part in parts}
        network = convert(self._module, [examples.get(None, examples)], self._max_bytes, weights)
        _require_features(network, len(parts))
        self._imported.append((weights, network))
        return network


def _example(space: Space) -> Tensor:
    """Two rows of what SB3 gives an extractor: floats, in which choices are one-hot vectors."""
    shape = space.shape if isinstance(space, Box | MultiBinary) else (space.flat_dim,)
    return np.random.default_rng(0).random((2, *shape), np.float32)


def _require_features(network: ImportedNetwork, part_count: int) -> None:
    """Raises unless the network turns each row of observations into one vector."""
    inputs, outputs, *_ = network.interface
    if len(inputs) > part_count:
        memory = [port.name for port in inputs[part_count:]]
        raise Unreadable(f"it keeps a memory, {show(memory)}, which no policy of SB3's resets")
    has_rows_first = all(port.batch_axis == 0 for port in (*inputs, *outputs) if port.layer)
    if len(outputs) > 1 or len(outputs[0].shape) != 2 or not has_rows_first:
        shapes = [list(port.shape) for port in outputs]
        raise Unreadable(f"expected it to give [batch, features], found {show(shapes)}")
