"""A header's first comment, which tells a programmer all that is needed to call it."""

import string
import urllib.parse
from collections.abc import Iterable, Sequence

import numpy as np

import netspec
from netspec.engine.signatures import Declaration, Original
from netspec.ship.c.firmware import FLOAT_BYTES, Firmware
from netspec.ship.program import Draw, Node

_STEP = """\
One step of a model, written by netspec $version. It is C99, and also C++.

  static ${name}_context context;
  float $input[${NAME}_${INPUT}_SIZE], $output[${NAME}_${OUTPUT}_SIZE];
  ${name}_reset(&context);
  int failed = ${name}_$verb(&context, $input, $output);

`$input` holds these parts end to end, each row-major, and a discrete value as its integer:
$inputs

`$output` gets these, in the same form:
$outputs

The result is 0 on success. It is 1 for a discrete value or an index out of range, an infinite input
that is not clipped, a mask with no legal action, a policy's distribution or Q-values that are not
finite, or NaN in an imported network's output. The output and the hidden state are then unchanged.
-ffast-math lets a compiler drop the tests for NaN and infinity."""

_POLICY = """\
The action is the deterministic one. Any normalization of observations, and the scaling and clipping
of actions, are built in."""

_IMPORTED = """\
This computes what the original did. If that passed its hidden state in and out, so does this: copy
that output to its input after each step, and set it yourself when an episode starts."""

_RECURRENT = """\
The context holds the hidden state. Call ${name}_reset at the start of each episode, to clear it."""

_EXTERNAL = """\
The weights are not in this file. Point `context.params` at ${NAME}_PARAMS_SIZE floats, in the order
of `get_param_values()`. They may change between any two calls. They must be aligned as floats
are, and on an AVR lie in RAM. ${name}_params_crc32(&context) gives what zlib's crc32 does for them,
as little-endian bytes. While the pointer is null that gives 0, and each step fails. Another model's
weights fit this code if that model has the same ${NAME}_CODE_CRC32."""

_SAMPLE = """\
${name}_sample(&context, observation, noise, action) is a step that draws its action. `noise` is
${NAME}_NOISE_SIZE finite floats, drawn anew for each step:
$noise"""

_HEADS = """\
${name}_heads(&context, observation, heads) writes ${NAME}_HEADS_SIZE floats. It takes no step, so
call it before the step on that observation.
$heads"""

_REST = """\
${name}_selftest(&context) gives 0 if the weights' checksum is that of the export, and some stored
steps give their stored results. It gives 2 for the former fault and 1 for the latter. It leaves
the hidden state as it is.

${name}_metadata() gives JSON, and ${name}_spec_hash() the spec's SHA-256.

Memory: $flash_bytes bytes of constants, and $context_bytes bytes for a context, of which \
$state_bytes are hidden state.
Nothing is allocated, and nothing but the context and the output is written, so each thread needs
only its own context. Include this file in one source file, or each holds the constants."""

_NOISES = {
    "random_normal": "standard normal",
    "random_uniform": "uniform in [0, 1)",
    "random_gumbel": "standard Gumbel: -logf(-logf(u)), for u uniform in (0, 1)",
}


def argument_names(verb: str) -> tuple[str, str]:
    """What a header calls the input and the output of a step."""
    return ("observation", "action") if verb == "act" else ("input", "output")


def first_comment(firmware: Firmware, name: str) -> str:
    traced = firmware.traced
    paragraphs = [_STEP]
    if traced.verb == "act":
        paragraphs.append(_POLICY)
    if traced.signature.original:
        paragraphs.append(_IMPORTED)
    if firmware.state_size:
        paragraphs.append(_RECURRENT)
    if traced.vector:
        paragraphs.append(_EXTERNAL)
    if traced.sampler:
        paragraphs.append(_SAMPLE)
    if firmware.heads:
        paragraphs.append(_HEADS)
    part_names = [part.name for part in traced.parts]
    original = traced.signature.original or Original((), (), {})
    reads, writes = argument_names(traced.verb)
    text = string.Template("\n\n".join([*paragraphs, _REST])).substitute(
        version=netspec.__version__,
        name=name,
        NAME=name.upper(),
        verb=traced.verb,
        input=reads,
        INPUT=reads.upper(),
        output=writes,
        OUTPUT=writes.upper(),
        inputs=_layout(part_names, traced.program.inputs.values(), original.inputs),
        outputs=_layout(firmware.outputs, firmware.outputs.values(), original.outputs),
        heads=_layout(firmware.heads, firmware.heads.values(), ()),
        noise=_noise_layout(traced.noise),
        flash_bytes=f"{firmware.flash_bytes:,}",
        context_bytes=f"{firmware.context_bytes:,}",
        state_bytes=f"{FLOAT_BYTES * firmware.state_size:,}",
    )
    lines = [f" * {line}".rstrip() for line in text.splitlines()]
    return "/" + "\n".join(lines).lstrip() + "\n */"


def _noise_layout(draws: Sequence[Node]) -> str:
    lines = []
    start = 0
    for node in draws:
        if isinstance(node.op, Draw):
            lines.append(f"  from {start}: {node.size} of {_NOISES[node.op.kind]}")
            start += node.size
    return "\n".join(lines) or "  none, since this policy is deterministic; `noise` may be null"


def _layout(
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
        line = f"  from {start}: {_as_comment(name)}, {kind} of shape {list(node.dims[1:])}"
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
