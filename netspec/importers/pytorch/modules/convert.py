"""From a module to a network that has been checked against it."""

import math
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import torch

from netspec.importers.onnx import convert as from_onnx
from netspec.importers.onnx import drafts
from netspec.importers.onnx.check import Arrays, require_agreement
from netspec.importers.onnx.ports import shape_for
from netspec.importers.pytorch.modules import attributes
from netspec.importers.pytorch.modules.export import export
from netspec.importers.pytorch.modules.function import Call, Function, unused_name
from netspec.importers.pytorch.modules.recording import View
from netspec.importers.pytorch.modules.rows import Layout, find_layout, rows_of
from netspec.networks import ImportedNetwork
from netspec.networks.interface import Interface, Port

_OF_A_LAYER = re.compile(r"(.*?)[._]?(weight|bias)(_[ih]h)?(?:_l0|(_l\d+))?(_reverse)?")


def convert(
    module: Any, example_inputs: Sequence[Any], max_bytes: int, state: Arrays | None = None
) -> ImportedNetwork:
    """The network of a module, or else `Unreadable`. `state` replaces its state dict."""
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # the exporter warns of traps that the check looks for
        function = Function(module, example_inputs, state)
        function.record(function.example)  # it names a branch that would look like mixed rows
        layout = find_layout(function)
        call = function.record(rows_of(function.example, layout.inputs, [0]))
        names = _stored_names(function.module, call)
        trainable = _trainable(module, function.module)
        loose = {view for name, view in trainable.items() if _is_loose_vector(name, view)}
        of_outputs = {port.name: shape_for(port, 1) for port in layout.outputs}
        model = export(call, of_outputs, names, loose)

    is_trainable = drafts.comes_from(names[view] for view in trainable.values() if view in names)
    exported = {info.name for info in (*model.graph.input, *model.graph.output)}
    ports = [port for port in (*layout.inputs, *layout.outputs) if port.name in exported]
    shapes = {port.name: [n if isinstance(n, int) else None for n in port.shape] for port in ports}
    of_one_row = from_onnx.convert(model, max_bytes, shapes=shapes, is_trainable=is_trainable)

    network = _with_ports(of_one_row, layout, function.left_out)
    require_agreement(network, layout.runs, "the module")
    return network


def _trainable(module: Any, duplicate: Any) -> dict[str, View]:
    """The parameters of the duplicate that require a gradient in the module."""
    names = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
    return {name: View.of(x) for name, x in duplicate.named_parameters() if name in names}


def _is_loose_vector(name: str, view: View) -> bool:
    return not _OF_A_LAYER.fullmatch(name) and math.prod(view.shape[:-1]) == 1


def _stored_names(module: Any, call: Call) -> dict[View, str]:
    """A name in the ONNX model for each constant, which says where the module holds it."""
    held = attributes.snapshot(module).items()
    known = {View.of(x): name for name, x in held if isinstance(x, torch.Tensor)}
    known |= {View.of(x): _as_of_a_layer(name) for name, x in module.named_parameters()}
    taken = {*call.inputs, *call.outputs}
    names = {}
    for number, view in enumerate(call.recording.constants):
        names[view] = unused_name(known.get(view, f"constant_{number}"), taken, "_{}")
        taken.add(names[view])
    return names


def _as_of_a_layer(parameter: str) -> str:
    """A parameter's name as `layer.weight`, from which the ONNX importer names that layer.

    It also keeps a single number of such a name as a parameter.
    """
    match = _OF_A_LAYER.fullmatch(parameter)
    if not match:
        return f"{parameter}.weight"
    layer, kind, gates, depth, direction = match.groups("")
    return f"{layer}{depth}{direction}.{kind}{gates and gates + '_l0'}".lstrip(".")


def _with_ports(network: ImportedNetwork, layout: Layout, left_out: Any) -> ImportedNetwork:
    """The same layers behind the module's own ports, which have a free batch axis."""
    interface = network.interface
    layers = {port.name: port.layer for port in (*interface.inputs, *interface.outputs)}

    def connected(ports: Sequence[Port], without: Collection[str] = ()) -> list[Port]:
        return [replace(x, layer=layers.get(x.name)) for x in ports if x.name not in without]

    outputs = connected(layout.outputs, without=interface.left_out)
    own = Interface(connected(layout.inputs), outputs, left_out | interface.left_out, {})
    spec = network.to_spec()
    result = ImportedNetwork(spec["layers"], spec.get("outputs"), interface=own.to_data())
    result.set_param_values(network.get_param_values())
    return result
