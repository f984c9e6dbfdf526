"""Which variables, attributes and keys a function's code reads, from its bytecode.

`self.config["beta"]` is one `Read`. Where a chain takes a form that is not known here, it ends
early, and so stands for more than is read, never for less. A chain that is only written to, as in
`log["kl"] = kl` or `self.calls += 1`, is no read.
"""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, Literal, NamedTuple

_WITHOUT_EFFECT = ("EXTENDED_ARG", "NOP", "PUSH_NULL", "COPY", "DUP_TOP", "DUP_TOP_TWO")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")


class Link(NamedTuple):
    """`.name` or `[name]`."""

    name: Any
    is_attribute: bool

    def __str__(self) -> str:
        return f".{self.name}" if self.is_attribute else f"[{self.name!r}]"


_Role = Link | Literal["write"] | None
"""What an instruction does to the chain before it: lengthens it, writes to it, or ends it."""


class Read(NamedTuple):
    """A variable, and the attributes and constant keys that follow it.

    A `result` is of some other expression, such as a call, and has no name.
    """

    scope: Literal["global", "local", "import", "result"]
    variable: str
    links: tuple[Link, ...] = ()

    def __str__(self) -> str:
        return self.variable + "".join(map(str, self.links))


@functools.lru_cache(4096)
def reads_of(code: CodeType) -> tuple[Read, ...]:
    """Each once, with those of the lambdas, functions and comprehensions inside it."""
    reads = list(_own_reads(code))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            reads += reads_of(constant)
    return tuple(dict.fromkeys(reads))


def _own_reads(code: CodeType) -> Iterator[Read]:
    nothing = Read("result", "")
    current = nothing
    for instruction, role in _with_roles(code):
        if role is None or instruction.is_jump_target:  # after `a if c else b`, it may be either's
            if current != nothing:
                yield current
            *finished, current = _variables(instruction, code) or [nothing]
            yield from finished
        if isinstance(role, Link):
            current = current._replace(links=(*current.links, role))
        elif role == "write":
            current = nothing
    if current != nothing:
        yield current


def _with_roles(code: CodeType) -> Iterator[tuple[dis.Instruction, _Role]]:
    """Each instruction with its role. A constant and the operation that takes it count as one."""
    instructions = [
        x for x in dis.get_instructions(code) if x.is_jump_target or x.opname not in _WITHOUT_EFFECT
    ]
    pairs = itertools.pairwise(instructions)
    for instruction, following in pairs:
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            yield instruction, Link(instruction.argval, is_attribute=True)
        elif instruction.opname == "STORE_ATTR":
            yield instruction, "write"
        elif instruction.opname in _CONSTANTS and (
            role := _role_with(instruction.argval, following)
        ):
            yield instruction, role
            next(pairs, None)
        else:
            yield instruction, None


def _role_with(constant: Any, operation: dis.Instruction) -> _Role:
    """That of an operation whose last operand is `constant`."""
    if operation.is_jump_target:  # it may get another operand
        return None
    symbol = operation.argrepr if operation.opname == "BINARY_OP" else ""
    if operation.opname == "BINARY_SUBSCR" or symbol == "[]":
        return Link(constant, is_attribute=False)
    if operation.opname in ("STORE_SUBSCR", "INPLACE_ADD") or symbol == "+=":
        return "write"
    return None


def _variables(instruction: dis.Instruction, code: CodeType) -> list[Read]:
    """Those that an instruction loads."""
    name = instruction.argval
    if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
        return [Read("global", name)]
    if instruction.opname == "IMPORT_NAME":
        return [Read("import", name), Read("result", "")]
    if instruction.opname.endswith("DEREF") and instruction.opname.startswith("LOAD"):
        return [Read("local", name)]
    if "LOAD_FAST" not in instruction.opname:
        return []
    names = name if isinstance(name, tuple) else (name,)
    cells = code.co_cellvars + code.co_freevars  # since Python 3.13 a closure is built this way
    return [Read("result", "") if x in cells else Read("local", x) for x in names]
