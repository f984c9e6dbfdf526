"""The C target: a traced program as one C99 header, with its weights.

The header wraps the functions from `c.firmware` in what a user calls: a context that holds the
scratch and the episode's state, a reset, one step, and the rest.
"""

import contextlib
import ctypes
import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, at, expected
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named, identifiers
from netspec.ship.c.comment import argument_names, first_comment
from netspec.ship.c.firmware import FLOAT_BYTES, Firmware, returned_outputs, total_size
from netspec.ship.c.loops import block
from netspec.ship.c.math import standalone
from netspec.ship.c.selftest import write_selftest
from netspec.ship.c.tables import FLASH_MACROS, text_function
from netspec.ship.checks import CannotCheck, Runner
from netspec.ship.native.compiler import compiler, library
from netspec.ship.program import Node
from netspec.ship.targets import Export, Options, Weights, render_export
from netspec.ship.traced_model import TracedModel
from netspec.ship.trials import accuracy
from netspec.specs.metadata import to_metadata
from netspec.support import paths
from netspec.support.atomic import write_whole
from netspec.support.json_text import to_json

_KEYWORDS = (
    "auto break case char const continue default do double else enum extern float for goto if "
    "inline int long register restrict return short signed sizeof static struct switch typedef "
    "union unsigned void volatile while"
)

_HEADER = """\
{comment}
#ifndef {guard}
#define {guard}

#ifdef {first_macro}
#error "another header has this name, or one that differs only in case"
#endif

/* Define NETSPEC_SCALAR if the compiler will not use a vector unit for floats. */
#if !defined(NETSPEC_SCALAR) && (defined(__OPTIMIZE_SIZE__) || !(defined(__SSE2__) || \\
    defined(__aarch64__) || defined(_M_X64) || defined(_M_ARM64) || defined(__VSX__) || \\
    defined(__riscv_vector) || defined(__wasm_simd128__)))
#define NETSPEC_SCALAR
#endif

{flash_macros}

{code}

#endif
"""

# The header's functions are static, so `load` calls them through these.
_ENTRY_POINTS = """
static {name}_context context;
void netspec_start_episode(void) {{ {name}_reset(&context); }}
int netspec_take_step(const float *params, const float *input, float *output) {{
  {point}
  return {name}_{verb}(&context, input, output);
}}
"""


def export_c(
    model: LayersPowered,
    path: paths.Path,
    name: str = "policy",
    *,
    weights: Weights = "float32",
    metadata: Mapping[str, Any] | None = None,
) -> float:
    """Exports a model as a self-contained C99 header that computes one step.

    The header defines `<name>_act` for a policy, and `<name>_predict` for any other model. It needs
    only `<math.h>` and allocates no memory. The comment at its top describes the inputs, the
    outputs, the memory use and its other functions. The file is written atomically.

    Args:
        model: The model to export.
        path: The file to write, such as "policy.h".
        name: The prefix of the C identifiers.
        weights: `"float16"` and `"int8"` quantize the weight matrices, to a half and a quarter of
            the size. `"external"` leaves all parameters out of the header; you then point
            `context.params` at the flat vector.
        metadata: JSON-compatible data, which `<name>_metadata()` returns as JSON text.

    Returns:
        The largest error that quantization caused in an output, on typical inputs, or 0 without
        quantization. For a discrete action, it is the error in the probabilities.
    """
    export = render_export(model, ".h", Options(name=name, weights=weights, metadata=metadata))
    exact = export.traced.unrounded
    error = accuracy(export.traced, exact).largest_error if exact else 0.0
    write_whole(path, export.content)
    return error


def render(traced: TracedModel, options: Options) -> bytes:
    """The text of the header. Every name that it defines starts with `options.name`."""
    name = options.name
    _require_identifier(name)
    texts = {"metadata": _metadata(traced, options.metadata), "spec_hash": _spec_hash(traced)}
    firmware = Firmware(traced)
    macros = {f"{name.upper()}_{key}": value for key, value in _macros(firmware).items()}
    definitions = [
        *(table.definition() for table in firmware.tables.values()),
        *(function.source for function in firmware.functions.values()),
        "\n".join(f"#define {macro} {value}" for macro, value in macros.items()),
        *_interface(firmware, name),
        *write_selftest(firmware, name),
    ]
    code = standalone("\n\n".join(definitions), prefix=f"{name}_netspec")
    for key, text in texts.items():  # only now, since a `$` in these is the user's own
        code += f"\n\n{text_function(f'{name}_{key}', text)}"
    header = _HEADER.format(
        comment=first_comment(firmware, name),
        # By content, so that another header with the same name is an error and is not skipped.
        guard=f"NETSPEC_{hashlib.sha256(code.encode()).hexdigest()[:16].upper()}",
        first_macro=next(iter(macros)),
        flash_macros=FLASH_MACROS,
        code=code,
    )
    return header.encode()


def describe(export: Export) -> list[str]:
    """The header's flash and RAM, and what any rounding of its weights costs."""
    traced = export.traced
    firmware = Firmware(traced)
    lines = [
        f"flash: {firmware.flash_bytes:,} bytes of constants, plus the code",
        f"RAM: {firmware.context_bytes:,} bytes for a context, plus the stack",
    ]
    if traced.vector:
        size = FLOAT_BYTES * traced.vector.size
        lines.append(f"external: {size:,} bytes for the flat vector, which `-o NAME.bin` writes")
    if traced.unrounded:
        found = accuracy(traced, traced.unrounded)
        tried = f"among {found.samples:,} random inputs; others may give more"
        lines.append(f"largest error: {found.largest_error:.3g} {tried}")
        if found.changed_choices is not None:
            lines.append(f"changed choices: {found.changed_choices:.2%}")
    return lines


