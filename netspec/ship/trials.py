"""Trying an export's program on typical inputs, in NumPy.

That gives what rounding its weights costs, and the steps that a header stores for its self-test.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netspec.core.errors import NetspecError
from netspec.ship.interpreter import Episodes, Step
from netspec.ship.program import Program
from netspec.ship.traced_model import TracedModel, trace_program
from netspec.ship.tracer import Tape
from netspec.ship.typical_inputs import TypicalInputs

_SAMPLES = 2048
_PROBES = 4
_STEPS_WITH_STATE = 32  # errors add up in a recurrent state
_MOST_ENTRIES = 1 << 24  # of all nodes together in one step, so that images take few rows


class Accuracy(NamedTuple):
    """How far the rounded program strays from the model.

    Attributes:
        largest_error: In any real output. A choice counts by the values that decide it.
        changed_choices: The share of the steps in which an integer output differs, if it has any.
        samples: How many steps were compared.
    """

    largest_error: float
    changed_choices: float | None
    samples: int


def accuracy(traced: TracedModel, exact: Program) -> Accuracy:
    """Compares `traced.program` with `exact`, which is the same with no weight rounded."""
    steps = _STEPS_WITH_STATE if exact.state else 1
    entries = sum(node.size for node in exact.nodes() if node.batched)
    rows = min(_SAMPLES // steps, max(4, _MOST_ENTRIES // entries))
    compared = _compared_outputs(traced)
    choices = [name for name, node in exact.outputs.items() if node.dtype.kind != "f"]

    rounded = Episodes(traced.program, rows)
    errors = []
    changes = []
    for step in typical_steps(traced, exact, rows, steps):
        answered = step.answered
        outputs = rounded.step(step.inputs).outputs
        distances = {name: _distances(outputs[name], y, rows) for name, y in step.outputs.items()}
        errors += np.max([distances[name] for name in compared], axis=0)[answered].tolist()
        if choices:
            changes += np.any([distances[name] for name in choices], axis=0)[answered].tolist()
    if not errors:
        raise NetspecError(
            "the model refuses random inputs or gives NaN for them, so the error of rounded "
            'weights cannot be found; use weights="float32"'
        )
    return Accuracy(max(errors), float(np.mean(changes)) if choices else None, len(errors))


def example_step(traced: TracedModel, rows: int) -> Step:
    """A step of the program some way into its episodes, with the parameters as they were traced."""
    exact = traced.unrounded or traced.program
    if traced.vector:
        exact, _ = trace_program(traced.signature, traced.params, traced.parts, Tape(for_c=True))
    episodes = Episodes(traced.program, rows, traced.vector_values)
    steps = typical_steps(traced, exact, rows, steps=3 if exact.state else 1)
    return [episodes.step(step.inputs) for step in steps][-1]


def typical_steps(traced: TracedModel, exact: Program, rows: int, steps: int) -> Iterator[Step]:
    """The steps of `rows` episodes of `exact`, on typical inputs.

    Those are positive if the model answers no others, as when it takes their logarithm.
    """
    probe = Episodes(exact, _PROBES).step(TypicalInputs(traced, exact).draw(_PROBES))
    inputs = TypicalInputs(traced, exact, positive=not probe.answered.any())
    episodes = Episodes(exact, rows)
    for _ in range(steps):
        yield episodes.step(inputs.draw(rows))


def _compared_outputs(traced: TracedModel) -> list[str]:
    """The real outputs that a header gives, and for a choice those of its distribution too."""
    outputs = traced.program.outputs
    signature = traced.signature
    reals = [name for name, node in outputs.items() if node.dtype.kind == "f"]
    if signature.actions and set(signature.actions) <= set(reals):
        return [*signature.actions, *signature.heads.values()]
    return reals or list(outputs)


def _distances(found: np.ndarray, wanted: np.ndarray, rows: int) -> np.ndarray:
    """Each row's largest difference. A NaN is infinitely far off."""
    with np.errstate(invalid="ignore"):
        gaps = np.abs(found.astype(float) - wanted)
    gaps = np.where(found == wanted, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps.reshape(rows, -1).max(axis=1, initial=0)
