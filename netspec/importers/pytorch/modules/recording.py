"""Records the operators that one call of a module runs, and what each tensor depends on.

It listens at PyTorch's dispatcher, through which scripted code goes too. In inference mode,
operators such as `linear` and `lstm` arrive there whole.

A tensor is known by the place where its numbers lie. So a write through one view of a storage is
seen by all others.
"""

import contextlib
import inspect
import math
import os
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from netspec.core.errors import show
from netspec.importers.guards import Unreadable

RANDOM = "<random>"
"""Stands for the random numbers among the sources of a tensor."""

_GIVE_PYTHON_VALUES = {"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"}
_BYPASS_THE_DISPATCHER = {"tolist", "numpy", "__array__"}
_READ_ONLY_THE_TYPE = {
    *("empty_like", "full_like", "ones_like", "zeros_like"),
    *("new_empty", "new_full", "new_ones", "new_zeros"),
}
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_THIS_PACKAGE = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class View:
    """Where a tensor's numbers lie. `storage` is an address, and `capacity` counts its entries."""

    storage: int
    capacity: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Any) -> "View":
        storage = tensor.untyped_storage()
        capacity = storage.nbytes() // tensor.element_size()
        layout = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset())
        return View(storage.data_ptr(), capacity, tensor.dtype, *layout)

    @property
    def is_whole(self) -> bool:
        """Whether it has all entries of the storage, in their order."""
        steps = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        axes = zip(self.shape, self.strides, steps, strict=True)
        is_in_order = all(length == 1 or stride == step for length, stride, step in axes)
        return is_in_order and math.prod(self.shape) == self.capacity


class Step(NamedTuple):
    """One operator, with a `View` in place of each tensor.

    Attributes:
        written: The arguments that it changes in place.
    """

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View]
    written: list[View]

    @property
    def operands(self) -> list[View]:
        return [x for x in pytree.tree_leaves((self.args, self.kwargs)) if isinstance(x, View)]


Kind = Literal["condition", "number", "shape"]


class Reading(NamedTuple):
    """A tensor's values have gone to Python or into a shape, so the next steps may depend on them.

    Attributes:
        kind: What has come of them.
        place: The line of the user's code, for a message.
    """

    sources: frozenset[str]
    kind: Kind
    place: str


class Recording:
    """What happens inside `with recording.running():`.

    Args:
        negated: The number of a reading whose truth value Python is to get the opposite of.
        forbidden: The tensors of the user's own module, by name. Only its copy may be used.

    Attributes:
        steps: All that are not random.
        constants: The first values of the tensors that were there before the call.
        written: The storages that were changed in place.
    """

    def __init__(
        self, negated: int | None = None, forbidden: Mapping[str, Any] | None = None
    ) -> None:
        self.steps: list[Step] = []
        self.readings: list[Reading] = []
        self.constants: dict[View, Any] = {}
        self.written: set[int] = set()
        self._negated = negated
        self._forbidden = {
            View.of(x).storage: name for name, x in (forbidden or {}).items() if x.numel()
        }
        self._sources: dict[int, frozenset[str]] = {}
        self._storages: list[Any] = []  # while they live, no other gets their address

    def watch(self, name: str, tensor: Any) -> None:
        """Makes a tensor the source of that name."""
        self._add_sources(tensor, frozenset([name]))

    def sources_of(self, *tensors: Any) -> frozenset[str]:
        """The names of the watched tensors that these depend on, and `RANDOM`."""
        storages = [View.of(tensor).storage for tensor in tensors if tensor.numel()]
        return frozenset().union(*(self._sources.get(storage, ()) for storage in storages))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with _Operators(self), _Methods(self):
            yield

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Runs an operator, and takes note of it."""
        name = op.overloadpacket.__name__
        operands = tensors_in((args, kwargs))
        sources = frozenset() if name in _READ_ONLY_THE_TYPE else self.sources_of(*operands)
        for tensor in operands:
            view = View.of(tensor)
            if view.storage in self._forbidden:
                raise Unreadable(
                    f"it reaches {show(self._forbidden[view.storage])} through a closure or a "
                    f"global ({_users_line()}), which a copy of it cannot follow; use a method"
                )
            if view.storage not in self._sources and view not in self.constants:
                self.constants[view] = tensor.detach().clone()
                self._storages.append(tensor.untyped_storage())
        positional, named = pytree.tree_map_only(torch.Tensor, View.of, (args, kwargs))

        generator = kwargs.get("generator") or torch.default_generator
        may_draw = torch.Tag.nondeterministic_seeded in op.tags  # as dropout, if it is not off
        state = generator.get_state() if may_draw else None
        result = op(*args, **kwargs)
        if may_draw and not torch.equal(state, generator.get_state()):
            sources |= {RANDOM}

        if name in _GIVE_PYTHON_VALUES:
            is_negated = self.note_reading(
                sources, "condition" if type(result) is bool else "number"
            )
            return not result if is_negated else result
        self.note_reading(self.sources_of(*_deciding_the_shape(op, operands)), "shape")
        results = tensors_in(result)
        written = _written_by(op, args, kwargs)
        step = Step(op, positional, named, list(map(View.of, results)), list(map(View.of, written)))
        self.written.update(view.storage for view in step.written)
        shared = {view.storage for view in step.operands}
        made = [tensor for tensor in results if View.of(tensor).storage not in shared]
        for tensor in (*made, *written):
            self._add_sources(tensor, sources)
        if RANDOM not in sources:
            self.steps.append(step)
        return result

    def note_reading(self, sources: frozenset[str], kind: Kind) -> bool:
        """Notes a reading, unless it is of a constant. Tells whether it is the `negated` one."""
        if not sources:
            return False
        self.readings.append(Reading(sources, kind, _users_line()))
        return len(self.readings) - 1 == self._negated

    def _add_sources(self, tensor: Any, sources: frozenset[str]) -> None:
        if tensor.numel():  # empty tensors have no address of their own
            self._sources[View.of(tensor).storage] = self.sources_of(tensor) | sources
            self._storages.append(tensor.untyped_storage())


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else PyTorch imports its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._recording.run(op, args, kwargs or {})


class _Methods(TorchFunctionMode):  # type: ignore[misc]
    """Sees the few methods that give a tensor's numbers to Python with no operator."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(
        self, method: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(method, "__name__", None) in _BYPASS_THE_DISPATCHER:
            self._recording.note_reading(self._recording.sources_of(args[0]), "number")
        return method(*args, **(kwargs or {}))


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def _deciding_the_shape(op: Any, operands: list[Any]) -> list[Any]:
    """The operands on whose values the result's shape depends, as the mask's in `x[mask]`."""
    aten = torch.ops.aten
    if op is aten.index.Tensor:
        return [index for index in operands[1:] if index.dtype == torch.bool]
    selects = op.overloadpacket in (aten.argwhere, aten.nonzero, aten.nonzero_numpy)
    if selects or op in (aten.where.default, aten.masked_select.default):
        return operands[-1:]
    return []


def _written_by(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """The tensors whose numbers the operator changes. `squeeze_` and the like change none."""
    if torch.Tag.inplace_view in op.tags:
        return []
    parameters = op._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    outputs = [x.name for x in parameters if x.alias_info and x.alias_info.is_write]
    return tensors_in([given.get(name) for name in outputs])


def _users_line() -> str:
    """The innermost line of the running call that is not PyTorch's. A scripted module has none."""
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if not file.startswith((_PYTORCH, _THIS_PACKAGE)):
            return f"{os.path.basename(file)}, line {line}"
        if file.startswith(_THIS_PACKAGE) and file != __file__:  # that has made the call
            break
    return "in its forward"
