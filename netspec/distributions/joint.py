"""The distribution that suits each action space, and that of independent parts for a Tuple or a Dict."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag
from netspec.distributions.base import Distribution, Info
from netspec.distributions.discrete import Bernoulli, Categorical, MultiCategorical
from netspec.distributions.gaussian import NO_BOUND, DiagonalGaussian, SquashedGaussian
from netspec.distributions.stretch import is_unit
from netspec.ops import Array
from netspec.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from netspec.spaces.base import SpaceLike
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts, leaves_of, nested, slices_of
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import backend_of, framework_of


def family_for(space: Space, squash: bool = False) -> Distribution:
    if isinstance(space, Box):
        return (SquashedGaussian if squash else DiagonalGaussian)(space.shape)
    if isinstance(space, Discrete):
        return Categorical(space.n, space.start)
    if isinstance(space, MultiDiscrete):
        return MultiCategorical(space.nvec, space.start)
    if isinstance(space, MultiBinary):
        return Bernoulli(space.shape)
    if not slices_of(space):
        raise SpecError(f"no distribution suits {space!r}", ("env_spec", "action_space"))
    return Joint(space, squash)


def is_bounded(box: Box) -> Any:
    """Which entries have two finite bounds."""
    return (box.low.astype(float) > -NO_BOUND) & (box.high.astype(float) < NO_BOUND)


def spanning(family: Distribution, space: Space) -> Distribution:
    """`family` with its squashed entries spanning those of `space`; or itself, if that changes nothing.

    One that was given bounds of its own keeps them.
    """
    if isinstance(family, Joint):
        spanned = Joint(space, family._squash, span=True)
        return family if spanned.parts() == family.parts() else spanned
    if (
        not isinstance(family, SquashedGaussian)
        or not isinstance(space, Box)
        or family.dim != space.flat_dim
    ):
        return family
    if is_unit(*compact_bounds(space)) or not is_unit(family.low, family.high):
        return family
    low = np.where(is_bounded(space), space.low, -1.0).ravel()
    high = np.where(is_bounded(space), space.high, 1.0).ravel()
    return family if is_unit(low, high) else family._between(low, high)


class Joint(Distribution):
    """Independent parts, with the keys `<part>/mean` and so on. The network gives all their values in one array.

    A sample has the form of the space, with leading axes on each part. The methods also take it flattened.

    Args:
        squash: Whether each Box part is a `SquashedGaussian`.
        span: Whether those span their Boxes.
    """

    def __init__(self, space: SpaceLike, squash: Flag = False, span: Flag = False) -> None:
        super().__init__(space.flat_dim)
        self._space = space
        self._squash = squash
        self._parts: dict[str, Distribution] = {}
        for path, part in array_parts(space).items():
            family = family_for(part, squash)
            self._parts["/".join(map(str, path))] = spanning(family, part) if span else family
        self._keys = tuple(key for key, _ in self.dist_info_specs)

    def parts(self) -> list[Distribution]:
        """The family of each part that has no parts itself, in order."""
        return list(self._parts.values())

    @property
    def dist_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        return [
            (f"{name}/{key}", shape)
            for name, x in self._parts.items()
            for key, shape in x.dist_info_specs
        ]

    @no_autograph
    def likelihood_ratio_sym(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        convert = framework_of(xs, old_dist_info, new_dist_info).floats
        new, old = (
            self._log_likelihood_of(xs, info, convert) for info in (new_dist_info, old_dist_info)
        )
        return ops.exp(new - old)

    def _each(self, *infos: Info) -> Iterator[tuple[Any, ...]]:
        """Each part's family, with its own entries of each of `infos`."""
        for name, x in self._parts.items():
            yield (
                x,
                *(
                    {key: info[f"{name}/{key}"] for key in x._keys if f"{name}/{key}" in info}
                    for info in infos
                ),
            )

    def _joined(self, infos: Any) -> Info:
        return {
            f"{name}/{key}": x
            for name, info in zip(self._parts, infos, strict=True)
            for key, x in info.items()
        }

    def _read(self, dist_info: Info, convert: Any) -> Info:
        if not isinstance(dist_info, Mapping) or not all(info for _, info in self._each(dist_info)):
            found = list(dist_info) if isinstance(dist_info, Mapping) else dist_info
            raise NetspecError(
                f"expected a dist_info with {self.dist_info_keys}, found {show(found)}"
            )
        return self._joined(x._read(info, convert) for x, info in self._each(dist_info))

    def _log_likelihood_of(self, xs: Any, dist_info: Info, convert: Any) -> Array:
        if isinstance(xs, list) and xs and isinstance(xs[0], Mapping | tuple):
            xs = self._space.flatten_n(xs)
        if (
            isinstance(xs, list)
            and isinstance(self._space, Tuple)
            and len(xs) == len(self._space.spaces)
        ):
            raise NetspecError(
                "this list could be parts or rows; give the parts as a tuple, or the rows as one array"
            )
        if not isinstance(xs, Mapping | tuple):
            xs = as_flattened_by(self._space, xs)
            return super()._log_likelihood_of(xs, dist_info, convert)
        pairs = zip(
            leaves_of(self._space, xs, flat=False),
            self._each(self._read(dist_info, convert)),
            strict=True,
        )
        return sum(x._log_likelihood_of(part, info, convert) for (_, part), (x, info) in pairs)

    def _info(self, *outputs: Array) -> Info:
        counts = {x: 2 if isinstance(x, DiagonalGaussian) else 1 for x in self._parts.values()}
        pieces = iter(
            ops.split(outputs[0], [x.dim for x in self._parts.values() for _ in range(counts[x])])
        )
        return self._joined(
            [x._info(*(next(pieces) for _ in range(counts[x]))) for x in self._parts.values()]
        )

    def _kl(self, old: Info, new: Info) -> Array:
        return sum(x._kl(a, b) for x, a, b in self._each(old, new))

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        pieces = ops.split(rows, [x.dim for x in self._parts.values()])
        return sum(
            x._log_likelihood(piece, own)
            for piece, (x, own) in zip(pieces, self._each(info), strict=True)
        )

    def _entropy(self, info: Info) -> Array:
        return sum(x._entropy(own) for x, own in self._each(info))

    def _sample(self, info: Info, source: Any) -> Any:
        backend, is_seed = (
            backend_of(*info.values()),
            source is not None and type(source) is not np.random.Generator,
        )
        draws = (
            x._sample(own, backend.fold_in(source, i) if is_seed else source)
            for i, (x, own) in enumerate(self._each(info))
        )
        return nested(self._space, draws)

    def _mode(self, info: Info) -> Any:
        return nested(self._space, (x._mode(own) for x, own in self._each(info)))
