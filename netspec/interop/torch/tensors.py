"""A tensor for each of a model's parameters, with the same values as its vector.

A float32 tensor on the CPU lies in the vector's own memory, so a write on either side is one on
both, and costs nothing. Any other tensor is *apart*: it has another dtype or device, lies in shared
memory, or was given memory that someone else holds too. Then the tensor has the values. The vector
is `stale`, and takes a copy before each use. A tensor returns to the vector as soon as it can.

All modules of one model have the same tensors, in the same dicts.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, cast

import torch
from torch import nn
from torch.optim import optimizer

from netspec.core.errors import NetspecError, show
from netspec.interop.torch.watching import can_watch, is_watched, unwatch, watch
from netspec.ops.backends.torch import BACKEND
from netspec.params.storage import Storage, same_bits, synchronize_traces
from netspec.params.views import StorageView
from netspec.support.arrays import Floats
from netspec.support.forks import ForkAware

Path = tuple[str, ...]
"""The names that lead from a module to one of its submodules."""


def path_of(name: str) -> Path:
    """A layer's or a parameter's name, taken apart as PyTorch would."""
    return tuple(name.replace("/", ".").split("."))


class Slot:
    """One parameter: its stretch of the vector, and the tensor that stands for it now.

    Args:
        on_move: Is called when the tensor leaves the vector's memory.
    """

    def __init__(self, view: Floats, is_trainable: bool, on_move: Callable[[], None]) -> None:
        self.view = view
        self._address = view.ctypes.data
        self._on_move = on_move
        self._memory: Any = None  # PyTorch's storage on `view`, while the tensor lies there
        self._is_reachable = True
        with torch.inference_mode(False):
            empty = torch.empty(0, device="cpu")  # whatever PyTorch's default device is
            self.tensor = nn.Parameter(empty) if is_trainable else empty
        self.enter_the_vector()

    @property
    def is_apart(self) -> bool:
        return self._memory is None and self._has_values

    @property
    def _has_values(self) -> bool:
        """If the tensor has none, as on the meta device, the vector keeps the last ones."""
        return self._is_reachable and not self.tensor.is_meta

    @property
    def could_enter(self) -> bool:
        """Whether the tensor is apart, though it is of a kind that can lie in the vector."""
        return self.is_apart and _is_like_the_vector(self.tensor) and can_watch(self.tensor)

    def pull(self) -> None:
        """Gives the vector the tensor's values."""
        tensor = self.tensor
        if self._memory is not None:
            if tensor.data_ptr() == self._address and _is_like_the_vector(tensor):
                if can_watch(tensor):
                    watch(tensor, self._on_move)
                if is_watched(tensor, self._on_move):
                    return
            self._leave_the_vector()
        if self._has_values:
            self.view[...] = BACKEND.to_numpy(tensor)

    def push(self, values: Floats) -> None:
        """Writes new values. A backward pass that needs the old ones will then raise."""
        if same_bits(values, self.view):
            return
        if self.is_apart:
            self._fill_tensor(values)
        else:
            self.view[...] = values
            torch.autograd.graph.increment_version(self.tensor)

    def _fill_tensor(self, values: Floats) -> None:
        """Writes a tensor that is apart, which may round the values, and then the vector."""
        with torch.no_grad():
            self.tensor.copy_(torch.from_numpy(values))
        self.pull()

    def let_go(self) -> None:
        """Prepares for PyTorch to convert or replace the tensor. `follow` must come next."""
        self.pull()
        unwatch(self.tensor, self._on_move)

    def follow(self, tensor: torch.Tensor, keeps_values: bool = False) -> None:
        """Takes `tensor` for this parameter: with its own values, or else the vector's."""
        self.tensor = tensor
        if keeps_values:
            self._fill_tensor(self.view)
        else:
            self.pull()
        self._on_move()

    def after_fork(self) -> None:
        self._is_reachable = self.tensor.is_cpu  # an accelerator's runtime does not survive a fork

    def enter_the_vector(self) -> None:
        """Puts the tensor on the vector's memory, and so gives it the vector's values."""
        # Only PyTorch holds this array. It drops it when it moves the storage to shared memory,
        # which sending a `state_dict` to another process does.
        array = self.view.view()
        on_move = self._on_move
        self._array_watch = weakref.ref(array, lambda _: on_move())
        with torch.inference_mode(False):
            self.tensor.data = torch.from_numpy(array)
        self._memory = self.tensor.untyped_storage()
        watch(self.tensor, on_move)

    def _leave_the_vector(self) -> None:
        """Gives all tensors on the vector's memory a copy of it, before the vector changes.

        After `old = p.data; p.data = new`, `old` must keep its values, as with any module.
        """
        unwatch(self.tensor, self._on_move)
        if self._memory.data_ptr() == self._address:
            _move_to_a_copy(self._memory)
        self._memory = None


