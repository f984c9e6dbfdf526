"""A model as one C99 header, with its weights."""

import hashlib
import re
import string
import urllib.parse
from collections.abc import Iterable

import netspec
from netspec.core.errors import at, expected
from netspec.engine.powered import LayersPowered
from netspec.ship.c.code import Function
from netspec.ship.c.math import prelude
from netspec.ship.program import Value
from netspec.ship.traced_model import TracedModel
from netspec.support import paths
from netspec.support.atomic import write_whole

_KEYWORDS = (
    "auto break case char const continue default do double else enum extern float for goto if inline int long register "
    "restrict return short signed sizeof static struct switch typedef union unsigned void volatile while"
)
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
 * The result is 0, or else 1: for a choice or an index out of range, an infinite input that no clip bounds, a mask with
 * no legal choice, or values that decide an action and are not finite. The output and the episode are then as they
 * were. -ffast-math lets a compiler drop the tests for NaN and infinity.
 *
 * Memory: $constants bytes of constants, and $context bytes for a context, of which $state are the episode's state.
 * Nothing is allocated, and nothing but the context and the output is written, so each thread needs only its own
 * context. Reset it at the start of each episode. Include this file in one source file, or each holds the constants.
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


def export_c(model: LayersPowered, path: paths.Path, name: str = "policy") -> None:
    """Writes one C99 header, atomically, with `<name>_act` for a policy and `<name>_predict` for any other model.

    It needs only `<math.h>` and allocates nothing. Its first comment gives the inputs, the outputs and the memory.
    """
    write_whole(path, to_header(TracedModel(model), name).encode())


def outputs_in_c(traced: TracedModel) -> dict[str, Value]:
    return {name: traced.outputs[name] for name in traced.signature.actions} or traced.outputs


def to_header(traced: TracedModel, name: str) -> str:
    if (
        not isinstance(name, str)
        or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        or name in _KEYWORDS.split()
    ):
        with at("name"):
            raise expected(
                "a C identifier: ASCII letters, digits and _, with no digit first, and no keyword",
                name,
            )
    inputs, outputs = [x.value for x in traced.inputs], outputs_in_c(traced)
    state, after = ([] if x is None else [x] for x in (traced.state, traced.next_state))
    function = Function("step", [inputs, state], [[*outputs.values(), *after]], traced.tape.checks)
    code = f"{prelude(function.source)}\n\n{function.source}".replace("$", f"{name}_netspec")
    given, made, held = (sum(x.size for x in group) for group in (inputs, outputs.values(), state))
    sizes = {
        "scratch_size": function.scratch or 1,
        "result_size": made + held,
        "state_size": held or 1,
    }  # C has no [0]
    reads, writes = ("observation", "action") if traced.verb == "act" else ("input", "output")
    words = {"input": reads, "output": writes, "INPUT": reads.upper(), "OUTPUT": writes.upper()}
    advance = (
        f"  for (long i = 0; i < {held}; i++) context->state[i] = context->result[{made} + i];\n"
    )
    return _HEADER.substitute(
        words | sizes,
        version=netspec.__version__,
        name=name,
        NAME=name.upper(),
        verb=traced.verb,
        guard=f"NETSPEC_{hashlib.sha256(code.encode()).hexdigest()[:16].upper()}",  # another of this name is an error
        code=code,
        inputs=_described((x.name, x.value) for x in traced.inputs),
        outputs=_described(outputs.items()),
        input_size=given,
        output_size=made,
        advance=advance if held else "",
        constants=f"{4 * function.constants:,}",
        context=f"{4 * sum(sizes.values()):,}",
        state=f"{4 * held:,}",
    )


def _described(parts: Iterable[tuple[str, Value]]) -> str:
    """A name is percent-encoded, so that nothing in it means anything to C."""
    lines, start = [], 0
    for name, value in parts:
        kind = "reals" if value.dtype.kind == "f" else "integers"
        text = urllib.parse.quote(name, " ", errors="backslashreplace")
        lines.append(f" *   from {start}: {text}, {kind} of shape {list(value.dims[1:])}")
        start += value.size
    return "\n".join(lines)
