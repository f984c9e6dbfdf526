"""Several models' values together."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from netspec.core.arrays import Floats, backend_named, backend_of
from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.imports import is_tracing, no_autograph
from netspec.core.kinds import Kind, tuple_of
from netspec.core.plain import build
from netspec.core.registry import register
from netspec.core.serializable import Serializable
from netspec.core.stateful import held, identity
from netspec.params.layout import Layout
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.summary import Row, summarize


def _to_model(value: Any) -> Parameterized:
    if not isinstance(value, Parameterized | Mapping):
        raise expected("a model or its spec", value)
    return value if isinstance(value, Parameterized) else build(value, Parameterized)


class _JointStorage:
    """Stands for a `Storage`, and reads and writes those of its members."""

    def __init__(self, members: Sequence[Parameterized]) -> None:
        self._models = members
        self.owners = [x for m in members for x in (m._storage.owners if isinstance(m, JointParameterized) else [m])]
        self.sizes = [member.layout.size for member in self._members]
        records = ((i, record) for i, member in enumerate(self._members) for record in member.layout.records)
        self.layout = Layout((f"{i}/{record.name}", record.shape, record.tags) for i, record in records)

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
            for member, values in zip(self._members, np.split(whole, np.cumsum(self.sizes)[:-1]), strict=True):
                member.write(values, member.layout)

    def variables(self, make: bool = True) -> dict[str, Any]:
        # If one member has variables, only those of all give its present values in a graph.
        if not make and not any(member.variables(make=False) for member in self._members):
            return {}
        return {f"{i}/{name}": v for i, member in enumerate(self._members) for name, v in member.variables().items()}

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

    def __init__(self, components: Annotated[Sequence[Any], tuple_of(Kind(_to_model, {"type": "object"}), 1)]) -> None:
        Parameterized.__init__(self)
        self.components: tuple[Parameterized, ...] = tuple(components)
        self._storage = _JointStorage(components)
        if len(set(map(identity, self._storage.owners))) < len(self._storage.owners):
            raise SpecError("a model is listed twice, so two stretches of the vector would be the same values")

    def _vector_length(self) -> int:
        return 0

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


@no_autograph
def soft_update(target: Parameterized, source: Parameterized, tau: Any) -> None:
    """Moves `target`'s trainable values a share `tau` of the way to `source`'s, and copies the rest.

    It serves for target networks and for moving averages of weights. Inside a `tf.function` it works on the live
    variables, and `tau` may be a tensor.
    """
    if not (isinstance(target, Parameterized) and isinstance(source, Parameterized)):
        raise expected("two models", [type(target), type(source)])
    ours, theirs = target.param_layout(), source.param_layout()
    for a, b in zip(ours, theirs, strict=False):
        if a.shape != b.shape:
            raise NetspecError(
                f"the target's {show(a.name)} has shape {a.shape}, the source's {show(b.name)} {b.shape}"
            )
    if len(ours) != len(theirs):
        raise NetspecError(f"the target has {len(ours)} parameters, the source {len(theirs)}")
    if not (is_tracing() and backend_of(tau).differentiates) and not 0 <= (tau := float(tau)) <= 1:
        raise NetspecError(f"expected tau in [0, 1], found {tau}")

    def mix(old: Any, new: Any) -> Any:
        return (1 - tau) * old + tau * new

    if is_tracing():
        tau = backend_named("tensorflow").floats(tau)
        for record, old, new in zip(ours, target.get_params(), source.get_params(), strict=True):
            old.assign(mix(old, new) if "trainable" in record.tags else new)
    else:
        whole, trainable = source.get_param_values(), target._param_layout.trainable()
        trainable.put(whole, mix(target.get_param_values(trainable=True), trainable.take(whole)))
        target.set_param_values(whole)
