"""A pickle's records as plain data. Arrays are rebuilt here, from their bytes; every other object is a stand-in."""

import collections
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.pickles import machine
from netspec.importers.pickles.machine import Call, Global
from netspec.importers.pickles.streams import Budget, Stream, Unreadable
from netspec.specs import limits

_BUILTINS = ("builtins", "__builtin__")
_SEQUENCES = ("set", "frozenset", "deque", "list", "tuple")
_MAPPINGS = ("OrderedDict", "defaultdict", "dict")
_JAX_ARRAYS = ("_reconstruct_array", "reconstruct_device_array")


class StandIn(dict[Any, Any]):
    """An object of a class that was not imported: its attributes, as entries and as attributes.

    Attributes:
        class_name: The class's module and name.
    """

    class_name = ""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __repr__(self) -> str:
        return f"<{self.class_name} with {show(list(self))}>"


class Reader:
    """Reads the pickles of one file, and converts their records, within one set of limits.

    Attributes:
        steps: Each instruction can make an object, so their number bounds memory.
    """

    def __init__(self, max_bytes: int, more_steps: int = 0) -> None:
        self._done, self._open_calls = dict[int, Any](), 0
        self._unfilled = collections.deque[tuple[Any, Any, int, tuple[Any, ...]]]()
        self.bytes, self._array_bytes = (
            Budget(max_bytes, "bytes"),
            Budget(max_bytes, "bytes of arrays"),
        )
        self.steps = Budget(max_bytes // 256 + more_steps, "pickle instructions")
        self._tuple_items = Budget(self.steps.left, "items of tuples")
        self._roots: list[Any] = []  # conversions are remembered by `id`, so no record may be freed

    def next_pickle(self, stream: Stream) -> Any:
        """Its inert records."""
        self._roots.append(machine.run(stream, self.steps, self._on_build))
        return self._roots[-1]

    def _on_build(self, call: Call) -> None:
        """Sees each object as it gets its state, and each persistent id."""

    def plain(self, value: Any) -> Any:
        """Shared parts stay shared, and a structure that contains itself still does."""
        try:
            result = self._plain(value, 0)
            while self._unfilled:
                self._fill(*self._unfilled.popleft())
        except Unreadable:  # a later call must not be given the containers that this one left empty
            self._done.clear()
            self._unfilled.clear()
            raise
        return result

    def _plain(self, value: Any, level: int) -> Any:
        """What `value` becomes. Its lists and mappings are filled later, so that depth takes no recursion."""
        if not isinstance(value, list | tuple | dict | Call):
            return str(value) if isinstance(value, Global) else value
        if id(value) in self._done:
            return self._done[id(value)]
        _check_level(level, limits.SNAPSHOT_NESTING)
        if isinstance(value, tuple):
            return self._tuple(value, level + 1)
        if not isinstance(value, Call):
            return self._fill_later(value, {} if isinstance(value, dict) else [], level + 1, value)
        _check_level(self._open_calls, limits.SNAPSHOT_ARRAY_NESTING)
        self._open_calls += 1
        try:
            with _reading(value):
                return self._done.setdefault(id(value), self._call(value, level + 1))
        finally:
            self._open_calls -= 1

    def _tuple(self, value: tuple[Any, ...], level: int) -> Any:
        """A tuple cannot be filled later, so the tuples inside it are made first."""
        waiting = [(value, level)]
        while waiting:
            top, level = waiting[-1]
            if id(top) in self._done:
                waiting.pop()
            elif inner := [
                (x, level + 1) for x in top if isinstance(x, tuple) and id(x) not in self._done
            ]:
                _check_level(level, limits.SNAPSHOT_NESTING)
                waiting += inner
            else:
                self._tuple_items.spend(len(top))
                self._done[id(top)] = tuple([self._plain(item, level) for item in top])
        return self._done[id(value)]

    def _fill_later(self, source: Any, result: Any, level: int, *contents: Any) -> Any:
        self._unfilled.append((source, result, level, contents))
        return self._done.setdefault(id(source), result)

    def _fill(self, source: Any, result: Any, level: int, contents: tuple[Any, ...]) -> None:
        with _reading(source):
            for content in contents:
                self.steps.spend(len(content))
                if isinstance(result, list):
                    result.extend([self._plain(item, level) for item in content])
                else:
                    for key, item in content.items():
                        result[self._key(key, level)] = self._plain(item, level)

    def _key(self, key: Any, level: int) -> Any:
        """A NumPy scalar or a name becomes plain; any other object stays a record, which has an identity."""
        return (
            self._plain(key, level)
            if isinstance(key, Global) or (isinstance(key, Call) and key.name == "scalar")
            else key
        )

    def _call(self, call: Call, level: int) -> Any:
        name, args, state = call.name, call.args, call.state
        module = call.function.module.partition(".")[0] if name else ""
        is_jax = module == "jax" and name in _JAX_ARRAYS
        recipe = (
            Call(*args[:3]) if is_jax else call
        )  # JAX stores NumPy's function, arguments and state
        if (module == "numpy" or is_jax) and (array := self._numpy(recipe, level)) is not None:
            return array
        is_bytes = (module, name) == ("_codecs", "encode") or (
            module in _BUILTINS and name in ("bytes", "bytearray")
        )
        if is_bytes and args[1:] in ((), ("latin1",), ("latin-1",)):
            return self._bytes(args[0] if args else b"", level)
        if module in (*_BUILTINS, "collections") and name in _SEQUENCES:
            return self._fill_later(call, [], level, *args[:1], call.items)
        if module in (*_BUILTINS, "collections") and name in _MAPPINGS:
            listed = args[0] if args and isinstance(args[0], list) else []  # Python 2's OrderedDict
            return self._fill_later(
                call, {}, level, {machine.hashable(key): item for key, item in listed}, call.entries
            )
        stand_in = StandIn()
        stand_in.class_name = str(call.function) if name else "object"
        with_slots = (
            isinstance(state, tuple)
            and len(state) == 2
            and all(isinstance(x, dict | None) for x in state)
        )
        states = (
            [x or {} for x in state] if with_slots else [state if isinstance(state, dict) else {}]
        )
        others = {
            "__state": None if with_slots or isinstance(state, dict) else state,
            "__call_args": args or None,
            "__items": call.items or None,
        }
        return self._fill_later(
            call,
            stand_in,
            level,
            *states,
            call.entries,
            {k: v for k, v in others.items() if v is not None},
        )

    def _numpy(self, call: Call, level: int) -> Any:
        if call.name == "dtype":
            return dtype_of(call)
        axes = None
        if (
            call.name == "_reconstruct"
            and isinstance(call.state, tuple)
            and len(call.state) in (4, 5)
        ):
            shape, dtype, fortran, data = call.state[-4:]
        elif call.name == "_frombuffer" and call.args[3:] in (
            ("C",),
            ("F",),
            ("C", None),
            ("F", None),
        ):
            (data, dtype, shape), fortran = call.args[:3], call.args[3] == "F"
        elif call.name == "_frombuffer" and len(call.args) == 5 and call.args[3] == "K":
            (data, dtype, shape, _, axes), fortran = (
                call.args,
                False,
            )  # `shape` is that before the transposition
        elif call.name == "scalar":
            shape, dtype, fortran, data = (), call.args[0], False, call.args[1]
        else:
            return None
        if (dtype := dtype_of(dtype)) is None:
            return None
        if dtype.hasobject:
            if call.name != "_reconstruct" or not isinstance(data, list):
                return None
            self.steps.spend(len(data))
            return np.fromiter(
                (self._plain(item, level) for item in data), object, len(data)
            ).reshape(shape)
        array = self._array(shape, dtype, fortran is True or fortran == 1, self._bytes(data, level))
        return (
            array[()] if call.name == "scalar" else array if axes is None else array.transpose(axes)
        )

    def _bytes(self, data: Any, level: int) -> Any:
        data = self._plain(data, level)
        if not isinstance(data, str | bytes | bytearray):
            raise TypeError
        self.steps.spend(len(data) // 1024)
        return data.encode("latin-1") if isinstance(data, str) else data

    def _array(self, shape: Any, dtype: np.dtype[Any], fortran: bool, data: Any) -> Any:
        self._array_bytes.spend(len(data))
        if entry_count(shape) * dtype.itemsize != len(data):
            raise Unreadable(
                f"it is damaged: an array of shape {show(shape)} has {len(data):,} bytes"
            )
        return (
            np.frombuffer(data, dtype)
            .reshape(shape, order="F" if fortran else "C")
            .astype(dtype.newbyteorder("="))
        )


@contextlib.contextmanager
def _reading(value: Any) -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise Unreadable(
            f"it holds a damaged {show(value) if isinstance(value, Call) else 'value'}"
        ) from error


def _check_level(level: int, limit: int) -> None:
    if level > limit:
        raise Unreadable(f"it is nested deeper than the limit of {limit:,} levels")


def entry_count(shape: Any) -> int:
    if (
        not isinstance(shape, tuple)
        or len(shape) > 32
        or any(type(n) is not int or not 0 <= n < 2**48 for n in shape)
    ):
        raise Unreadable("it is damaged: an array has no valid shape")
    return math.prod(shape)


def dtype_of(call: Any) -> np.dtype[Any] | None:
    """A dtype of numbers, text or objects; None for any other."""
    code = call.args[0] if isinstance(call, Call) and call.name == "dtype" and call.args else None
    if not isinstance(code, str) or not re.fullmatch(
        r"b1|[iu][1248]|f[248]|c8|c16|O[48]|[SU][1-9]\d{0,5}", code
    ):
        return None
    order = call.state[1] if isinstance(call.state, tuple) and len(call.state) > 1 else "|"
    if order not in ("<", ">", "|", "="):
        return None
    return np.dtype("O" if code[0] == "O" else code).newbyteorder(">" if order == ">" else "<")
