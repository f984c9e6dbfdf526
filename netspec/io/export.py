"""A model as a TensorFlow SavedModel that runs without netspec."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from netspec import ops
from netspec.core import specs
from netspec.core.errors import NetspecError, expected, printable, show
from netspec.core.imports import require, tf
from netspec.core.paths import to_path
from netspec.io.atomic import scratch_beside
from netspec.layers import Layer, LayersPowered
from netspec.layers.evaluate import Evaluation
from netspec.ops import Array
from netspec.policies import Policy
from netspec.q_functions import ContinuousMLPQFunction, QFunction
from netspec.regressors import Regressor
from netspec.spaces import Box

Outputs = dict[str, Array]
Function = tuple[Callable[..., Outputs], list[Any]]
"""A function and the `TensorSpec` of each of its arguments."""


def export_saved_model(model: LayersPowered, path: specs.Path) -> None:
    """Writes a SavedModel directory with normalization, action scaling and explicit recurrent state inside.

    Its functions give dicts of tensors, and are also its signatures: `act` and `sample` for a policy, `predict` for
    any other model, and `initial_state` if there is one. An earlier export at `path` is replaced; anything else
    there is refused.
    """
    if not isinstance(model, LayersPowered):
        raise expected("a policy, critic, regressor or network", model)
    target = Path(os.path.realpath(path := to_path(path)))
    if target.exists() and (problem := _foreign(target)):
        raise NetspecError(
            f"{printable(path)} exists and is not just a SavedModel that netspec wrote: {problem}; choose another path"
        )
    values = model.get_param_values()
    model._param_layout.require_finite(values, "an exported model's parameters")
    module = tf.Module()
    module.params = tf.Variable(values, trainable=False)
    signatures = {}
    for name, (function, inputs) in _Exporter(model, module.params).functions().items():
        setattr(module, name, tf.function(function, input_signature=inputs, autograph=False))
        signatures[name] = getattr(module, name)
    with scratch_beside(target) as scratch:
        tf.saved_model.save(
            module, str(scratch / "new"), {"serving_default": next(iter(signatures.values())), **signatures}
        )
        if target.exists():
            target.rename(scratch / "old")
        try:
            (scratch / "new").rename(target)
        finally:
            if not target.exists() and (scratch / "old").exists():
                (scratch / "old").rename(target)


_OWN_FOLDERS = re.compile(r"assets|variables")
_OWN_FILES = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")
_OWN_ATTRIBUTES = [
    {"params", "signatures", *functions, *state}
    for functions in (["act", "sample"], ["predict"])
    for state in ([], ["initial_state"])
]


def _foreign(target: Path) -> str | None:
    """What shows that `target` holds more than an export."""
    if not target.is_dir():
        return "it is not a directory"
    has_files = False
    for entry in target.rglob("*"):
        name = entry.relative_to(target).as_posix()
        if entry.is_symlink() or not (_OWN_FILES if entry.is_file() else _OWN_FOLDERS).fullmatch(name):
            return f"it holds {show(name)}"
        has_files |= entry.is_file()
    return "its files are another program's, or damaged" if has_files and not _is_export(target) else None


def _is_export(folder: Path) -> bool:
    """By its one variable and its functions. Loading it would run another program's graph."""
    float32 = tf.float32.as_datatype_enum
    saved = require("tensorflow.core.protobuf.saved_model_pb2", "exporting").SavedModel()
    try:
        saved.ParseFromString((folder / "saved_model.pb").read_bytes())
        nodes = saved.meta_graphs[0].object_graph_def.nodes
    except (FileNotFoundError, IndexError, require("google.protobuf.message", "exporting", "protobuf").DecodeError):
        return False
    variables = [
        (x.variable.dtype, len(x.variable.shape.dim), x.variable.trainable) for x in nodes if x.HasField("variable")
    ]
    return variables == [(float32, 1, False)] and {x.local_name for x in nodes[0].children} in _OWN_ATTRIBUTES


