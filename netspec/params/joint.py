"""Several models' values together."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import held, identity
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import Kind, tuple_of
from netspec.core.plain import build
from netspec.core.registry import register
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.summary import Row, summarize
from netspec.params.transfer import Meanings, counterparts, row_orders
from netspec.support.arrays import Floats, backend_named, backend_of
from netspec.support.transformations import under_jit


def _to_model(value: Any) -> Parameterized:
    if not isinstance(value, Parameterized | Mapping):
        raise expected("a model or its spec", value)
    return value if isinstance(value, Parameterized) else build(value, Parameterized)


class _JointStorage:
    """Stands for a `Storage`, and reads and writes those of its members."""

    def __init__(self, members: Sequence[Parameterized]) -> None:
        self._models = members
        self.owners = [owner for member in members for owner in members_of(member)]
        self.sizes = [member.layout.size for member in self._members]
        records = (
            (i, record)
            for i, member in enumerate(self._members)
            for record in member.layout.records
        )
        self.layout = Layout(
            (f"{i}/{record.name}", record.shape, record.tags) for i, record in records
        )

    @property
    def _members(self) -> list[Any]:
        return [storage_of(model) for model in self._models]

    @property
    def lock(self) -> Any:
        return held(self.owners)

    def read(self) -> Floats:
        return np.concatenate([member.read() for member in self._members])

    def write(self, flat: Floats, selection: Layout) -> None:
        with self.lock:
            selection.put(whole := self.read(), flat)
            for member, values in zip(
                self._members, np.split(whole, np.cumsum(self.sizes)[:-1]), strict=True
            ):
                member.write(values, member.layout)

    def as_tensor(self, backend: Any, needed: Collection[str]) -> Any:
        pieces = [member.as_tensor(backend, own) for member, own in self._by_member(needed)]
        return backend.concat(pieces, 0)

    def note_read(self, names: Collection[str]) -> None:
        if not under_jit():  # spares sorting the names
            return
        for member, own in self._by_member(names):
            member.note_read(own)

    def _by_member(self, names: Collection[str]) -> Iterator[tuple[Any, list[str]]]:
        """Each member, with its own names for those of these parameters that it holds."""
        for i, member in enumerate(self._members):
            prefix = f"{i}/"
            yield member, [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

    def variables(self) -> dict[str, Any]:
        return {
            f"{i}/{name}": v
            for i, member in enumerate(self._members)
            for name, v in member.variables().items()
        }

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for member in self._members:
                stack.enter_context(member.frozen())
            yield


@register
class JointParameterized(Parameterized, Serializable):
    """One vector over several models, in the order given. It holds no values: it reads and writes its members'.

    A parameter is named `<member's index>/<its own name>`.
    """

    def __init__(
        self, components: Annotated[Sequence[Any], tuple_of(Kind(_to_model, {"type": "object"}), 1)]
    ) -> None:
        Parameterized.__init__(self)
        self.components: tuple[Parameterized, ...] = tuple(components)
        self._storage = _JointStorage(components)
        if len(set(map(identity, self._storage.owners))) < len(self._storage.owners):
            raise SpecError(
                "a model is listed twice, so two stretches of the vector would be the same values"
            )

    def _vector_length(self) -> int:
        return 0

    @functools.cached_property
    def _meanings(self) -> Meanings:
        meanings = {}
        for i, member in enumerate(self.components):
            for name, meaning in member._meanings.items():
                meanings[f"{i}/{name}"] = meaning.under(f"{i}/")
        return meanings

    @property
    def recurrent(self) -> bool:
        """Whether any member is."""
        return any(getattr(member, "recurrent", False) for member in self.components)

    @no_autograph
    def split(self, params: Any) -> list[Any]:
        """Each member's whole vector, from the joint one, in its framework."""
        layout, backend = self._param_layout, backend_of(params).beside([params])
        whole = backend.owned(layout.checked(params, layout, "params", backend.floats))
        return backend.split(whole, self._storage.sizes)

    def summary(self) -> str:
        """A table of the members' layers, each under its member's index, as text."""
        return summarize(self, self._summary_rows())

    def _summary_rows(self) -> list[Row]:
        return [
            row._replace(name=f"{i}/{row.name}", incoming=[f"{i}/{name}" for name in row.incoming])
            for i, member in enumerate(self.components)
            for row in member._summary_rows()
        ]

    def reseed(self, seed: int | None) -> None:
        super().reseed(seed)
        for member in self.components:
            member.reseed(None if seed is None else int(self._random.generator.integers(2**63)))


def members_of(model: Parameterized) -> list[Parameterized]:
    """The models that hold its values: those in a joint one, or else itself."""
    return model._storage.owners if isinstance(model, JointParameterized) else [model]


@no_autograph
def soft_update(target: Parameterized, source: Parameterized, tau: Any) -> None:
    """Moves `target`'s trainable values a share `tau` of the way to `source`'s, and copies the rest.

    It serves for target networks and for moving averages of weights. Inside a `tf.function` it works on the live
    variables, and `tau` may be a tensor. Parameters are paired by name, or by place if the names differ.
    """
    if not (isinstance(target, Parameterized) and isinstance(source, Parameterized)):
        raise expected("two models", [type(target), type(source)])
    ours = target._param_layout
    pairs = _all_pairs(ours, source._param_layout)
    orders = row_orders(pairs, target._meanings, source._meanings)
    if under_jit():  # before `tau` is read, which may be traced too
        for member in members_of(target):
            storage_of(member).require_no_trace()
    if not (is_tracing() and backend_of(tau).differentiates) and not 0 <= (tau := float(tau)) <= 1:
        raise NetspecError(f"expected tau in [0, 1], found {tau}")

    def mix(old: Any, new: Any) -> Any:
        return (1 - tau) * old + tau * new

    if is_tracing():
        backend = backend_named("tensorflow")
        tau = backend.floats(tau)
        variables = storage_of(source).variables()
        for record, old in zip(ours.records, target.get_params(), strict=True):
            new = variables[pairs[record.name]]
            if record.name in orders:
                new = backend.gather(new, orders[record.name])
            old.assign(mix(old, new) if "trainable" in record.tags else new)
        return

    whole = source.get_param_values()
    if orders or list(pairs.values()) != source._param_layout.names:
        values = source._param_layout.views(whole)
        pieces = [values[other][orders.get(name, ...)].ravel() for name, other in pairs.items()]
        whole = np.concatenate(pieces)
    trainable = ours.trainable()
    trainable.put(whole, mix(target.get_param_values(trainable=True), trainable.take(whole)))
    target.set_param_values(whole)


def _all_pairs(target: Layout, source: Layout) -> dict[str, str]:
    """The source's parameter for each of the target's. It raises unless all fit."""
    pairs = counterparts(target, source)
    shapes = {record.name: record.shape for record in source.records}
    for record, other in zip(target.records, pairs.values(), strict=False):
        if record.shape != shapes[other]:
            raise NetspecError(
                f"the target's {show(record.name)} has shape {record.shape}, the source's {show(other)} {shapes[other]}"
            )
    if len(target.names) != len(source.names):
        raise NetspecError(
            f"the target has {len(target.names)} parameters, the source {len(source.names)}"
        )
    return pairs
