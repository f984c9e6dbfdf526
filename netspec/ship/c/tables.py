"""A header's constants: arrays in flash, which all of its functions share.

An AVR would copy a `const` array into its RAM, and reads its flash with instructions of their own.
So each table is marked `NETSPEC_FLASH`, and is read through a macro. A pointer reaches only the
first 64 KiB there, so a text is marked `NETSPEC_NEAR_FLASH`, which the linker puts before them.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.ship.c.loops import block
from netspec.ship.c.math import literals
from netspec.ship.c.statements import View, row_major_strides
from netspec.ship.program import Constant, Node, nodes_for

_LITERALS_PER_LINE = 8
_LONGEST_STRING = 4095  # that C99 promises a literal
_CHARACTERS_PER_LINE = 80

FLASH_MACROS = """\
#ifdef __AVR__
#include <avr/pgmspace.h>
#define NETSPEC_FLASH PROGMEM
#define NETSPEC_NEAR_FLASH __attribute__((section(".progmem.gcc_netspec")))
#if FLASHEND > 0xffff
#define NETSPEC_READ(kind, table, i, j) \\
  pgm_read_##kind##_far(__extension__ pgm_get_far_address(table) + ((i) + (j)) * sizeof *(table))
#else
#define NETSPEC_READ(kind, table, i, j) pgm_read_##kind((table) + (i) + (j))
#endif
#else
#define NETSPEC_FLASH
#define NETSPEC_NEAR_FLASH
#define NETSPEC_READ(kind, table, i, j) ((table) + (i))[j]
#endif"""


class _Format(NamedTuple):
    """How a table holds its entries.

    Attributes:
        stored: The C for an entry as it is stored, with the three `{}` of a `View.access`.
        as_float, as_bits: The C for that as a float, and as an unsigned integer.
    """

    c_type: str
    stored: str
    as_float: str
    as_bits: str


_FORMATS = {
    "float32": _Format("float", "NETSPEC_READ(float, {}, {}, {})", "{}", "$_bits({})"),
    "float16": _Format("uint16_t", "NETSPEC_READ(word, {}, {}, {})", "$_half({})", "{}"),
    "int8": _Format("int8_t", "NETSPEC_READ(byte, {}, {}, {})", "(float)(int8_t){}", "(uint8_t){}"),
}


class Table(NamedTuple):
    """A constant array. It is stored as floats, unless it is float16 or int8."""

    name: str
    array: NDArray[Any]

    @property
    def stored(self) -> NDArray[Any]:
        """The entries as they lie in flash."""
        return np.asarray(self.array, self._dtype)

    @property
    def view(self) -> View:
        form = _FORMATS[self._dtype]
        access = form.as_float.format(form.stored)
        return View(self.name, 0, row_major_strides(self.array.shape), access)

    def bits_at(self, index: str) -> str:
        """The C for the bits of an entry."""
        form = _FORMATS[self._dtype]
        return form.as_bits.format(form.stored.format(self.name, index, 0))

    def definition(self) -> str:
        if self._dtype == "float32":
            numbers = literals(self.array)
        else:
            integers = self.array.view(np.uint16) if self._dtype == "float16" else self.array
            numbers = integers.ravel().astype(str).tolist()
        declaration = f"{_FORMATS[self._dtype].c_type} {self.name}[{self.array.size}]"
        return f"static const {declaration} NETSPEC_FLASH = {initializer(numbers)};"

    @property
    def _dtype(self) -> str:
        return self.array.dtype.name if self.array.dtype.name in _FORMATS else "float32"


def tables_for(results: Iterable[Node]) -> dict[Node, Table]:
    """A table for each array that these nodes depend on. A plain number needs none."""
    tables: dict[Node, Table] = {}
    for node in nodes_for(results):
        if isinstance(node.op, Constant) and node.dims and node.size:
            tables[node] = Table(f"$_table_{len(tables)}", node.op.array)
    return tables


def initializer(numbers: Sequence[str]) -> str:
    """The numbers between braces, a few on each line."""
    starts = range(0, len(numbers), _LITERALS_PER_LINE)
    return block(*(", ".join(numbers[i : i + _LITERALS_PER_LINE]) + "," for i in starts))


def text_function(name: str, text: str) -> str:
    """A function that gives `text`, which is printable ASCII. It costs nothing unless called."""
    if len(text) > _LONGEST_STRING:
        value = initializer([str(code) for code in (*text.encode(), 0)])
    else:
        starts = range(0, len(text) or 1, _CHARACTERS_PER_LINE)
        value = "\n    ".join(_quoted(text[i : i + _CHARACTERS_PER_LINE]) for i in starts)
    body = block(f"static const char text[] NETSPEC_NEAR_FLASH = {value};", "return text;")
    return f"static inline const char *{name}(void) {body}"


def _quoted(text: str) -> str:
    """A string literal. A question mark is escaped too, since two of them start a trigraph."""
    return '"' + "".join(f"\\{x}" if x in '\\"?' else x for x in text) + '"'
