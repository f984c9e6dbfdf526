"""Follows a pickle's instructions, and gives records in place of objects.

A pickle is a program for a stack machine, which `pickletools` documents. This is such a machine,
written anew and not as an `Unpickler`, so that it has no way to import or call anything. The
instruction GLOBAL pushes a `Global`, REDUCE pushes a `Call`, and BUILD stores a state in that call.
"""

import codecs
import pickletools
from collections.abc import Callable
from typing import Any

from netspec.importers.guards import DAMAGE_ERRORS, Budget, Unreadable
from netspec.importers.pickles.records import PERSISTENT, Call, Global, Record, safe_key
from netspec.importers.pickles.streams import Stream

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_SET_CLASS = Global("builtins", "set")
# A bad escape in a string gives the warning, which is an error under `-W error`.
_ERRORS = (*DAMAGE_ERRORS, DeprecationWarning)


def run(stream: Stream, steps: Budget, on_build: Callable[[Call], None]) -> Record:
    """Reads the next pickle in `stream`, and gives its records.

    Args:
        steps: Is charged 1 for each instruction.
        on_build: Is called with each object as soon as it has its state, and with each reference to
            a `PERSISTENT` object. It may read from `stream`.
    """
    machine = _Machine(on_build)
    while True:
        steps.spend(1)
        opcode = _OPCODES.get(stream.read(1))
        if opcode is None:
            raise Unreadable("it is not a pickle, or is damaged")
        try:  # not `refusing_damage`, which would cost more than most instructions
            if opcode.name == "STOP":
                return machine.stack.pop()
            machine.execute(opcode.name, _read_argument(opcode, stream))
        except Unreadable:
            raise
        except _ERRORS as error:
            problem = f"it is not a pickle, or is damaged, at an instruction {opcode.name}"
            raise Unreadable(problem) from error


def _read_argument(opcode: pickletools.OpcodeInfo, stream: Any) -> Record:
    """Reads the argument that follows an opcode in the `Stream`; None if the opcode takes none."""
    if opcode.arg is None:
        return None
    if opcode.name == "STRING":  # Python 2's bytes; pickletools would refuse any beyond ASCII
        escaped = stream.readline().rstrip()[1:-1]  # without its quotes
        return codecs.escape_decode(escaped)[0].decode("latin-1")
    if opcode.name in ("GLOBAL", "INST"):
        module = stream.readline().decode().rstrip("\r\n")
        name = stream.readline().decode().rstrip("\r\n")
        return Global(module, name)
    return opcode.arg.reader(stream)