def _move_to_a_copy(memory: torch.UntypedStorage) -> None:
    if hasattr(memory, "_swap_data_ptr_"):
        memory._swap_data_ptr_(memory.clone())
    else:  # the only way in an older PyTorch
        memory.share_memory_()


def _is_like_the_vector(tensor: torch.Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.is_contiguous()


def _sole_owners(slots: Iterable[Slot]) -> list[Slot]:
    """Those whose memory no other tensor or process holds, so that nobody sees them leave it.

    Several may each have a stretch of one storage, as after `vector_to_parameters`.
    """
    by_storage: dict[torch.UntypedStorage, list[Slot]] = {}
    for slot in slots:
        by_storage.setdefault(slot.tensor.untyped_storage(), []).append(slot)
    owners = []
    for storage, sharers in by_storage.items():
        holders = torch._C._storage_Use_Count(storage._cdata) - 1  # `storage` itself is one
        stretches = {slot.tensor.data_ptr() for slot in sharers}
        if holders == len(stretches) == len(sharers) and not storage.is_shared():
            owners += sharers
    return owners


class Entries(NamedTuple):
    """The dicts in which one submodule keeps its tensors, and the slot of each, by the same key."""

    parameters: dict[str, torch.Tensor]
    buffers: dict[str, torch.Tensor]
    slots: dict[str, Slot]


class Tensors(ForkAware):
    """The `params.storage.SharedTensors` of one model.

    Attributes:
        slots: By the parameters' names.
        entries: By the path of each submodule that has tensors.
    """

    def __init__(self, storage: Storage) -> None:
        super().__init__()
        self.any_apart = False
        self.slots: dict[str, Slot] = {}
        self.entries: dict[Path, Entries] = {}
        on_move = functools.partial(_note_move, weakref.ref(storage))
        views = storage.layout.views(storage.vector)
        for record in storage.layout.records:
            *path, key = path_of(record.name)
            entries = self.entries.setdefault(tuple(path), Entries({}, {}, {}))
            if key in entries.slots:
                raise NetspecError(
                    f"two parameters would have the name {show('.'.join([*path, key]))} in "
                    "PyTorch, where / and . are the same; rename one of their layers"
                )
            is_trainable = "trainable" in record.tags
            slot = Slot(views[record.name], is_trainable, on_move)
            self.slots[record.name] = slot
            entries.slots[key] = slot
            (entries.parameters if is_trainable else entries.buffers)[key] = slot.tensor

    def pull(self) -> None:
        for slot in self.slots.values():
            slot.pull()
        for slot in _sole_owners(slot for slot in self.slots.values() if slot.could_enter):
            slot.enter_the_vector()
        self.any_apart = any(slot.is_apart for slot in self.slots.values())

    def push(self, values: Mapping[str, Floats]) -> None:
        for name, value in values.items():
            self.slots[name].push(value)

    def after_fork(self) -> None:
        for slot in self.slots.values():
            slot.after_fork()

    def synchronize_at_optimizer_steps(self) -> None:
        _install_optimizer_hooks()


class ModelTensors(NamedTuple):
    """The part of a `Tensors` that one model uses, by that model's own names and paths."""

    slots: dict[str, Slot]
    entries: dict[Path, Entries]

    def place_of(self, name: str) -> tuple[dict[str, torch.Tensor], str]:
        """The dict in which the modules keep this parameter's tensor, and its key there."""
        *path, key = path_of(name)
        entries = self.entries[tuple(path)]
        return (entries.parameters if key in entries.parameters else entries.buffers), key


def tensors_of(storage: Storage | StorageView) -> ModelTensors:
    """A model's tensors. Those of a group's member are among the group's."""
    if not isinstance(storage, StorageView):
        tensors = cast(Tensors, storage.share_with(Tensors))
        return ModelTensors(tensors.slots, tensors.entries)
    group = tensors_of(storage.group)
    entries = {
        path_of(name)[:-1]: group.entries[path_of(record.name)[:-1]]
        for name, record in storage.layout.in_group.items()
    }
    return ModelTensors(storage.layout.picked(group.slots), entries)


def _note_move(reference: "weakref.ref[Storage]") -> None:
    """Has the vector refreshed before its next use."""
    storage = reference()
    if storage is not None and storage.tensors is not None:
        storage.tensors.any_apart = True
        storage.update_stale()


@functools.cache
def _install_optimizer_hooks() -> None:
    optimizer.register_optimizer_step_pre_hook(lambda *step: synchronize_traces())
    optimizer.register_optimizer_step_post_hook(lambda *step: synchronize_traces())
