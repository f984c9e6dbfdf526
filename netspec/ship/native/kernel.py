"""Acting through generated C. Whatever is unusual, or faster in BLAS, is left to the NumPy actor that this extends."""

import ctypes
import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.engine.signatures import Signature
from netspec.ops.backends.numpy import NUMPY
from netspec.params.layout import Layout
from netspec.policies.actor import Actor
from netspec.ship.c.function import write_function
from netspec.ship.c.math import SLOW, standalone
from netspec.ship.native.compiler import library
from netspec.ship.program import FLOAT, Conv2D, ElementWise, MatMul, Step, steps_for
from netspec.ship.traced_model import traced_step
from netspec.ship.tracer import TRACE, Tape, new_input
from netspec.spaces import Space
from netspec.spaces.composite import nested, slices_of
from netspec.support.arrays import Floats

_ROWS = """
int {name}(const intptr_t *a) {{
  for (intptr_t row = 0; row < a[0]; row++)
    if ($_{name}((float *)a[2], (float *)a[3] + row * a[1]{buffers})) return 1;
  return 0;
}}
"""


class Kernel:
    """A policy's two signatures as machine code. The parameters are an argument, so it serves any vector.

    `mode` gives everything for a deterministic step. `sample` then replaces what depends on the noise, so a step that
    fails has drawn nothing.

    Attributes:
        inputs, outputs: A buffer for each, by a key; a part of the state has `("before", name)` or `("after", name)`.
    """

    def __init__(
        self,
        signatures: dict[str, Signature],
        layout: Layout,
        info_keys: Sequence[str],
        space: Space,
    ) -> None:
        tape, main = Tape(for_c=True), signatures["act"]
        self.space, self.actions = space, [main.actions, [f"raw_{name}" for name in main.actions]]
        vector = new_input(tape, "params", (layout.size,), batched=False)
        params, flat = layout.split(vector, TRACE), new_input(tape, "flat", main.inputs[0].shape)
        start = main.start(layout.views(np.zeros(layout.size, np.float32)))
        state = {
            name: new_input(tape, f"state {name}", value.shape) for name, value in start.items()
        }
        results = []
        for signature in (main, signatures["sample"]):
            outputs, after = traced_step(signature, params, [flat], state)
            results.append(
                {key: outputs[key].step for key in (*self.actions[0], *self.actions[1], *info_keys)}
            )
            results[-1] |= {("after", name): after[name].step for name in state}
        self.outputs: dict[Any, Step] = results[0]
        sampled = {key: y for key, y in results[1].items() if y is not self.outputs[key]}
        self.draws = tape.draws
        given: dict[Any, Step] = {
            "flat": flat.step,
            **{("before", name): x.step for name, x in state.items()},
        }
        self.inputs = given | {x.op: x for x in self.draws}
        known = self.inputs | {key: y for key, y in self.outputs.items() if key not in sampled}
        checks = tape.checks
        self.scratch, code = 0, ""
        for name, reads, writes in (("mode", given, self.outputs), ("sample", known, sampled)):
            groups = [
                [[x] for x in values]
                for values in ([vector.step, *reads.values()], writes.values())
            ]
            function = write_function(name, groups[0], groups[1], checks if name == "mode" else ())
            slots = {key: i for i, key in enumerate(self.inputs | self.outputs, 4)}
            buffers = (
                f", (float *)a[{slots[key]}] + row * {x.size}"
                for key, x in (reads | writes).items()
            )
            code += function.source + _ROWS.format(name=name, buffers="".join(buffers))
            self.scratch = max(self.scratch, function.scratch_size)
        self.library: Any = library(standalone(code, "netspec"))
        self._saving, self._losses = _estimate(steps_for(self.outputs.values()))

    def pays(self, rows: int, per_row: bool) -> bool:
        """Whether it is faster than NumPy. That follows from sizes alone, so a run can be repeated exactly."""
        return rows * self._losses[per_row] < self._saving