def load(export: Export) -> Runner:
    """Compiles the header into this process, and starts an episode in its context."""
    if not compiler():
        raise CannotCheck("there is no C compiler")
    traced = export.traced
    point = "context.params = params;" if traced.vector else "(void)params;"
    entry_points = _ENTRY_POINTS.format(name=export.options.name, verb=traced.verb, point=point)
    try:
        built = library(export.content.decode() + entry_points)
    except NetspecError as error:  # `CC` may be for another processor
        raise CannotCheck(str(error)) from error
    built.netspec_start_episode()
    params = traced.model.get_param_values()
    outputs = returned_outputs(traced)
    ends = np.cumsum([output.size for output in outputs.values()])

    def step(inputs: Named) -> Named:
        given = np.concatenate([x.ravel() for x in inputs.values()], dtype=np.float32)
        result = np.full(ends[-1], np.nan, np.float32)
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (params, given, result)]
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


def _macros(firmware: Firmware) -> dict[str, int | str]:
    """The sizes and offsets that a caller needs, by their names less the prefix."""
    traced = firmware.traced
    reads, writes = argument_names(traced.verb)
    macros: dict[str, int | str] = {
        f"{reads.upper()}_SIZE": firmware.input_size,
        f"{writes.upper()}_SIZE": firmware.output_size,
    }
    if traced.vector:
        macros["PARAMS_SIZE"] = traced.vector.size
        macros["CODE_CRC32"] = f"{firmware.code_crc32:#010x}UL"
    if traced.sampler:
        macros["NOISE_SIZE"] = total_size(traced.noise)
    if len(traced.program.inputs) > 1:
        macros |= _part_macros(reads, traced.program.inputs)
    if len(firmware.outputs) > 1:
        macros |= _part_macros(writes, firmware.outputs)
    if firmware.heads:
        macros |= _part_macros("head", firmware.heads)
        macros["HEADS_SIZE"] = total_size(firmware.heads.values())
    return macros


def _part_macros(array: str, parts: Mapping[str, Node]) -> dict[str, int]:
    """Where each of the parts lies that are joined in one array."""
    macros = {}
    offset = 0
    # The parts of an action are named `action_<key>`, and those of a Tuple `observations_<n>`.
    keys = [re.sub(rf"^{array}s?_", "", name) for name in parts]
    names = identifiers([f"{array}_{key}".upper() for key in keys])
    for name, part in zip(names, parts.values(), strict=True):
        macros[f"{name}_OFFSET"] = offset
        macros[f"{name}_SIZE"] = part.size
        offset += part.size
    return macros


def _interface(firmware: Firmware, name: str) -> list[str]:
    """The context, and the functions that run the model on one."""
    traced = firmware.traced
    fields = [f"float {array}[{size}];" for array, size in firmware.array_sizes.items()]
    if traced.vector:
        fields.insert(0, "const float *params;")
    context = f"{name}_context *context"
    reads, writes = argument_names(traced.verb)

    def call(verb: str, function: str, output: str, size: int, state_size: int) -> str:
        """The function writes to `result`, which is copied out only if it succeeds."""
        noise = ["noise"] if function == "sample" else []
        params = ["context->params"] if traced.vector else []
        parameters = [context, *(f"const float *{x}" for x in (reads, *noise)), f"float *{output}"]
        arrays = ["context->scratch", reads, "context->state", *noise, *params, "context->result"]
        lines = [f"if (!{pointer}) return 1;" for pointer in params]
        lines.append(f"if ($_{function}({', '.join(arrays)})) return 1;")
        lines.append(_fill(output, size, "context->result[i]"))
        if state_size:
            lines.append(_fill("context->state", state_size, f"context->result[{size} + i]"))
        signature = f"{name}_{verb}({', '.join(parameters)})"
        return f"static inline int {signature} {block(*lines, 'return 0;')}"

    reset = _fill("context->state", firmware.array_sizes["state"], "0.0f")
    step_sizes = (firmware.output_size, firmware.state_size)
    definitions = [
        f"typedef struct {block(*fields)} {name}_context;",
        f"static inline void {name}_reset({context}) {block(reset)}",
        call(traced.verb, "step", writes, *step_sizes),
    ]
    if traced.sampler:
        definitions.append(call("sample", "sample", writes, *step_sizes))
    if firmware.heads:
        definitions.append(call("heads", "heads", "heads", total_size(firmware.heads.values()), 0))
    return definitions


def _fill(array: str, size: int, entry: str) -> str:
    return f"for (long i = 0; i < {size}; i++) {array}[i] = {entry};"


def _metadata(traced: TracedModel, metadata: Mapping[str, Any] | None) -> str:
    """JSON of what the user passed, on top of what an imported network's file held."""
    original = traced.signature.original
    given = {} if metadata is None else to_metadata(metadata)
    return to_json({**(original.metadata if original else {}), **given})


def _spec_hash(traced: TracedModel) -> str:
    """It is empty for a plain graph, and for a model with unregistered parts: they have no spec."""
    model: Any = traced.model
    with contextlib.suppress(NetspecError, AttributeError):
        return hashlib.sha256(to_json(model.to_spec()).encode()).hexdigest()
    return ""