class _Exporter:
    """The state of all cells, and a policy's previous action, travel as one `[batch, size]` tensor."""

    def __init__(self, model: LayersPowered, params: Any) -> None:
        self.model: Any = model
        self.params, graph, values = params, model._graph, model.get_param_dict()
        self.start: Outputs = {}
        for cell in graph.cells:
            self.start |= graph.full_names(cell, cell.initial_state(graph.params_of(cell, values)))
        self.start |= {key: np.zeros(shape, np.float32) for key, shape in getattr(model, "state_info_specs", ())}
        self.sizes = [len(value) for value in self.start.values()]
        self.state_spec = [_spec((None, sum(self.sizes)), "state")] if self.start else []

    def functions(self) -> dict[str, Function]:
        model = self.model
        if isinstance(model, Policy):
            inputs, seed = [self._observations(), *self.state_spec], tf.TensorSpec([], tf.int64, "seed")
            functions: dict[str, Function] = {
                "act": (lambda *xs: self._act(None, *xs), inputs),
                "sample": (lambda *xs: self._act(xs[-1], *xs[:-1]), [*inputs, seed]),
            }
        elif isinstance(model, QFunction):
            actions = (
                [_spec(model._l_action.output_shape, "actions")] if isinstance(model, ContinuousMLPQFunction) else []
            )
            functions = {"predict": (self._critic, [self._observations(), *actions])}
        elif isinstance(model, Regressor):
            functions = {"predict": (self._regressor, [_spec(model._l_input.output_shape, "xs")])}
        else:
            graph, time = model._graph, (None,) * model.recurrent
            names = _safe_names([graph.names[layer] for layer in graph.inputs])
            inputs = [
                _spec((*time, *layer.output_shape), name) for layer, name in zip(graph.inputs, names, strict=True)
            ]
            functions = {"predict": (self._network, inputs + self.state_spec)}
        if self.start:
            row = np.concatenate(list(self.start.values()))[None]
            functions["initial_state"] = (
                lambda n: {"state": tf.tile(row, [n, 1])},
                [tf.TensorSpec([], tf.int32, "batch_size")],
            )
        return functions

    def _observations(self) -> Any:
        space = self.model.observation_space
        return _spec(
            (None, *(space.shape if isinstance(space, Box) and space.shape else [space.flat_dim])), "observations"
        )

    def _run(self, outputs: Any, feeds: dict[Layer, Array], state: Outputs) -> tuple[list[Array], Outputs]:
        program = self.model._program(outputs, list(feeds))
        evaluation = Evaluation(program, self.model._values(True, self.params), True, state if program.cells else None)
        return evaluation(list(feeds.values())), evaluation.state

    def _split(self, state: tuple[Array, ...]) -> Outputs:
        return dict(zip(self.start, ops.split(state[0], self.sizes), strict=True)) if state else {}

    def _joined(self, state: Outputs) -> Outputs:
        return {"state": ops.concat([state[key] for key in self.start])} if self.start else {}

    def _act(self, seed: Any, observations: Array, *packed: Array) -> Outputs:
        policy, state = self.model, self._split(packed)
        flat = [ops.flatten(observations, len(observations.shape) - 1), *(state[key] for key in policy.state_info_keys)]
        feeds = {layer: x[:, None] if policy.recurrent else x for layer, x in zip(policy._l_inputs, flat, strict=True)}
        outputs, state = self._run(policy._graph.outputs, feeds, state)
        outputs = [y[:, 0] if policy.recurrent else y for y in outputs]
        count, family, space = len(policy._l_outputs), policy.distribution, policy.action_space
        info = family._info(*outputs[:count])
        raw = family._mode(info) if seed is None else family._sample(info, seed)
        action = policy._within(raw, np.float32(space.low), np.float32(space.high)) if isinstance(space, Box) else raw
        action = tf.cast(tf.round(action) if space.dtype.kind != "f" else action, space.dtype)
        heads = dict(zip(_safe_names([f"head_{name}" for name in policy._l_heads]), outputs[count:], strict=True))
        state["prev_action"] = family._as_rows(ops.cast(raw), 2)
        return {"action": action, "raw_action": raw, **info, **heads, **self._joined(state)}

    def _critic(self, observations: Array, *actions: Array) -> Outputs:
        flat = ops.flatten(observations, len(observations.shape) - 1)
        if actions:
            return {"q": self.model.get_qval_sym(flat, *actions, self.params)}
        values = self.model.get_qvals_sym(flat, self.params)
        return {"q": values, "action": tf.cast(self.model._choices._choose(values), self.model.action_space.dtype)}

    def _regressor(self, xs: Array) -> Outputs:
        regressor = self.model
        if not hasattr(regressor, "distribution"):
            return {"prediction": regressor.predict_sym(xs, self.params)}
        info = regressor.dist_info_sym(xs, self.params)
        return {"prediction": regressor._like_targets(regressor.distribution._mode(info)), **info}

    def _network(self, *inputs: Array) -> Outputs:
        graph = self.model._graph
        outputs, state = self._run(
            graph.outputs, dict(zip(graph.inputs, inputs, strict=False)), self._split(inputs[len(graph.inputs) :])
        )
        return dict(zip(_safe_names([graph.names[x] for x in graph.outputs]), outputs, strict=True)) | self._joined(
            state
        )


def _spec(shape: tuple[Any, ...], name: str) -> Any:
    return tf.TensorSpec(shape, tf.float32, name)


def _safe_names(names: list[str]) -> list[str]:
    """Identifiers, as signatures need. If that would make two alike, all get their position too."""
    safe = [re.sub(r"^(?=[^A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", name)) for name in names]
    return safe if len({*safe, "state"}) > len(safe) else [f"{name}_{i}" for i, name in enumerate(safe)]
