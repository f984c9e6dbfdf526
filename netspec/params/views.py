"""A model's values as a part of a group's, so that several models can have one network in common.

The group has the one real `Storage`. Each member has a `StorageView` of it, which only translates
names, by their beginnings:

    the member's    feature_network/dense_0/W    mean_network/output/W
    its prefixes    "feature_network/": "encoder/",  "": "actor/"
    the group's     encoder/dense_0/W            actor/mean_network/output/W

Nothing is mirrored. Whatever acts reads the group's vector in place, and TensorFlow's variables,
JAX's traces and PyTorch's tensors are the group's too.
"""

import functools
import weakref
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict, TypeGuard

import numpy as np
from numpy.typing import NDArray

from netspec.copies.stand_ins import tag_of
from netspec.core.errors import LoadError, NetspecError
from netspec.params.layout import Layout
from netspec.params.storage import Storage, same_bits
from netspec.support.arrays import Floats
from netspec.support.transformations import under_jit

AVERAGED = "averaged"
"""The tag of a target's weights. No gradient moves them, but `soft_update` mixes them."""

Prefixes = Mapping[str, str]
"""For each beginning of a member's names, the group's. The key "" is for all other names."""


def name_in_group(name: str, prefixes: Prefixes) -> str:
    """What the group calls one of a member's parameters or layers."""
    prefix = max((prefix for prefix in prefixes if f"{name}/".startswith(prefix)), key=len)
    return (prefixes[prefix] + f"{name}/".removeprefix(prefix))[:-1]


def is_target(layout: Layout) -> bool:
    """Whether this is the layout of a group's `copy_of`."""
    return isinstance(layout, MemberLayout) and bool(layout.with_any(frozenset({AVERAGED})).size)