class _Machine:
    """The state of one pickle while it is read. A wrong instruction raises any of `_ERRORS`."""

    def __init__(self, on_build: Callable[[Call], None]) -> None:
        self.stack: list[Record] = []
        self._marks: list[int] = []  # the height of the stack at each MARK that is still open
        self._memo: dict[Record, Record] = {}  # what later instructions may refer to, by number
        self._on_build = on_build

    def execute(self, instruction: str, argument: Record) -> None:
        """Carries out one instruction. The most frequent come first."""
        match instruction:
            case "MEMOIZE":
                self._memo[len(self._memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT" | "PUT":
                self._memo[safe_key(argument)] = self.stack[-1]
            case "BINGET" | "LONG_BINGET" | "GET":
                self.stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(self.stack))
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case "POP":
                self._discard_top()
            case "POP_MARK":
                self._pop_to_mark()
            case "APPEND":
                self._add_items(self._pop(1))
            case "APPENDS" | "ADDITEMS":
                self._add_items(self._pop_to_mark())
            case "SETITEM":
                self._add_entries(_as_dict(self._pop(2)))
            case "SETITEMS":
                self._add_entries(_as_dict(self._pop_to_mark()))
            case "BUILD":
                self._set_state(self.stack.pop())
            case _:
                self.stack.append(self._new_value(instruction, argument))

    def _new_value(self, instruction: str, argument: Record) -> Record:
        """The value that an instruction pushes, made of its argument or of what it pops."""
        match instruction:
            case "TUPLE":
                return tuple(self._pop_to_mark())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(instruction[-1])))
            case "EMPTY_LIST":
                return []
            case "LIST":
                return self._pop_to_mark()
            case "EMPTY_DICT":
                return {}
            case "DICT":
                return _as_dict(self._pop_to_mark())
            case "EMPTY_SET":
                return Call(_SET_CLASS)  # a real set would hash its items
            case "FROZENSET":
                return Call(_SET_CLASS, items=self._pop_to_mark())
            case "DUP":
                return self.stack[-1]
            case "STACK_GLOBAL":
                module, name = self._pop(2)
                return Global(str.strip(module), str.strip(name))  # raises unless both are text
            case "REDUCE" | "NEWOBJ":
                function, args = self._pop(2)
                return _call_of(function, args)
            case "NEWOBJ_EX":
                cls, args, _keywords = self._pop(3)
                return _call_of(cls, args)
            case "INST":
                return Call(argument, tuple(self._pop_to_mark()))
            case "OBJ":
                cls, *args = self._pop_to_mark()
                return Call(cls, tuple(args))
            case "BINPERSID":
                return self._persistent_object(self.stack.pop())
            case "PERSID" | "EXT1" | "EXT2" | "EXT4" | "NEXT_BUFFER":
                return self._persistent_object(argument)
        return _CONSTANTS.get(instruction, argument)  # all the rest push a number, text or bytes

    def _pop(self, count: int) -> list[Record]:
        """Removes the top `count` values, and gives them with the topmost last."""
        if count > len(self.stack):
            raise IndexError
        values = self.stack[-count:]
        del self.stack[-count:]
        return values

    def _pop_to_mark(self) -> list[Record]:
        """Removes the last mark and the values above it, and returns those values."""
        height = self._marks.pop()
        values = self.stack[height:]
        del self.stack[height:]
        return values

    def _discard_top(self) -> None:
        """Removes the top of the stack, which may be a mark."""
        if self._marks and self._marks[-1] == len(self.stack):
            self._marks.pop()
        else:
            self.stack.pop()

    def _add_items(self, items: list[Record]) -> None:
        """Adds to the list, or to the object, that is on top of the stack."""
        target = self.stack[-1]
        if isinstance(target, Call):
            target.items.extend(items)
        else:
            target.extend(items)

    def _add_entries(self, entries: dict[Record, Record]) -> None:
        """Adds to the dict, or to the object, that is on top of the stack."""
        target = self.stack[-1]
        if isinstance(target, Call):
            target.entries.update(entries)
        else:
            target.update(entries)

    def _set_state(self, state: Record) -> None:
        """Stores `state` in the `Call` on top of the stack. Any other value's state is dropped."""
        target = self.stack[-1]
        if isinstance(target, Call):
            target.state = state
            self._on_build(target)

    def _persistent_object(self, persistent_id: Record) -> Call:
        """The record of an object that lies outside the pickle. `on_build` is told of it."""
        call = Call(PERSISTENT, (persistent_id,))
        self._on_build(call)
        return call


def _call_of(function: Record, args: Record) -> Call:
    """The record of `function(*args)`.

    Protocols 0 and 1 make an instance through a helper of `copyreg`, whose first argument is the
    class. That is recorded as a call of the class, as the later protocols write it.
    """
    if type(args) is not tuple:
        raise TypeError
    helper = function.name if isinstance(function, Global) else None
    if helper == "_reconstructor":
        cls, _base, base_value = args[:3]
        return Call(cls, () if base_value is None else (base_value,))
    if helper == "__newobj__":
        # Only the class's first argument is kept. Many calls may share one long tuple, and to copy
        # all of it for each would take quadratic time.
        return Call(args[0], args[1:2])
    return Call(function, args)


def _as_dict(keys_and_values: list[Record]) -> dict[Record, Record]:
    """`[a, 1, b, 2]` as `{a: 1, b: 2}`."""
    keys = map(safe_key, keys_and_values[::2])
    return dict(zip(keys, keys_and_values[1::2], strict=True))
