"""Converts a pickle's records to plain data: dicts, lists, tuples, arrays, numbers and `StandIn`s.

A record is the inert form in which `machine` reads a value, such as a `Call` for an object.
Records may share their parts, contain themselves, and be thousands of levels deep, as a Theano
graph is. So each is converted only once, and mostly without recursion: a list or a mapping is first
made empty and put in a queue, and is filled when its turn comes. Only tuples and arrays of objects
need their items at once.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import DAMAGE_ERRORS, Budget, Unreadable
from netspec.importers.pickles import machine
from netspec.importers.pickles.arrays import array_from_bytes, dtype_of, stored_array
from netspec.importers.pickles.records import Call, Global, Record, safe_key
from netspec.importers.pickles.stand_in import StandIn, stand_in_contents
from netspec.importers.pickles.streams import Stream
from netspec.specs import limits

_BUILTINS = ("builtins", "__builtin__")
_CONTAINER_PACKAGES = (*_BUILTINS, "collections")
_SEQUENCES = ("set", "frozenset", "deque", "list", "tuple")
_MAPPINGS = ("OrderedDict", "defaultdict", "dict")
_JAX_ARRAYS = ("_reconstruct_array", "reconstruct_device_array")
_BYTES_PER_STEP = 256  # the memory that is allowed for the object which one instruction makes


class _Unfilled(NamedTuple):
    """A list or a mapping that was handed out empty.

    Attributes:
        record: The record that is being converted into `container`.
        contents: Lists of records to append to `container`, or dicts of records to update it with.
        depth: How deep those records lie.
    """

    record: Record
    container: list[Any] | dict[Any, Any]
    contents: list[Record]
    depth: int


class Reader:
    """Reads the pickles of one file, and converts their records, within one set of limits.

    A subclass for a format that is built on pickle overrides `_on_build` and `_convert_call`.

    Args:
        more_steps: Raises the limit of `step_budget` above what follows from `max_bytes`.

    Attributes:
        byte_budget: For what is read, after decompression.
        array_budget: For the bytes of the arrays that are made, since many may share stored bytes.
        step_budget: For instructions and converted items. Each can make an object, so it bounds
            memory.
    """

    def __init__(self, max_bytes: int, more_steps: int = 0) -> None:
        self.byte_budget = Budget(max_bytes, "bytes")
        self.array_budget = Budget(max_bytes, "bytes of arrays")
        self.step_budget = Budget(max_bytes // _BYTES_PER_STEP + more_steps, "pickle instructions")
        self._tuple_budget = Budget(self.step_budget.left, "items of tuples")
        self._converted: dict[int, Any] = {}  # by the `id` of the record
        self._kept_alive: list[Record] = []  # so that no other record comes to have such an `id`
        self._unfilled: collections.deque[_Unfilled] = collections.deque()
        self._open_calls = 0  # how many `Call`s are being converted, one inside another

    def next_pickle(self, stream: Stream) -> Record:
        """Reads one pickle from `stream`, and gives its records."""
        root = machine.run(stream, self.step_budget, self._on_build)
        self._kept_alive.append(root)
        return root

    def to_plain(self, record: Record) -> Any:
        """Converts a record from `next_pickle`, or any part of one, to plain data.

        Shared parts stay shared, and a structure that contains itself still does.
        """
        try:
            result = self._convert(record, depth=0)
            while self._unfilled:
                self._fill(self._unfilled.popleft())
        except Unreadable:
            # A later call must not be given the containers that this one left empty.
            self._converted.clear()
            self._unfilled.clear()
            raise
        return result

    def _on_build(self, call: Call) -> None:
        """A hook for subclasses. `machine.run` calls it, as `on_build`, while a pickle is read."""

    def _convert(self, record: Record, depth: int) -> Any:
        """Converts one record. Its lists and dicts stay empty until `to_plain` fills them."""
        if not isinstance(record, list | tuple | dict | Call):
            return str(record) if isinstance(record, Global) else record
        if id(record) in self._converted:
            return self._converted[id(record)]
        _check_depth(depth, limits.SNAPSHOT_NESTING)
        if isinstance(record, tuple):
            return self._convert_tuple(record, depth + 1)
        if isinstance(record, list):
            return self._fill_later(record, container=[], contents=[record], depth=depth + 1)
        if isinstance(record, dict):
            return self._fill_later(record, container={}, contents=[record], depth=depth + 1)

        # Calls inside calls do recurse, by up to 6 Python frames each. Their limit leaves no room
        # for many more, so the methods on that path have loops in place of comprehensions.
        _check_depth(self._open_calls, limits.SNAPSHOT_ARRAY_NESTING)
        self._open_calls += 1
        try:
            with _naming_damage(record):
                result = self._convert_call(record, depth + 1)
        finally:
            self._open_calls -= 1
        return self._converted.setdefault(id(record), result)

    def _convert_tuple(self, outermost: tuple[Record, ...], depth: int) -> tuple[Any, ...]:
        """Converts nested tuples from the inside out, since a tuple cannot be filled later."""
        waiting = [(outermost, depth)]
        while waiting:
            record, depth = waiting[-1]
            if id(record) in self._converted:
                waiting.pop()
                continue
            inner_tuples = [
                item
                for item in record
                if isinstance(item, tuple) and id(item) not in self._converted
            ]
            if inner_tuples:
                _check_depth(depth, limits.SNAPSHOT_NESTING)
                waiting += [(inner, depth + 1) for inner in inner_tuples]
                continue
            self._tuple_budget.spend(len(record))
            items = []
            for item in record:
                items.append(self._convert(item, depth))
            self._converted[id(record)] = tuple(items)
        return self._converted[id(outermost)]

    def _fill_later(
        self,
        record: Record,
        container: list[Any] | dict[Any, Any],
        contents: list[Record],
        depth: int,
    ) -> Any:
        """Gives the empty `container` as the plain form of `record`, and queues it for `_fill`."""
        self._unfilled.append(_Unfilled(record, container, contents, depth))
        return self._converted.setdefault(id(record), container)

    def _fill(self, unfilled: _Unfilled) -> None:
        """Puts the converted contents into a queued container, which may queue further ones."""
        record, container, contents, depth = unfilled
        with _naming_damage(record):
            for content in contents:
                self.step_budget.spend(len(content))
                if isinstance(container, list):
                    container.extend([self._convert(item, depth) for item in content])
                else:
                    for key, value in content.items():
                        container[self._convert_key(key, depth)] = self._convert(value, depth)

    def _convert_key(self, key: Record, depth: int) -> Any:
        """Converts a dict's key if it is a `Global` or a NumPy scalar.

        Any other key stays a record, since its plain form, such as a `StandIn`, may not hash.
        """
        is_scalar = isinstance(key, Call) and key.name == "scalar"
        if is_scalar or isinstance(key, Global):
            return self._convert(key, depth)
        return key

    def _convert_call(self, call: Call, depth: int) -> Any:
        """What a call would make, if that is an array, bytes or a container; else a `StandIn`."""
        name = call.name
        package = call.package
        numpy_value = None
        if package == "numpy":
            numpy_value = self._numpy_value(call, depth)
        elif package == "jax" and name in _JAX_ARRAYS:
            numpy_call = Call(*call.args[:3])  # JAX stores NumPy's function, arguments and state
            numpy_value = self._numpy_value(numpy_call, depth)
        if numpy_value is not None:
            return numpy_value

        if _makes_bytes(package, name, call.args):
            return self._bytes_of(call.args[0] if call.args else b"", depth)
        if package in _CONTAINER_PACKAGES and name in _SEQUENCES:
            contents = [*call.args[:1], call.items]  # as in `deque(items)`, or appended afterwards
            return self._fill_later(call, container=[], contents=contents, depth=depth)
        if package in _CONTAINER_PACKAGES and name in _MAPPINGS:
            contents = [self._listed_entries(call), call.entries]
            return self._fill_later(call, container={}, contents=contents, depth=depth)
        stand_in = StandIn()
        stand_in.class_name = str(call.function) if name else "object"
        return self._fill_later(call, stand_in, stand_in_contents(call), depth)

    def _numpy_value(self, call: Call, depth: int) -> Any:
        """The dtype, array or scalar that a call of NumPy's makes; None if its form is unknown."""
        if call.name == "dtype":
            return dtype_of(call)
        stored = stored_array(call)
        if stored is None:
            return None
        dtype = dtype_of(stored.dtype)
        if dtype is None:
            return None

        if dtype.hasobject:  # such an array is stored as a list of records, and not as bytes
            if call.name != "_reconstruct" or not isinstance(stored.data, list):
                return None
            self.step_budget.spend(len(stored.data))
            items = []
            for item in stored.data:
                items.append(self._convert(item, depth))
            return np.fromiter(items, object, len(items)).reshape(stored.shape)

        data = self._bytes_of(stored.data, depth)
        array = array_from_bytes(data, stored.shape, dtype, stored.is_fortran, self.array_budget)
        if call.name == "scalar":
            return array[()]
        return array if stored.axes is None else array.transpose(stored.axes)

    def _bytes_of(self, record: Record, depth: int) -> bytes | bytearray:
        """The bytes that a record stands for. Python 2 and early protocols store them as text."""
        data = self._convert(record, depth)
        if not isinstance(data, str | bytes | bytearray):
            raise TypeError
        self.step_budget.spend(len(data) // 1024)  # many calls may encode the same long text
        return data.encode("latin-1") if isinstance(data, str) else data

    def _listed_entries(self, call: Call) -> dict[Record, Record]:
        """The entries of a mapping that was given a list of pairs, as Python 2's OrderedDict is."""
        if not call.args or not isinstance(call.args[0], list):
            return {}
        pairs = call.args[0]
        self.step_budget.spend(len(pairs))  # now, since many calls may share one long list
        return {safe_key(key): value for key, value in pairs}


def _makes_bytes(package: str, name: str, args: Record) -> bool:
    """Whether a call is one by which protocols 0 to 2 write bytes or a bytearray."""
    is_encode = package == "_codecs" and name == "encode"
    is_class = package in _BUILTINS and name in ("bytes", "bytearray")
    return (is_encode or is_class) and args[1:] in ((), ("latin1",), ("latin-1",))


@contextlib.contextmanager
def _naming_damage(record: Record) -> Iterator[None]:
    """Turns any of `DAMAGE_ERRORS` inside the block into an `Unreadable` that names `record`.

    Unlike `refusing_damage`, it makes the message only when there is an error, to save time.
    """
    try:
        yield
    except Unreadable:
        raise
    except DAMAGE_ERRORS as error:
        what = show(record) if isinstance(record, Call) else "value"
        raise Unreadable(f"it holds a damaged {what}") from error


def _check_depth(depth: int, limit: int) -> None:
    if depth > limit:
        raise Unreadable(f"it is nested deeper than the limit of {limit:,} levels")
