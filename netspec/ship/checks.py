"""Running an export against NumPy on random inputs, before it is put in place. Each check says what it did."""

import ctypes
import functools
import importlib.util
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.core.imports import require
from netspec.engine.signatures import Named, Port
from netspec.ship.c.header import outputs_in_c
from netspec.ship.native.compiler import compiler, library
from netspec.ship.onnx import input_names
from netspec.ship.traced_model import Input, TracedModel

_STEPS = 5

_CALLER = """
static {name}_context context;
void netspec_check_reset(void) {{ {name}_reset(&context); }}
int netspec_check(const float *input, float *output) {{ return {name}_{verb}(&context, input, output); }}
"""


def check_onnx(traced: TracedModel, content: bytes) -> str:
    if not importlib.util.find_spec("onnxruntime"):
        return "not checked, since onnxruntime is not installed"
    session = require("onnxruntime", "checking").InferenceSession(
        content, providers=["CPUExecutionProvider"]
    )
    names = [output.name for output in session.get_outputs()]
    feeds = {} if traced.state is None else {"state": np.zeros(traced.state.dims, np.float32)}

    def step(parts: Sequence[Any]) -> Named:
        feeds.update(zip(input_names(traced), parts, strict=True))
        outputs = dict(zip(names, session.run(None, feeds), strict=True))
        if traced.state is not None:
            feeds["state"] = outputs.pop("next_state")
        return outputs

    return _compare(traced, step, "under ONNX Runtime")


def check_c(traced: TracedModel, header: str, name: str) -> str:
    if not compiler():
        return "not checked, since there is no C compiler"
    try:
        built: Any = library(header + _CALLER.format(name=name, verb=traced.verb))
    except NetspecError as error:  # `CC` may be for another processor
        return f"not checked, since {error}"
    built.netspec_check_reset()
    sizes = {key: value.size for key, value in outputs_in_c(traced).items()}

    def step(parts: Sequence[Any]) -> Named:
        given = np.concatenate([x.ravel() for x in parts], dtype=np.float32)
        made = np.full(sum(sizes.values()), np.nan, np.float32)  # a step that fails leaves it so
        built.netspec_check(*(ctypes.c_void_p(x.ctypes.data) for x in (given, made)))
        return dict(zip(sizes, np.split(made, np.cumsum(list(sizes.values()))[:-1]), strict=True))

    return _compare(traced, step, "as compiled C")


def _compare(traced: TracedModel, step: Callable[[Sequence[Any]], Named], how: str) -> str:
    signature, rng = traced.signature, np.random.default_rng(0)
    state = signature.state_layout(traced.params).start_rows(1)
    for _ in range(_STEPS):
        drawn = {x.name: _drawn(x, rng) for x in signature.inputs}
        flat: Any = [
            x.space.flatten(drawn[x.name]) if x.space else np.float32(drawn[x.name])
            for x in signature.inputs
        ]
        try:
            with np.errstate(all="ignore"):
                expected, state = signature.function(
                    traced.params, [x[None] for x in flat], state, None
                )
        except NetspecError as error:
            return f"not checked, since the model refuses random inputs: {error}"
        if not all(np.isfinite(np.asarray(expected[name])).all() for name in signature.finite):
            return "not checked, since the model's outputs are not finite for random inputs"
        for name, found in step([_part(x, drawn[x.port.name]) for x in traced.inputs]).items():
            wanted = np.asarray(expected[name], float).ravel()
            scale = (
                np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
                if expected[name].dtype.kind == "f"
                else 0
            )
            if not np.allclose(np.ravel(found), wanted, rtol=0, atol=1e-3 * scale, equal_nan=True):
                raise NetspecError(
                    f"{how}, the output {show(name)} is {show(np.ravel(found).tolist())}, "
                    f"but NumPy gives {show(wanted.tolist())}; nothing was written"
                )
    return f"checked against NumPy {how}, on {_STEPS} random inputs"


def _drawn(port: Port, rng: np.random.Generator) -> Any:
    if port.space is None:
        return rng.normal(size=port.shape)
    flat = port.space.flatten(port.space.sample(rng))
    flat = np.where(
        np.abs(flat) < 1e6, flat, rng.random(len(flat))
    )  # such bounds only stand for none
    if port.mask:
        flat[port.mask] = 1
    return port.space.unflatten(flat)


def _part(part: Input, element: Any) -> Any:
    own = functools.reduce(operator.getitem, part.path, element)
    is_array = part.space is None or hasattr(part.space, "dtype")
    return np.asarray(own if is_array else part.space.flatten(own), part.value.dtype)[None]  # type: ignore[union-attr]
