"""What all distributions share: each formula serves both the NumPy method and its `_sym` form."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.descriptions import Value
from netspec.core.errors import NetspecError, show
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE, tuple_of
from netspec.distributions.stretch import Stretch
from netspec.ops import Array
from netspec.support.arrays import as_floats, framework_of, to_generator

Info = dict[str, Array]

TINY = 1e-30
"""Stands for a probability of 0 under a logarithm."""

HUGE = 1e30
"""Stands for an infinite logit, so that 0 times it is 0."""


class Distribution(Value):
    """A family of distributions. A member is a `dist_info`: a dict of `[..., dim]` arrays with any leading axes.

    Args:
        dim: The length of a sample, or its shape.
    """

    _keys: tuple[str, ...]
    _link: Any = None  # what turns logits into probabilities

    def __init__(self, dim: Annotated[Any, tuple_of(SIZE)]) -> None:
        self._shape: tuple[int, ...] = (dim,) if isinstance(dim, int) else tuple(dim)
        self.dim, self._is_flat = math.prod(self._shape), len(self._shape) == 1

    @property
    def dist_info_keys(self) -> list[str]:
        """The keys of a `dist_info`."""
        return list(self._keys)

    @property
    def dist_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each key with the shape of one row."""
        return [(key, (self.dim,)) for key in self._keys]

    def kl(self, old_dist_info: Info, new_dist_info: Info) -> Array:
        """KL(old ‖ new), over the leading axes."""
        return self._kl(self._read(old_dist_info, _to_numpy), self._read(new_dist_info, _to_numpy))

    def log_likelihood(self, xs: Any, dist_info: Info) -> Array:
        """The log probability, or log density, of each sample."""
        return self._log_likelihood_of(xs, dist_info, _to_numpy)

    def likelihood_ratio(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        """new(x) / old(x)."""
        return ops.exp(
            self.log_likelihood(xs, new_dist_info) - self.log_likelihood(xs, old_dist_info)
        )

    def entropy(self, dist_info: Info) -> Array:
        """The entropy, in nats."""
        return self._entropy(self._read(dist_info, _to_numpy))

    def sample(self, dist_info: Info, rng: np.random.Generator | int | None = None) -> Array:
        """One sample for each row, from a generator, a seed, or fresh entropy."""
        return self._sample(self._read(dist_info, _to_numpy), to_generator(rng))

    @no_autograph
    def kl_sym(self, old_dist_info: Info, new_dist_info: Info) -> Array:
        """`kl` on tensors."""
        convert = framework_of(old_dist_info, new_dist_info).floats
        return self._kl(self._read(old_dist_info, convert), self._read(new_dist_info, convert))

    @no_autograph
    def log_likelihood_sym(self, xs: Any, dist_info: Info) -> Array:
        """`log_likelihood` on tensors."""
        return self._log_likelihood_of(xs, dist_info, framework_of(xs, dist_info).floats)

    @no_autograph
    def likelihood_ratio_sym(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        """`likelihood_ratio` on tensors."""
        xs = framework_of(xs, old_dist_info, new_dist_info).floats(xs)
        return ops.exp(
            self.log_likelihood_sym(xs, new_dist_info) - self.log_likelihood_sym(xs, old_dist_info)
        )

    @no_autograph
    def entropy_sym(self, dist_info: Info) -> Array:
        """`entropy` on tensors."""
        return self._entropy(self._read(dist_info, framework_of(dist_info).floats))

    @no_autograph
    def sample_sym(self, dist_info: Info, seed: Any = None) -> Array:
        """`sample` on tensors; a Gaussian's is differentiable. `seed` is as for `get_output_sym`."""
        return self._sample(self._read(dist_info, framework_of(dist_info, seed).floats), seed)

    def _read(self, dist_info: Info, convert: Any) -> Info:
        """The entries that the formulas use."""
        return {key: self._entry(dist_info, key, convert) for key in self._keys}

    def _entry(self, dist_info: Info, key: str, convert: Any) -> Array:
        if not isinstance(dist_info, Mapping) or key not in dist_info:
            found = (
                f"the keys {list(dist_info)}" if isinstance(dist_info, Mapping) else show(dist_info)
            )
            raise NetspecError(
                f"{type(self).__name__} expected a dist_info with {self.dist_info_keys}, found {found}"
            )
        entry = convert(dist_info[key])
        if not len(entry.shape) or entry.shape[-1] not in (None, self.dim):
            raise NetspecError(
                f"expected {key} of shape [..., {self.dim}], found shape {tuple(entry.shape)}"
            )
        return entry

    def _log_likelihood_of(self, xs: Any, dist_info: Info, convert: Any) -> Array:
        info = self._read(dist_info, convert)
        rows = self._as_rows(convert(xs), len(next(iter(info.values())).shape))
        if not len(rows.shape) or rows.shape[-1] not in (None, self.dim):
            raise NetspecError(
                f"expected samples of {self!r}, found shape {tuple(convert(xs).shape)}"
            )
        return self._log_likelihood(rows, info)

    def _as_rows(self, xs: Array, rank: int) -> Array:
        """Samples as `[..., dim]`. `rank` is that of the `dist_info`, and tells whether they are so already."""
        return (
            ops.flatten(xs, len(self._shape))
            if len(xs.shape) == rank - 1 + len(self._shape)
            else xs
        )

    def _shaped(self, rows: Array) -> Array:
        return rows if self._is_flat else ops.reshape(rows, ops.shape(rows)[:-1] + self._shape)

    def _info(self, *outputs: Array) -> Info:
        """The `dist_info` for a network's outputs."""
        raise NotImplementedError

    def _kl(self, old: Info, new: Info) -> Array:
        raise NotImplementedError

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        raise NotImplementedError

    def _entropy(self, info: Info) -> Array:
        raise NotImplementedError

    def _sample(self, info: Info, source: Any) -> Array:
        raise NotImplementedError

    def _mode(self, info: Info) -> Array:
        raise NotImplementedError


class Formulas:
    """What a model needs of its distribution. Each takes arrays of one framework as they are, and checks nothing.

    `info` passes the network's first output through `stretch`, if there is one.
    """

    def __init__(self, distribution: Distribution, stretch: Stretch | None = None) -> None:
        self.info: Callable[..., Info] = distribution._info
        if stretch is not None:
            self.info = functools.partial(_stretched_info, distribution, stretch)
        self.mode = distribution._mode
        self.sample = distribution._sample
        self.as_rows = distribution._as_rows
        self.log_likelihood = distribution._log_likelihood
        self.link = distribution._link
        self.dim = distribution.dim


def _stretched_info(
    distribution: Distribution, stretch: Stretch, first: Array, *others: Array
) -> Info:
    return distribution._info(stretch(first), *others)


def _to_numpy(x: Any) -> Array:
    return (
        x
        if isinstance(x, np.ndarray) and x.dtype == np.float64
        else as_floats(x, "a distribution's argument")
    )
