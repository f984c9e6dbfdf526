"""The C target: a traced program as one C99 header, with its weights.

The header wraps the function from `c.function` in what a user calls: a context that holds the
scratch and the episode's state, a reset, and one step.
"""

import ctypes
import hashlib
import re
import string
import urllib.parse
from collections.abc import Iterable, Sequence

import numpy as np

import netspec
from netspec.core.errors import NetspecError, at, expected
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Declaration, Named, Original
from netspec.ship.c.function import CFunction, write_function
from netspec.ship.c.math import standalone
from netspec.ship.checks import CannotCheck, Runner
from netspec.ship.native.compiler import compiler, library
from netspec.ship.program import Node, Program
from netspec.ship.targets import Export, Options, render_export
from netspec.ship.traced_model import TracedModel
from netspec.support import paths
from netspec.support.atomic import write_whole

_FLOAT_BYTES = 4

_KEYWORDS = (
    "auto break case char const continue default do double else enum extern float for goto if "
    "inline int long register restrict return short signed sizeof static struct switch typedef "
    "union unsigned void volatile while"
)

# A step writes its output and next state to `result`, and they are copied out only if it succeeds.
_HEADER = string.Template("""\
/* One step of a model, written by netspec $version. It is C99, and also C++.
 *
 *   static ${name}_context context;
 *   float $input[${NAME}_${INPUT}_SIZE], $output[${NAME}_${OUTPUT}_SIZE];
 *   ${name}_reset(&context);
 *   int failed = ${name}_$verb(&context, $input, $output);
 *
 * Input, `$input`: these parts end to end, each row-major, and a choice as its integer.
$inputs
 *
 * Output, `$output`, in the same form. An action is deterministic, rescaled and clipped.
$outputs
 *
 * The result is 0, or else 1: for a choice or an index out of range, \
an infinite input that no clip bounds, a mask with
 * no legal choice, or values that decide an action and are not finite. \
The output and the episode are then as they
 * were. -ffast-math lets a compiler drop the tests for NaN and infinity.
 *
 * Memory: $constant_bytes bytes of constants, and $context_bytes bytes for a context, \
of which $state_bytes are the episode's state.
 * Nothing is allocated, and nothing but the context and the output is written, \
so each thread needs only its own
 * context. Reset it at the start of each episode. \
Include this file in one source file, or each holds the constants.
 */
#ifndef $guard
#define $guard

#ifdef ${NAME}_${INPUT}_SIZE
#error "another header has this name, or one that differs only in case"
#endif

$code

#define ${NAME}_${INPUT}_SIZE $input_size
#define ${NAME}_${OUTPUT}_SIZE $output_size

typedef struct {
  float scratch[$scratch_size];
  float result[$result_size];
  float state[$state_size];
} ${name}_context;

static inline void ${name}_reset(${name}_context *context) {
  for (long i = 0; i < $state_size; i++) context->state[i] = 0.0f;
}

static inline int ${name}_$verb(${name}_context *context, const float *$input, float *$output) {
  if (${name}_netspec_step(context->scratch, $input, context->state, context->result)) return 1;
  for (long i = 0; i < $output_size; i++) $output[i] = context->result[i];
$advance  return 0;
}

#endif
""")

_ADVANCE = "  for (long i = 0; i < {size}; i++) context->state[i] = context->result[{start} + i];\n"

# The header's functions are static, so `load` calls them through these.
_ENTRY_POINTS = """
static {name}_context context;
void netspec_start_episode(void) {{ {name}_reset(&context); }}
int netspec_take_step(const float *input, float *output) {{
  return {name}_{verb}(&context, input, output);
}}
"""


def export_c(model: LayersPowered, path: paths.Path, name: str = "policy") -> None:
    """Writes one step of a model as one C99 header, atomically.

    It has `<name>_act` for a policy and `<name>_predict` for any other model. It needs only
    `<math.h>` and allocates nothing. Its first comment gives the inputs, the outputs and the
    memory.
    """
    write_whole(path, render_export(model, ".h", Options(name=name)).content)


def render(traced: TracedModel, options: Options) -> bytes:
    """The text of the header. Every name that it defines starts with `options.name`."""
    name = options.name
    _require_identifier(name)
    program = traced.program
    outputs = _returned_outputs(traced)
    function = _step_function(program, outputs.values())
    code = standalone(function.source, prefix=f"{name}_netspec")
    part_names = [part.name for part in traced.parts]
    original = traced.signature.original or Original((), (), {})
    reads, writes = ("observation", "action") if traced.verb == "act" else ("input", "output")
    text = _HEADER.substitute(
        _size_fields(program, outputs.values(), function),
        version=netspec.__version__,
        name=name,
        NAME=name.upper(),
        verb=traced.verb,
        input=reads,
        INPUT=reads.upper(),
        output=writes,
        OUTPUT=writes.upper(),
        inputs=_layout_comment(part_names, program.inputs.values(), original.inputs),
        outputs=_layout_comment(outputs.keys(), outputs.values(), original.outputs),
        # By content, so that another header with the same name is an error and is not skipped.
        guard=f"NETSPEC_{hashlib.sha256(code.encode()).hexdigest()[:16].upper()}",
        code=code,
    )
    return text.encode()