def _estimate(steps: Sequence[Step]) -> tuple[float, tuple[float, float]]:
    """In nanoseconds: NumPy's cost for its calls alone, and what C loses in a row of a batch and of a population.

    BLAS reuses a weight for many rows, and has threads for a large matrix. The figures fit an AMD EPYC with 2 cores.
    """
    products = [x for x in steps if isinstance(x.op, MatMul | Conv2D)]
    work = sum(x.size * x.args[1].size // x.dims[-1] for x in products)
    calls = (
        4000
        + 600 * sum(isinstance(x.op, ElementWise) and x.batched for x in steps)
        + 1000 * len(products)
    )
    slow = 25 * sum(x.size for x in steps if x.op in SLOW)
    return calls, (100 + 0.025 * work + slow, 0.025 * max(work - 300_000, 0) + slow)


class _Call:
    """A kernel's buffers for some leading axes, with all that Python needs of them looked up once."""

    def __init__(
        self, kernel: Kernel, vector: Floats, leading: tuple[int, ...], actor: "CompiledActor"
    ) -> None:
        values = kernel.inputs | kernel.outputs
        buffers = {key: np.zeros(leading + x.dims[1:], np.float32) for key, x in values.items()}
        scratch = np.zeros(kernel.scratch + 16, np.float32)
        scratch = scratch[-scratch.ctypes.data % 64 // 4 :]
        table = [leading[0] if leading else 1, vector.shape[-1] * (vector.ndim > 1)]
        table += [x.ctypes.data for x in (scratch, vector, *buffers.values())]
        self._alive, argument = (
            (kernel, scratch, vector, buffers),
            (ctypes.c_ssize_t * len(table))(*table),
        )
        self.mode, self.sample = (
            functools.partial(getattr(kernel.library, x), ctypes.byref(argument))
            for x in ("mode", "sample")
        )
        self.flat = buffers["flat"]
        self.draws = [_drawer(x.op.kind, buffers[x.op]) for x in kernel.draws]
        self.state = [
            (*key, buffers["before", name], buffers["after", name])
            for name, key in actor.places.items()
        ]
        readers = {
            key: _reader(buffers[key], y.dtype)
            for key, y in kernel.outputs.items()
            if isinstance(key, str)
        }
        self.action, self.raw_action = (
            _nest(kernel.space, [readers.pop(x) for x in names]) for names in kernel.actions
        )
        if ("before", "prev_action") in buffers:
            readers["prev_action"] = buffers["before", "prev_action"].copy
        self.info = list(readers.items())


def _nest(space: Space, readers: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    return (lambda: nested(space, (read() for read in readers))) if slices_of(space) else readers[0]


def _drawer(op: str, buffer: Floats) -> Callable[[np.random.Generator], Any]:
    """The draws of NumPy's backend, made in place where the generator can."""
    if method := {"random_normal": "standard_normal", "random_uniform": "random"}.get(op):
        return operator.methodcaller(method, None, FLOAT, buffer)
    return lambda generator: np.copyto(buffer, getattr(NUMPY, op)(buffer, generator))


def _reader(buffer: Floats, dtype: Any) -> Callable[[], Any]:
    if not buffer.ndim and dtype != FLOAT:
        return lambda: dtype.type(buffer.item())
    return buffer.copy if dtype == FLOAT else functools.partial(buffer.astype, dtype)


class CompiledActor(Actor):
    """It goes on from `actor`, with the same vector, episodes and random stream.

    Attributes:
        places: Where the episodes keep each part of the state: under a cell and a key, or under a name alone.
    """

    is_compiled = True

    def __init__(self, actor: Actor, kernel: Kernel, acts: bool = False) -> None:
        vars(self).update(vars(actor))
        self._kernel, self._threads, self.acts = kernel, threading.local(), acts
        graph, cells = self._program.graph, self.stepper.initial_state()
        self.places: dict[str, tuple[Any, Any]] = {}
        for cell, state in cells.items():
            self.places |= graph.full_names(cell, {key: (cell, key) for key in state})
        if self._takes_action:
            self.places["prev_action"] = "prev_action", None

    def __reduce__(self) -> Any:
        """A copy, as of a population, is not compiled."""
        own = ("_kernel", "_threads", "acts", "places")
        return (
            object.__new__,
            (Actor,),
            {name: x for name, x in vars(self).items() if name not in own},
        )

    def for_vector(self, vector: Floats) -> Actor:
        return CompiledActor(super().for_vector(vector), self._kernel)

    def step(self, flat: Floats, deterministic: bool, for_env: bool = False) -> Any:
        """With `for_env`, only the environment's action; or None, with nothing changed, if it takes NumPy."""
        calls: Any = self._threads.__dict__
        try:
            call = calls[flat.shape]
        except KeyError:
            call = self._prepare(calls, flat.shape)
        if call:
            call.flat[...] = flat
            if call.state:
                before = self.episodes.current(flat.shape[:-1], self.stepper)
                for owner, key, buffer, _ in call.state:
                    buffer[...] = before[owner] if key is None else before[owner][key]
        if not call or call.mode():
            return None if for_env else Actor.step(self, flat, deterministic)
        if not deterministic:
            for draw in call.draws:
                draw(self._random.generator)
            call.sample()
        if call.state:
            after: dict[Any, Any] = {}
            for owner, key, _, buffer in call.state:
                (after if key is None else after.setdefault(owner, {}))[key or owner] = (
                    buffer.copy()
                )
            self.episodes.advance(flat.shape[:-1], after)
        if for_env:
            return call.action()
        info = {}
        for key, read in call.info:
            info[key] = read()
        return call.raw_action(), info

    def _prepare(self, calls: dict[Any, Any], shape: tuple[int, ...]) -> _Call | None:
        if len(calls) > 7:
            calls.clear()
        rows = shape[0] if len(shape) > 1 else 1
        pays = rows and self._kernel.pays(rows, self._vector.ndim > 1)
        calls[shape] = call = _Call(self._kernel, self._vector, shape[:-1], self) if pays else None
        return call
