"""Finds in a function's bytecode which variables, attributes and keys it reads.

`self.config["beta"]` compiles to a load of `self`, a load of `.config`, a constant and a subscript.
This module joins such a chain of instructions into one `Read`.

Where a chain takes a form that is not known here, it ends early, and so stands for more than is
read, never for less: `self.config[key]` gives `self.config`. A chain that is only written to, as in
`log["kl"] = kl` or `self.calls += 1`, is no read.
"""

import dis
import enum
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

# The names differ between Python's versions, and these lists cover all that netspec supports.
_WITHOUT_EFFECT = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "COPY", "DUP_TOP", "DUP_TOP_TWO")
_LOAD_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")
_LOAD_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Link(NamedTuple):
    """`.name`, or `[name]` for a constant key."""

    name: Any
    is_attribute: bool

    def __str__(self) -> str:
        return f".{self.name}" if self.is_attribute else f"[{self.name!r}]"


class Read(NamedTuple):
    """A variable, and the attributes and constant keys that follow it.

    Attributes:
        scope: Where the variable is found. "local" includes a closure's. "result" stands for some
            other expression, as in `make().weight`, and has no variable.
        variable: Its name.
        links: What follows it.
    """

    scope: Literal["global", "local", "import", "result"]
    variable: str
    links: tuple[Link, ...] = ()

    def __str__(self) -> str:
        return self.variable + "".join(map(str, self.links))


_RESULT = Read("result", "")  # with no links, it reads nothing


class _End(enum.Enum):
    """How an instruction ends the chain before it."""

    READ = enum.auto()
    WRITTEN = enum.auto()


_Effect = Link | _End
"""What an instruction does to the chain before it: it adds a link, or ends it."""


@functools.lru_cache(4096)
def reads_of(code: CodeType) -> tuple[Read, ...]:
    """Each read once, with those of the lambdas, functions and comprehensions inside the code."""
    reads = list(_own_reads(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            reads += reads_of(constant)
    return tuple(dict.fromkeys(reads))


def _own_reads(code: CodeType) -> Iterator[Read]:
    """Goes through the instructions, lengthens the present chain, and yields it when it ends."""
    chain = _RESULT
    for instruction, effect in _with_effects(code):
        # A jump target may follow either of two chains, as `.x` does in `(a if c else b).x`.
        if effect is _End.READ or instruction.is_jump_target:
            if chain != _RESULT:
                yield chain
            loaded = _variables_loaded_by(instruction, code)
            # Of several, only the last is on top of the stack, where links can follow it.
            yield from loaded[:-1]
            chain = loaded[-1] if loaded else _RESULT
        if isinstance(effect, Link):
            chain = chain._replace(links=(*chain.links, effect))
        elif effect is _End.WRITTEN:
            chain = _RESULT
    if chain != _RESULT:
        yield chain


def _with_effects(code: CodeType) -> Iterator[tuple[dis.Instruction, _Effect]]:
    """Each instruction that matters, with its effect.

    A constant and the operation that takes it count as one. The last instruction, which returns or
    raises, is left out.
    """
    instructions = [
        instruction
        for instruction in dis.get_instructions(code)
        if instruction.is_jump_target or instruction.opname not in _WITHOUT_EFFECT
    ]
    pairs = itertools.pairwise(instructions)
    for instruction, following in pairs:
        if instruction.opname in _LOAD_ATTRIBUTE:
            yield instruction, Link(instruction.argval, is_attribute=True)
        elif instruction.opname == "STORE_ATTR":
            yield instruction, _End.WRITTEN
        elif instruction.opname in _LOAD_CONSTANT:
            effect = _effect_with_constant(following, instruction.argval)
            yield instruction, effect or _End.READ
            if effect:
                next(pairs, None)  # `following` has been dealt with
        else:
            yield instruction, _End.READ


def _effect_with_constant(operation: dis.Instruction, constant: Any) -> _Effect | None:
    """The effect of `[constant]`, `[constant] = ...` or `+= constant`; otherwise None."""
    if operation.is_jump_target:  # it may get another operand
        return None
    symbol = operation.argrepr if operation.opname == "BINARY_OP" else ""
    if operation.opname == "BINARY_SUBSCR" or symbol == "[]":
        return Link(constant, is_attribute=False)
    if operation.opname in ("STORE_SUBSCR", "INPLACE_ADD") or symbol == "+=":
        return _End.WRITTEN
    return None


def _variables_loaded_by(instruction: dis.Instruction, code: CodeType) -> list[Read]:
    """The start of a chain for each value that an instruction loads from a variable."""
    opname = instruction.opname
    if opname in ("LOAD_GLOBAL", "LOAD_NAME"):
        return [Read("global", instruction.argval)]
    if opname == "IMPORT_NAME":  # `import a.b` loads `a`, so no link may follow the name
        return [Read("import", instruction.argval), _RESULT]
    if opname.startswith("LOAD") and opname.endswith("DEREF"):
        return [Read("local", instruction.argval)]
    if "LOAD_FAST" not in opname:
        return []
    # Since Python 3.13, one instruction may load two locals, or a cell to build a closure with.
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    cells = code.co_cellvars + code.co_freevars
    return [_RESULT if name in cells else Read("local", name) for name in names]