class MemberLayout(Layout):
    """A member's own layout, with the group's tags. It also reads the group's vector.

    The length tells the two vectors apart. If that is equal, the group has the member's order.

    Attributes:
        name: The member's name in the group.
        group: The group's layout.
        in_group: The group's record of each parameter, by the member's name for it.
    """

    def __init__(self, names: Collection[str], group: Layout, prefixes: Prefixes) -> None:
        records = {record.name: record for record in group.records}
        self.name = prefixes[""].removesuffix("/")
        self.group = group
        self.in_group = {name: records[name_in_group(name, prefixes)] for name in names}
        super().__init__((name, x.shape, x.tags) for name, x in self.in_group.items())

    def is_beside(self, other: Layout) -> TypeGuard["MemberLayout"]:
        """Whether `other` is the layout of a member of the same group."""
        return isinstance(other, MemberLayout) and other.group is self.group

    def picked(self, of_group: Mapping[str, Any]) -> dict[str, Any]:
        """The member's entries, by its own names, of a dict by the group's."""
        return {name: of_group[record.name] for name, record in self.in_group.items()}

    def views(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        if flat.shape[-1] == self.size:
            return super().views(flat)
        return self.picked(self.group.views(flat))

    def split(self, whole: Any, backend: Any) -> dict[str, Any]:
        whole = backend.floats(whole, "params")
        if whole.shape == (self.group.size,):
            params = self.picked(self.group.split(whole, backend))
        else:
            params = super().split(whole, backend)
        if backend.differentiates:
            for record in self.records:
                if AVERAGED in record.tags:
                    params[record.name] = backend.stop_gradient(params[record.name])
        return params

    def own_vector(self, whole: Any, backend: Any) -> Any:
        """The member's vector from the group's, in any framework."""
        pieces = [whole[x.offset : x.offset + x.size] for x in self.in_group.values()]
        return backend.concat([whole[:0], *pieces], 0)

    def _known_tags(self) -> set[str]:
        """All the group's, so that `critic=False` is valid whether or not anything is shared."""
        return self.group._known_tags()

    def _length_error(self, what: str, shape: tuple[Any, ...], size: int) -> NetspecError:
        error = super()._length_error(what, shape, size)
        return NetspecError(f"{error}; its group's whole vector has length {self.group.size}")


class StorageView:
    """Stands for a `Storage`, and reads and writes a member's parameters in `group`.

    Attributes:
        layout: The member's. `read`, `write` and `as_tensor` deal in vectors of that.
    """

    def __init__(self, group: Storage, names: Collection[str], prefixes: Prefixes) -> None:
        self.group = group
        self.prefixes = dict(prefixes)
        self.layout = MemberLayout(names, group.layout, prefixes)
        self.lock = group.lock
        self.refresh = group.refresh
        self.frozen = group.frozen
        self.synchronize = group.synchronize
        self.require_no_trace = group.require_no_trace
        self._selections: dict[tuple[str, ...], tuple[Layout, list[str]]] = {}

    @property
    def stale(self) -> bool:
        return self.group.stale

    @property
    def written(self) -> bool:
        return self.group.written

    @property
    def has_live_variables(self) -> bool:
        return self.group.has_live_variables

    @property
    def vector(self) -> Floats:
        """The group's vector, in which `layout.views` finds the member's parameters."""
        return self.group.vector

    @functools.cached_property
    def views(self) -> dict[str, Floats]:
        return self.layout.picked(self.group.views)

    def read(self) -> Floats:
        views = self.layout.views(self.group.read())
        return _end_to_end(views.values())

    peek = read

    def write(self, flat: Floats, selection: Layout) -> None:
        in_group, order = self._in_group(tuple(selection.names))
        given = selection.views(flat)
        self.group.write(_end_to_end(given[name] for name in order), in_group)

    def _in_group(self, names: tuple[str, ...]) -> tuple[Layout, list[str]]:
        """These parameters as a selection of the group's, and their own names in its order."""
        if names not in self._selections:
            order = sorted(names, key=lambda name: self.layout.in_group[name].offset)
            self._selections[names] = self.group.layout.only(self._translated(names)), order
        return self._selections[names]

    def _translated(self, names: Collection[str]) -> set[str]:
        return {self.layout.in_group[name].name for name in names}

    def as_tensor(self, backend: Any, needed: Collection[str]) -> Any:
        whole = self.group.as_tensor(backend, self._translated(needed))
        return self.layout.own_vector(whole, backend)

    def note_read(self, names: Collection[str]) -> None:
        if under_jit():  # spares translating the names
            self.group.note_read(self._translated(names))

    def variables(self, make: bool = True) -> dict[str, Any]:
        variables = self.group.variables(make)
        return self.layout.picked(variables) if variables else {}


def _end_to_end(arrays: Iterable[Floats]) -> Floats:
    """One vector of them all, which is empty for a model with no parameters."""
    return np.concatenate([np.empty(0, np.float32), *arrays], axis=None)


def whereabouts(storage: Storage | StorageView) -> dict[str, tuple[int, str]]:
    """For each parameter, a key that is equal in all models which share it."""
    if isinstance(storage, StorageView):
        return {name: (id(storage.group), x.name) for name, x in storage.layout.in_group.items()}
    return {name: (id(storage), name) for name in storage.layout.names}


# A member in a pickle. Nobody knows yet whether its group, or another member, will follow it there.
# So it takes the group's layout along, and the first member to arrive makes an empty storage of
# that, in which all later ones take their places.


class Membership(TypedDict):
    """What a pickle holds of a member's values. Each is plain data, and stored once for a group.

    Attributes:
        tag: A list for the group's storage, which all members in the pickle share.
        layout: The group's, as the name, shape and tags of each parameter.
        values: The member's, by the group's names.
    """

    tag: Any
    layout: Any
    prefixes: dict[str, str]
    values: dict[str, Floats]


# The copies that some pickler still holds, by `whereabouts`. It stores the same array only once.
_snapshots = weakref.WeakValueDictionary[tuple[int, str], Floats]()


def membership_of(view: StorageView) -> Membership:
    """The member's place and present values. The caller holds the lock."""
    present = view.layout.views(view.group.read())
    values = {}
    for name, key in whereabouts(view).items():
        snapshot = _snapshots.get(key)
        if snapshot is None or not same_bits(snapshot, present[name]):
            snapshot = _snapshots[key] = present[name].copy()
        values[view.layout.in_group[name].name] = snapshot
    layout = view.group.layout.as_data
    return Membership(tag=tag_of(view.group), layout=layout, prefixes=view.prefixes, values=values)


def stored_vector(membership: Membership, layout: Layout) -> Floats:
    """The member's own vector. It raises unless the stored parameters are those of `layout`."""
    stored = membership["values"]
    wanted = {name_in_group(x.name, membership["prefixes"]): x.shape for x in layout.records}
    if wanted != {name: value.shape for name, value in stored.items()}:
        raise LoadError(
            "the stored member has other parameters than its constructor now makes; "
            "has the class changed?"
        )
    return _end_to_end(stored[name] for name in wanted)


def arrived_group(membership: Membership) -> Storage:
    """The storage of the members that this pickle has brought so far; for the first, a new one."""
    tag = membership["tag"]
    if not tag:
        layout = Layout(
            (name, shape, frozenset(tags)) for name, shape, tags in membership["layout"]
        )
        tag.append(Storage(layout, lambda views: None))
    return tag[0]
