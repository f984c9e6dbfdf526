"""Reads a pickle into inert records. It is not an `Unpickler`: it has no way to import or call anything."""

import codecs
import pickletools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from netspec.importers.pickles.streams import Budget, Stream, Unreadable


@dataclass(frozen=True)
class Global:
    """A class or function that the file names."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """What the file asks to be made by calling `function`, and then filled."""

    function: Any
    args: Any = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: dict[Any, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.function.name if isinstance(self.function, Global) else ""

    def __repr__(self) -> str:
        return f"<{self.function if self.name else 'object'}>"


_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SET, PERSISTENT = Global("builtins", "set"), Global("pickle", "persistent_object")


def run(stream: Stream, steps: Budget, on_build: Callable[[Call], None]) -> Any:
    """The next pickle in `stream`. `on_build` sees each object as it gets its state, and each persistent id."""
    machine = _Machine(on_build)
    while True:
        steps.spend(1)
        opcode = _OPCODES.get(stream.read(1))
        if opcode is None:
            raise Unreadable("it is not a pickle, or is damaged")
        try:
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.step(opcode.name, _argument(opcode, stream))
        except Unreadable:
            raise
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            OverflowError,
            DeprecationWarning,
        ) as error:
            raise Unreadable(
                f"it is not a pickle, or is damaged, at an instruction {opcode.name}"
            ) from error


def _argument(opcode: Any, stream: Stream) -> Any:
    if opcode.name == "STRING":  # Python 2's bytes, which pickletools would hold to ASCII
        return codecs.escape_decode(stream.readline().rstrip()[1:-1])[0].decode("latin-1")
    if opcode.name in ("GLOBAL", "INST"):
        return Global(*(stream.readline().decode().rstrip("\r\n") for _ in range(2)))
    return opcode.arg.reader(stream) if opcode.arg else None


class _Machine:
    def __init__(self, on_build: Callable[[Call], None]) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._on_build = on_build

    def _pop(self, count: int | None = None) -> list[Any]:
        """The top `count` values, or those since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise IndexError
        values = self.stack[start:]
        del self.stack[start:]
        return values

    def step(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[hashable(len(self._memo) if argument is None else argument)] = stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case "POP":
                (self._marks if self._marks[-1:] == [len(stack)] else stack).pop()
            case "POP_MARK":
                self._pop()
            case "APPEND" | "APPENDS" | "ADDITEMS":
                values = self._pop(1 if name == "APPEND" else None)
                (stack[-1].items if isinstance(stack[-1], Call) else stack[-1]).extend(values)
            case "SETITEM" | "SETITEMS":
                pairs = _pairs(self._pop(2 if name == "SETITEM" else None))
                (stack[-1].entries if isinstance(stack[-1], Call) else stack[-1]).update(pairs)
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Call):
                    stack[-1].state = state
                    self._on_build(stack[-1])
            case _:
                stack.append(self._value(name, argument))

    def _value(self, name: str, argument: Any) -> Any:
        match name:
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(None if name == "TUPLE" else int(name[-1])))
            case "LIST" | "EMPTY_LIST":
                return self._pop(None if name == "LIST" else 0)
            case "DICT" | "EMPTY_DICT":
                return _pairs(self._pop(None if name == "DICT" else 0))
            case "FROZENSET" | "EMPTY_SET":
                return Call(_SET, items=self._pop(None if name == "FROZENSET" else 0))
            case "DUP":
                return self.stack[-1]
            case "STACK_GLOBAL":
                return Global(*map(str.strip, self._pop(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                function, args, *_ = self._pop(3 if name == "NEWOBJ_EX" else 2)
                if type(args) is not tuple:
                    raise TypeError
                # How protocols 0 and 1 make an instance: a helper, with the class as its first argument.
                by_helper = isinstance(function, Global) and function.name in (
                    "_reconstructor",
                    "__newobj__",
                )
                if by_helper and function.name == "_reconstructor":
                    return Call(args[0], () if args[2] is None else args[2:3])
                return Call(args[0], args[1:2]) if by_helper else Call(function, args)
            case "INST" | "OBJ":
                values = [argument, *self._pop()] if name == "INST" else self._pop()
                return Call(values[0], tuple(values[1:]))
            case "EXT1" | "EXT2" | "EXT4" | "PERSID" | "BINPERSID" | "NEXT_BUFFER":
                self._on_build(
                    call := Call(
                        PERSISTENT, (self.stack.pop() if name == "BINPERSID" else argument,)
                    )
                )
                return call
        return _CONSTANTS.get(name, argument)


def _pairs(values: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(hashable, values[::2]), values[1::2], strict=True))


def hashable(value: Any) -> Any:
    """A key that is quick to hash: nested tuples, or huge integers that collide, could take for ever."""
    parts = value if type(value) is tuple and len(value) <= 16 else (value,)
    simple = (str, bytes, float, bool, type(None), Global, Call)
    if all(isinstance(x, simple) or (type(x) is int and x.bit_length() <= 60) for x in parts):
        return value
    return Call(Global("builtins", "key"), (value,))
