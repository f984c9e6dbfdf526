"""Several models' values together."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError, expected, show
from netspec.core.imports import is_tracing, no_autograph, tf
from netspec.core.kinds import Kind, tuple_of
from netspec.core.layout import Floats, Layout
from netspec.core.parameterized import Parameterized
from netspec.core.plain import build
from netspec.core.registry import register
from netspec.core.serializable import Serializable
from netspec.core.stateful import held, identity


def _to_model(value: Any) -> Parameterized:
    if not isinstance(value, Parameterized | Mapping):
        raise expected("a model or its spec", value)
    return value if isinstance(value, Parameterized) else build(value, Parameterized)


@register
class JointParameterized(Parameterized, Serializable):
    """One vector over several models, in the order given. It holds no values: it reads and writes its members'.

    A parameter is named `<member's index>/<its own name>`.
    """

    def __init__(self, components: Annotated[Sequence[Any], tuple_of(Kind(_to_model, {"type": "object"}), 1)]) -> None:
        Parameterized.__init__(self)
        self.components: tuple[Parameterized, ...] = tuple(components)
        leaves = self._vector_owners()
        if len(set(map(identity, leaves))) < len(leaves):
            raise SpecError("a model is listed twice, so two stretches of the vector would be the same values")
        layouts = [member._param_layout for member in components]
        self._sizes = [layout.size for layout in layouts]
        self._layout = Layout((f"{i}/{r.name}", r.shape, r.tags) for i, x in enumerate(layouts) for r in x.records)

    def _vector_owners(self) -> list[Parameterized]:
        return [leaf for member in self.components for leaf in member._vector_owners()]

    @property
    def recurrent(self) -> bool:
        """Whether any member is."""
        return any(getattr(member, "recurrent", False) for member in self.components)

    @no_autograph
    def split(self, params: Any) -> list[Any]:
        """Each member's whole vector, from the joint one: arrays from an array, tensors from a tensor."""
        if isinstance(params, np.ndarray | list):
            return np.split(self._checked_vector(params, self._layout, "params").copy(), np.cumsum(self._sizes)[:-1])
        if not params.shape.is_compatible_with([self._layout.size]):
            raise self._layout.length_error("params", tuple(params.shape), self._layout.size)
        return tf.split(params, self._sizes)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for member in self.components:
                stack.enter_context(member.frozen())
            yield

    def reseed(self, seed: int | None) -> None:
        super().reseed(seed)
        for member in self.components:
            member.reseed(None if seed is None else int(self._random.generator.integers(2**63)))

    @property
    def _param_layout(self) -> Layout:
        return self._layout

    def _read_params(self) -> Floats:
        return np.concatenate([member._read_params() for member in self.components])

    def _write_params(self, flat: Floats, selection: Layout) -> None:
        with held(self._vector_owners()):
            whole = self._read_params()
            selection.put(whole, flat)
            for member, values in zip(self.components, self.split(whole), strict=True):
                member._write_params(values, member._param_layout)

    def _live_params(self) -> dict[str, Any]:
        return {
            f"{i}/{name}": v for i, member in enumerate(self.components) for name, v in member._live_params().items()
        }


@no_autograph
def soft_update(target: Parameterized, source: Parameterized, tau: Any) -> None:
    """Moves `target`'s trainable values a share `tau` of the way to `source`'s, and copies the rest.

    It serves for target networks and for moving averages of weights. Inside a `tf.function` it works on the live
    variables, and `tau` may be a tensor.
    """
    ours, theirs = target.param_layout(), source.param_layout()
    for a, b in zip(ours, theirs, strict=False):
        if a.shape != b.shape:
            raise NetspecError(
                f"the target's {show(a.name)} has shape {a.shape}, the source's {show(b.name)} {b.shape}"
            )
    if len(ours) != len(theirs):
        raise NetspecError(f"the target has {len(ours)} parameters, the source {len(theirs)}")
    if not (is_tracing() and tf.is_tensor(tau)) and not 0 <= (tau := float(tau)) <= 1:
        raise NetspecError(f"expected tau in [0, 1], found {tau}")

    def mix(old: Any, new: Any) -> Any:
        return (1 - tau) * old + tau * new

    if is_tracing():
        tau = tf.cast(tau, tf.float32)
        for record, old, new in zip(ours, target.get_params(), source.get_params(), strict=True):
            old.assign(mix(old, new) if "trainable" in record.tags else new)
    else:
        whole, trainable = source.get_param_values(), target._param_layout.trainable()
        trainable.put(whole, mix(target.get_param_values(trainable=True), trainable.take(whole)))
        target.set_param_values(whole)
