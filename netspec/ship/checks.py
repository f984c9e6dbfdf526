"""Running an export against NumPy on random inputs. `netspec export` does so before it writes.

The export's target supplies a `Runner` for its file. Everything else here is the same for all.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError, show, unknown
from netspec.engine.episode_state import EpisodeState
from netspec.engine.signatures import Named, Signature
from netspec.ops import Array
from netspec.ship.interpreter import Episodes
from netspec.ship.targets import Export
from netspec.ship.traced_model import TracedModel
from netspec.ship.typical_inputs import LARGEST_INPUT
from netspec.spaces import Space

_STEPS = 5
TOLERANCE = 1e-3  # as a share of an output's largest entry, or of 1 if that is more

Elements = Mapping[str, Any]
"""One row for each of a signature's ports, by name, as an element of the port's space."""


class Runner(NamedTuple):
    """An exported file, loaded and at the start of an episode.

    Attributes:
        how: How it runs, as in "checked against NumPy under ONNX Runtime".
        step: Takes the program's inputs by name, and returns a dict of its outputs by name. Each
            array is a batch of one row. The dict must hold the outputs that the options choose, or
            else `TracedModel.main_outputs`, and may hold the others. The episode's state is in
            neither: the runner keeps it between calls.
    """

    how: str
    step: Callable[[Named], Named]


class CannotCheck(Exception):
    """The check cannot be made, which is no fault of the export. The message says why."""


def check_export(export: Export) -> str:
    """Raises if the export disagrees with NumPy. Otherwise it says whether it was checked."""
    module = export.target.module()
    if not hasattr(module, "load"):
        return "not checked, since netspec cannot run such a file"
    try:
        runner: Runner = module.load(export)
        _compare_an_episode(export, runner)
    except CannotCheck as reason:
        return f"not checked, since {reason}"
    return f"checked against NumPy {runner.how}, on {_STEPS} random inputs"


def _compare_an_episode(export: Export, runner: Runner) -> None:
    """Feeds the same random inputs to the runner and to NumPy, and raises where they differ.

    If the weights are rounded, NumPy gets the rounded ones too, so the tolerance can stay tight.
    """
    traced = export.traced
    rounded = Episodes(traced.program, rows=1) if traced.unrounded else None
    rng = np.random.default_rng(0)
    state = traced.signature.state_layout(traced.params).start_rows(1)
    for _ in range(_STEPS):
        try:
            elements = _random_elements(traced.signature, rng, rng.standard_normal)
            expected, state = _step_in_numpy(traced, elements, state)
        except CannotCheck:  # an input may be an index, which numbers in [0, 1) always suit
            elements = _random_elements(traced.signature, rng, rng.random)
            expected, state = _step_in_numpy(traced, elements, state)
        inputs = _program_inputs(traced, elements)
        if rounded:
            expected = rounded.step(inputs).outputs
        outputs = runner.step(inputs)
        _require_output_names(outputs, export, runner.how)
        for name, output in outputs.items():
            _require_close(output, expected[name], f"{runner.how}, the output {show(name)}")


def _random_elements(
    signature: Signature, rng: np.random.Generator, draw: Callable[[Sequence[int]], Array]
) -> Elements:
    """One row for each port. `draw` gives those with no space, and integers are 0 or 1."""
    original = signature.original
    dtypes = {x.name: np.dtype(x.dtype) for x in original.inputs} if original else {}
    elements = {}
    for port in signature.inputs:
        dtype = dtypes.get(port.name, np.dtype(np.float32))
        if port.space is not None:
            elements[port.name] = _random_element(port.space, port.mask, rng)
        elif dtype.kind == "f":
            elements[port.name] = np.asarray(draw(port.shape), dtype)
        else:
            elements[port.name] = rng.integers(0, 2, port.shape)
    return elements


def _random_element(space: Space, mask: slice | None, rng: np.random.Generator) -> Any:
    """An element of moderate size, in which any action mask allows every choice."""
    flat = space.flatten(space.sample(rng))
    flat = np.where(np.abs(flat) < LARGEST_INPUT, flat, rng.random(len(flat)))
    if mask:
        flat[mask] = 1
    return space.unflatten(flat)


def _step_in_numpy(
    traced: TracedModel, elements: Elements, state: EpisodeState
) -> tuple[Named, EpisodeState]:
    """The signature's outputs and next state, which are the answer that the export must give."""
    signature = traced.signature
    inputs = []
    for port in signature.inputs:
        element = elements[port.name]
        row = port.space.flatten(element) if port.space else np.asarray(element, np.float32)
        inputs.append(row[None])
    try:
        with np.errstate(all="ignore"):
            outputs, next_state = signature.function(traced.params, inputs, state, None)
    except NetspecError as error:
        raise CannotCheck(f"the model refuses random inputs: {error}") from error
    if not all(np.isfinite(np.asarray(outputs[name])).all() for name in signature.finite):
        raise CannotCheck("the model's outputs are not finite for random inputs")
    if signature.original and any(np.isnan(output).any() for output in outputs.values()):
        raise CannotCheck("the network gives NaN for random inputs")
    return outputs, next_state


def _program_inputs(traced: TracedModel, elements: Elements) -> Named:
    """The elements taken apart into the program's inputs, each a batch of one row."""
    inputs = {}
    for part, (name, node) in zip(traced.parts, traced.program.inputs.items(), strict=True):
        element = elements[part.port.name]
        for key in part.path:
            element = element[key]
        if part.space is not None and not hasattr(part.space, "dtype"):
            element = part.space.flatten(element)  # its elements are not arrays
        inputs[name] = np.asarray(element, node.dtype)[None]
    return inputs


def _require_output_names(outputs: object, export: Export, how: str) -> None:
    """Raises unless a runner gave a dict with the main outputs, and none that the program lacks."""
    names = list(export.traced.program.outputs)
    chosen = [name for name in export.options.outputs or () if name in names]
    if not isinstance(outputs, Mapping):
        raise _check_failed(
            f"{how}, a step must give a dict with outputs from {names}, but gave {show(outputs)}"
        )
    for name in outputs:
        if name not in names:
            raise _check_failed(f"{how}, a step gave an {unknown('output', name, names)}")
    for name in chosen or export.traced.main_outputs:
        if name not in outputs:
            raise _check_failed(
                f"{how}, a step must give the output {show(name)}, but gave {list(outputs)}"
            )


def _require_close(output: Array, expected: Array, what: str) -> None:
    """Raises if the shapes or the values differ. Only floats may be off, by the tolerance."""
    if np.shape(output) != expected.shape:
        raise _check_failed(
            f"{what} has shape {np.shape(output)}, but NumPy gives {expected.shape}"
        )
    wanted = np.asarray(expected, float).ravel()
    tolerance = 0.0
    if expected.dtype.kind == "f":
        tolerance = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    if not np.allclose(np.ravel(output), wanted, rtol=0, atol=tolerance, equal_nan=True):
        raise _check_failed(
            f"{what} is {show(np.ravel(output).tolist())}, but NumPy gives {show(wanted.tolist())}"
        )


def _check_failed(problem: str) -> NetspecError:
    return NetspecError(f"{problem}; nothing was written")
