"""Several models' values together: one vector over them all, and `soft_update` between two."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import held, identity
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import Kind, tuple_of
from netspec.core.plain import build
from netspec.core.registry import register
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.storage import Storage
from netspec.params.summary import Row, summarize
from netspec.params.transfer import Meanings, Pairs, Rename, counterparts, row_orders
from netspec.params.views import (
    AVERAGED,
    MemberLayout,
    Prefixes,
    is_target,
    name_in_group,
    whereabouts,
)
from netspec.support.arrays import Floats, backend_named, backend_of
from netspec.support.transformations import under_jit


def _to_model(value: Any) -> Parameterized:
    if not isinstance(value, Parameterized | Mapping):
        raise expected("a model or its spec", value)
    return value if isinstance(value, Parameterized) else build(value, Parameterized)


class _JointStorage:
    """Stands for a `Storage`, and reads and writes those of its members.

    Attributes:
        owners: The models that hold the values, with joint members replaced by their own.
        sizes: The length of each member's vector.
    """

    def __init__(self, members: Sequence[Parameterized]) -> None:
        self._members = members
        self.owners: list[Parameterized] = []
        self.sizes: list[int] = []
        params = []
        for index, member in enumerate(members):
            layout = storage_of(member).layout
            self.owners += members_of(member)
            self.sizes.append(layout.size)
            for record in layout.records:
                params.append((f"{index}/{record.name}", record.shape, record.tags))
        self.layout = Layout(params)

    @property
    def _storages(self) -> list[Storage]:
        """Looked up each time, since a member gets a new storage if its constructor runs again."""
        return [storage_of(member) for member in self._members]

    @property
    def lock(self) -> contextlib.AbstractContextManager[None]:
        return held(self.owners)

    def read(self) -> Floats:
        return np.concatenate([storage.read() for storage in self._storages])

    def write(self, flat: Floats, selection: Layout) -> None:
        with self.lock:
            whole = self.read()
            selection.put(whole, flat)
            pieces = np.split(whole, np.cumsum(self.sizes)[:-1])
            for storage, piece in zip(self._storages, pieces, strict=True):
                storage.write(piece, storage.layout)

    def as_tensor(self, backend: Any, needed: Collection[str]) -> Any:
        pieces = [storage.as_tensor(backend, names) for storage, names in self._by_member(needed)]
        return backend.concat(pieces, 0)

    def note_read(self, names: Collection[str]) -> None:
        if not under_jit():  # spares sorting the names
            return
        for storage, member_names in self._by_member(names):
            storage.note_read(member_names)

    def _by_member(self, names: Collection[str]) -> Iterator[tuple[Storage, list[str]]]:
        """Each member's storage, with its own names for those of these parameters that it holds."""
        for index, storage in enumerate(self._storages):
            prefix = f"{index}/"
            yield storage, [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def variables(self) -> dict[str, Any]:
        variables = {}
        for index, storage in enumerate(self._storages):
            for name, variable in storage.variables().items():
                variables[f"{index}/{name}"] = variable
        return variables

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for storage in self._storages:
                stack.enter_context(storage.frozen())
            yield


_Components = Annotated[Sequence[Any], tuple_of(Kind(_to_model, {"type": "object"}), 1)]


@register
class JointParameterized(Parameterized, Serializable):
    """Joins the parameters of several models into one flat vector, in the order given.

    Use it to optimize several models together. It stores no weights itself, but reads and writes
    those of its members. A parameter is named `<member's index>/<name in the member>`.

    Args:
        components: A list of models.
    """

    def __init__(self, components: _Components) -> None:
        Parameterized.__init__(self)
        self.components: tuple[Parameterized, ...] = tuple(components)
        self._storage = _JointStorage(components)
        owners = self._storage.owners
        if len({identity(owner) for owner in owners}) < len(owners):
            raise SpecError(
                "a model is listed twice, so two stretches of the vector would be the same values"
            )
        places = [place for member in components for place in _places_of(member)]
        if len(set(places)) < len(places):
            raise SpecError(
                "two of these models share a network, so two stretches of the vector would be the "
                "same values; use their group, and narrow it by tags"
            )

    def _members_with_prefixes(self) -> list[tuple[Parameterized, Prefixes]]:
        """Each member, and how its names become this model's."""
        return [(member, {"": f"{i}/"}) for i, member in enumerate(self.components)]

    def _vector_length(self) -> int:
        return 0  # its members store their own values

    @functools.cached_property
    def _param_meanings(self) -> Meanings:
        meanings = {}
        for member, prefixes in self._members_with_prefixes():
            rename = functools.partial(name_in_group, prefixes=prefixes)
            for name, meaning in member._param_meanings.items():
                meanings[rename(name)] = meaning.renamed(rename)
        return meanings

    def _require_units_if_whole(self, source: Parameterized) -> None:
        if not isinstance(source, JointParameterized):
            return
        theirs = {prefixes[""]: member for member, prefixes in source._members_with_prefixes()}
        for member, prefixes in self._members_with_prefixes():
            if prefixes[""] in theirs:
                member._require_units_if_whole(theirs[prefixes[""]])

    @property
    def recurrent(self) -> bool:
        """Whether any member is recurrent."""
        return any(getattr(member, "recurrent", False) for member in self.components)

    @no_autograph
    def split(self, params: Any) -> list[Any]:
        """Splits the joint vector `params` into each member's full vector, in its framework."""
        layout = self._param_layout
        backend = backend_of(params).on_device_of([params])
        whole = backend.owned(layout.checked(params, layout, "params", backend.floats))
        return backend.split(whole, self._storage.sizes)

    def summary(self) -> str:
        """A table of the members' layers, each under its member's prefix, as text."""
        return summarize(self, self._summary_rows())

    def _summary_rows(self) -> list[Row]:
        """A shared layer has one row, with what each of its users feeds it."""
        rows: dict[str, Row] = {}
        for member, prefixes in self._members_with_prefixes():
            for row in member._summary_rows():
                name = name_in_group(row.name, prefixes)
                incoming = [name_in_group(source, prefixes) for source in row.incoming]
                if name in rows:
                    known = rows[name].incoming
                    incoming = known + [source for source in incoming if source not in known]
                rows[name] = row._replace(name=name, incoming=incoming)
        return list(rows.values())

    def reseed(self, seed: int | None) -> None:
        super().reseed(seed)
        for member in self.components:
            member_seed = None if seed is None else int(self._random.generator.integers(2**63))
            member.reseed(member_seed)


def members_of(model: Parameterized) -> list[Parameterized]:
    """The models that hold its values: those in a joint one, or else itself."""
    return [member for member, _ in renamers_of(model)]


def renamers_of(model: Parameterized) -> list[tuple[Parameterized, Rename]]:
    """Each of `members_of(model)`, with the function from its names to those in `model`."""
    if not isinstance(model, JointParameterized):
        return [(model, str)]
    return [
        (inner, functools.partial(_renamed_twice, rename, prefixes))
        for member, prefixes in model._members_with_prefixes()
        for inner, rename in renamers_of(member)
    ]


def _renamed_twice(first: Rename, prefixes: Prefixes, name: str) -> str:
    return name_in_group(first(name), prefixes)


def _places_of(model: Parameterized) -> set[tuple[int, str]]:
    return {x for member in members_of(model) for x in whereabouts(storage_of(member)).values()}


@no_autograph
def soft_update(target: Parameterized, source: Parameterized, tau: Any) -> None:
    """Updates a target network in place: target = (1 - tau) · target + tau · source.

    This is Polyak averaging, and also serves for a moving average of weights. It applies to the
    trainable parameters, and to the weights of a `copy_of` member of a group. The other parameters,
    such as normalization statistics, are copied.

    Parameters are paired by name, or by position if the names differ. Inside a `tf.function`, it
    updates the `tf.Variable`s, and `tau` may be a tensor.
    """
    if not (isinstance(target, Parameterized) and isinstance(source, Parameterized)):
        hint = "for a module from to_torch, pass its `.model`, which has the same values"
        raise expected("two models", [type(target), type(source)], hint)
    pairs = _all_pairs(target._param_layout, source._param_layout)
    orders = row_orders(pairs, target._param_meanings, source._param_meanings)
    if under_jit():  # before `tau` is read, which may be traced too
        for member in members_of(target):
            storage_of(member).require_no_trace()
    in_tf_function = is_tracing()
    if not (in_tf_function and backend_of(tau).differentiates):
        tau = float(tau)
        if not 0 <= tau <= 1:
            raise NetspecError(f"expected tau in [0, 1], found {tau}")
    if not (isinstance(tau, float) and tau == 1):  # a model may well take its average's values
        _require_not_swapped(target._param_layout, source._param_layout)
    if in_tf_function:
        _soft_update_variables(target, source, tau, pairs, orders)
    else:
        _soft_update_vector(target, source, tau, pairs, orders)


def _require_not_swapped(target: Layout, source: Layout) -> None:
    if not (isinstance(target, MemberLayout) and target.is_beside(source)):
        return
    if is_target(source) and not is_target(target):
        raise NetspecError(
            f"this would pull {show(target.name)} towards the copy {show(source.name)}; "
            "the copy comes first, as in soft_update(target, source, tau)"
        )


_MIXED = frozenset({"trainable", AVERAGED})  # a parameter with either tag
_RowOrders = Mapping[str, NDArray[np.intp]]


def _mix(old: Any, new: Any, tau: Any) -> Any:
    return (1 - tau) * old + tau * new


def _soft_update_variables(
    target: Parameterized, source: Parameterized, tau: Any, pairs: Pairs, orders: _RowOrders
) -> None:
    backend = backend_named("tensorflow")
    tau = backend.floats(tau)
    source_variables = storage_of(source).variables()
    for record, variable in zip(target._param_layout.records, target.get_params(), strict=True):
        new = source_variables[pairs[record.name]]
        if record.name in orders:
            new = backend.gather(new, orders[record.name])
        variable.assign(_mix(variable, new, tau) if record.tags & _MIXED else new)


def _soft_update_vector(
    target: Parameterized, source: Parameterized, tau: float, pairs: Pairs, orders: _RowOrders
) -> None:
    whole = source.get_param_values()
    source_layout = source._param_layout
    if orders or list(pairs.values()) != source_layout.names:  # bring it into the target's order
        views = source_layout.views(whole)
        pieces = []
        for name, source_name in pairs.items():
            value = views[source_name]
            pieces.append(value[orders[name]] if name in orders else value)
        whole = np.concatenate(pieces, axis=None)
    old = target.get_param_values()
    for run in target._param_layout.with_any(_MIXED).runs:
        whole[run] = _mix(old[run], whole[run], tau)
    target.set_param_values(whole)


def _all_pairs(target: Layout, source: Layout) -> dict[str, str]:
    """The source's parameter for each of the target's. It raises unless all fit."""
    pairs = counterparts(target, source)
    shapes = {record.name: record.shape for record in source.records}
    for record, source_name in zip(target.records, pairs.values(), strict=False):
        if record.shape != shapes[source_name]:
            raise NetspecError(
                f"the target's {show(record.name)} has shape {record.shape}, "
                f"the source's {show(source_name)} {shapes[source_name]}"
            )
    if len(target.names) != len(source.names):
        raise NetspecError(
            f"the target has {len(target.names)} parameters, the source {len(source.names)}"
        )
    return pairs
