"""A header's self-test, which firmware runs on the target itself.

It has two parts. A checksum covers every weight, since no few inputs reach them all: one behind an
idle relu may hold anything. Then some stored steps, with the results that NumPy gave, test the
arithmetic. Those bring their own state, so the context's episode is left as it is.
"""

import string
import zlib
from collections.abc import Iterable

import numpy as np

from netspec.ship.c.firmware import Firmware
from netspec.ship.c.loops import block, value_at
from netspec.ship.c.tables import Table
from netspec.ship.checks import TOLERANCE
from netspec.ship.trials import example_step
from netspec.support.arrays import Floats

_MOST_CASES = 4
_FLOATS_FOR_CASES = 512  # unless one alone takes more
_CANDIDATES = 8

_CASES = string.Template("""\
for (long at = first; at < $size; at += $case_size) {
#ifdef __AVR__
  float given[$given_size];
  for (long i = 0; i < $given_size; i++) given[i] = $given;
#else
  const float *given = $$_cases + at;
#endif
  if ($$_step(context->scratch, given, given + $input_size$params, context->result)) return 1;
  for (long i = 0; i < $result_size; i++) {
    const float found = context->result[i], wanted = $wanted;
    if (!(found == wanted || fabsf(found - wanted) <= $tolerance)) return 1;
  }
}""")

_PARAMS_CRC = string.Template("""\
static inline uint32_t ${name}_params_crc32(const ${name}_context *context) {
  uint32_t crc = 0xffffffff;
  if (!context->params) return 0;
  for (long i = 0; i < $size; i++) crc = $$_crc(crc, $$_bits(context->params[i]), 32);
  return ~crc;
}""")


def write_selftest(firmware: Firmware, name: str) -> list[str]:
    """The definitions of `<name>_selftest` and of what it needs, for `math.standalone`."""
    # The bits of NAN are the compiler's choice.
    tables = [table for table in firmware.tables.values() if not np.isnan(table.stored).any()]
    checksums = [_checksum_loop(table) for table in tables]
    definitions = []
    for values in firmware.traced.vector_values.values():
        definitions.append(_PARAMS_CRC.substitute(name=name, size=values.size))
        differs = f"{name}_params_crc32(context) != {_crc32([values]):#x}"
        checksums.append(f"if (!context->params || {differs}) return 2;")

    cases = Table("$_cases", _cases(firmware))
    if cases.array.size:
        definitions.append(cases.definition())
    body = block(
        "volatile long first = 0; /* so that the target reads the tables, and not the compiler */",
        "uint32_t crc = 0xffffffff;",
        "(void)context, (void)first;",
        *checksums,
        f"if (crc != {_crc32(table.stored for table in tables) ^ 0xFFFFFFFF:#x}) return 2;",
        _cases_loop(firmware, cases) if cases.array.size else "",
        "return 0;",
    )
    return [*definitions, f"static inline int {name}_selftest({name}_context *context) {body}"]


def _checksum_loop(table: Table) -> str:
    update = f"crc = $_crc(crc, {table.bits_at('i')}, {8 * table.stored.itemsize});"
    return f"for (long i = first; i < {table.array.size}; i++) {update}"


def _crc32(arrays: Iterable[np.ndarray]) -> int:
    """The checksum of the arrays end to end, each entry with its lowest byte first."""
    return zlib.crc32(b"".join(x.astype(x.dtype.newbyteorder("<")).tobytes() for x in arrays))


def _cases(firmware: Firmware) -> Floats:
    """A row for each stored step: its input and state, its result, and last the tolerance.

    There is none if the model refuses every random input, or gives NaN for it.
    """
    step = example_step(firmware.traced, _CANDIDATES)

    def side_by_side(*arrays: np.ndarray) -> Floats:
        return np.hstack([x.reshape(_CANDIDATES, -1).astype(np.float32) for x in arrays])

    results = side_by_side(*(step.outputs[name] for name in firmware.outputs), step.next_state)
    is_finite = np.isfinite(results)  # a masked logit is not
    tolerances = TOLERANCE * np.abs(results).max(axis=1, initial=1, where=is_finite)
    cases = side_by_side(*step.inputs.values(), step.state, results, tolerances)
    count = np.clip(_FLOATS_FOR_CASES // cases.shape[1], 1, _MOST_CASES)
    return cases[step.passed & ~np.isnan(cases).any(axis=1)][:count]


def _cases_loop(firmware: Firmware, cases: Table) -> str:
    def stored(index: str) -> str:
        return value_at(cases.view._replace(strides=(1,)), [f"at + {index}"])

    case_size = cases.array.shape[1]
    given_size = firmware.input_size + firmware.state_size
    return _CASES.substitute(
        size=cases.array.size,
        case_size=case_size,
        given_size=given_size,
        input_size=firmware.input_size,
        result_size=firmware.output_size + firmware.state_size,
        params=", context->params" if firmware.traced.vector else "",
        given=stored("i"),
        wanted=stored(f"{given_size} + i"),
        tolerance=stored(str(case_size - 1)),
    )