def load(export: Export) -> Runner:
    """Compiles the header into this process, and starts an episode in its context."""
    if not compiler():
        raise CannotCheck("there is no C compiler")
    entry_points = _ENTRY_POINTS.format(name=export.options.name, verb=export.traced.verb)
    try:
        built = library(export.content.decode() + entry_points)
    except NetspecError as error:  # `CC` may be for another processor
        raise CannotCheck(str(error)) from error
    built.netspec_start_episode()
    outputs = _returned_outputs(export.traced)
    ends = np.cumsum([output.size for output in outputs.values()])

    def step(inputs: Named) -> Named:
        given = np.concatenate([x.ravel() for x in inputs.values()], dtype=np.float32)
        result = np.full(ends[-1], np.nan, np.float32)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (given, result)]
        failed = built.netspec_take_step(*pointers)
        if failed:
            raise NetspecError(
                "as compiled C, a step fails on an input that NumPy accepts; nothing was written"
            )
        pieces = zip(outputs, np.split(result, ends[:-1]), strict=True)
        return {name: piece.reshape(outputs[name].dims) for name, piece in pieces}

    return Runner("as compiled C", step)


def _require_identifier(name: object) -> None:
    is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
    if not is_word or name in _KEYWORDS.split():
        with at("name"):
            raise expected(
                "a C identifier: ASCII letters, digits and _, with no digit first, and no keyword",
                name,
            )


def _returned_outputs(traced: TracedModel) -> dict[str, Node]:
    """The outputs that the header gives: a policy's action, or all those of any other model."""
    outputs = traced.program.outputs
    actions = traced.signature.actions
    return {name: outputs[name] for name in actions} if actions else outputs


def _step_function(program: Program, outputs: Iterable[Node]) -> CFunction:
    """`$_step(scratch, input, state, result)`, whose result is `outputs`, then the next state."""
    inputs = list(program.inputs.values())
    state = []
    result = list(outputs)
    if program.state:
        state.append(program.state.before)
        result.append(program.state.after)
    return write_function("step", [inputs, state], [result], program.checks)


def _size_fields(
    program: Program, outputs: Iterable[Node], function: CFunction
) -> dict[str, object]:
    """The fields of the header that follow from the sizes of its arrays."""
    output_size = sum(node.size for node in outputs)
    state_size = program.state.before.size if program.state else 0
    context_sizes = {  # C has no array of length 0
        "scratch_size": max(function.scratch_size, 1),
        "result_size": output_size + state_size,
        "state_size": max(state_size, 1),
    }
    return {
        **context_sizes,
        "input_size": sum(node.size for node in program.inputs.values()),
        "output_size": output_size,
        "advance": _ADVANCE.format(size=state_size, start=output_size) if state_size else "",
        "constant_bytes": f"{_FLOAT_BYTES * function.constants_size:,}",
        "context_bytes": f"{_FLOAT_BYTES * sum(context_sizes.values()):,}",
        "state_bytes": f"{_FLOAT_BYTES * state_size:,}",
    }


def _layout_comment(
    names: Iterable[str], nodes: Iterable[Node], declarations: Sequence[Declaration]
) -> str:
    """The lines of the first comment that say where each part of the input, or output, lies.

    For an imported network, `declarations` has each part as the original had it.
    """
    by_name = {declaration.name: declaration for declaration in declarations}
    lines = []
    start = 0
    for name, node in zip(names, nodes, strict=True):
        declared = by_name.get(name)
        dtype = np.dtype(declared.dtype) if declared else node.dtype
        kind = "reals" if dtype.kind == "f" else "integers"
        line = f" *   from {start}: {_as_comment(name)}, {kind} of shape {list(node.dims[1:])}"
        lines.append(f"{line}; {_in_the_original(declared)}" if declared else line)
        start += node.size
    return "\n".join(lines)


def _in_the_original(declared: Declaration) -> str:
    """Such as "one row of the original's float32 [2, rows, 8]"."""
    lengths = [str(n) if isinstance(n, int) else "n" for n in declared.shape]
    if declared.batch_axis is not None:
        lengths[declared.batch_axis] = "rows"
    share = "all" if declared.batch_axis is None else "one row"
    return f"{share} of the original's {declared.dtype} [{', '.join(lengths)}]"


def _as_comment(name: str) -> str:
    """Percent-encoded, so that nothing in a user's name means anything to C."""
    return urllib.parse.quote(name, " :/", errors="backslashreplace")
