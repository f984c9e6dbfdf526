"""What all distributions share.

A subclass writes each formula once, with `netspec.ops`, as an underscored method. The public
methods only check and convert their arguments, and then call it: `kl` converts to NumPy, and
`kl_sym` to the framework of its tensors. A model, whose arrays need no check, takes the formulas
themselves through `Formulas`.

The formulas see a sample as a *row*: a flat vector of `dim` numbers, which is one-hot for a choice.
"""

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
from netspec.ops.noise import Source
from netspec.support.arrays import as_floats, framework_of, to_generator

Info = dict[str, Array]
"""A `dist_info`, such as `{"mean": ..., "log_std": ...}`."""

Convert = Callable[[Any], Array]
"""Makes a caller's array or list an array of the framework in which a method computes."""


class Distribution(Value):
    """The base class of distributions, such as `policy.distribution`.

    ```python
    dist_info = policy.dist_info(observations)  # {"mean": ..., "log_std": ...}
    log_probs = policy.distribution.log_likelihood(actions, dist_info)
    ```

    The object holds no parameters. Each method takes them as a `dist_info`: a dict of `[..., dim]`
    arrays with any leading dimensions. Log-likelihoods, entropies and KL divergences are summed
    over the entries of a sample, so `[batch, dim]` parameters give a `[batch]` result.

    Args:
        dim: The length of a sample, or its shape.
    """

    _keys: tuple[str, ...]  # of a `dist_info`
    _to_probabilities: Callable[[Array], Array] | None = None  # from logits, if it has any

    def __init__(self, dim: Annotated[Any, tuple_of(SIZE)]) -> None:
        self._shape: tuple[int, ...] = (dim,) if isinstance(dim, int) else tuple(dim)
        self._is_flat = len(self._shape) == 1
        self.dim = math.prod(self._shape)

    @property
    def dist_info_keys(self) -> list[str]:
        """The keys of a `dist_info`."""
        return list(self._keys)

    @property
    def dist_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        """A `(key, shape)` pair for each entry of a `dist_info`, without the batch dimensions."""
        return [(key, (self.dim,)) for key in self._keys]

    def kl(self, old_dist_info: Info, new_dist_info: Info) -> Array:
        """Returns KL(old ‖ new), with one value for each distribution in the batch."""
        return self._kl(self._read(old_dist_info, _to_numpy), self._read(new_dist_info, _to_numpy))

    def log_likelihood(self, xs: Any, dist_info: Info) -> Array:
        """Returns the log probability, or log density, of each sample in `xs`."""
        return self._checked_log_likelihood(xs, dist_info, _to_numpy)

    def likelihood_ratio(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        """Returns the probability ratio new(x) / old(x) of each sample in `xs`."""
        new = self.log_likelihood(xs, new_dist_info)
        old = self.log_likelihood(xs, old_dist_info)
        return ops.exp(new - old)

    def entropy(self, dist_info: Info) -> Array:
        """Returns the entropy of each distribution in the batch, in nats."""
        return self._entropy(self._read(dist_info, _to_numpy))

    def sample(self, dist_info: Info, rng: np.random.Generator | int | None = None) -> Array:
        """Returns one sample from each distribution in the batch.

        `rng` is a NumPy generator or a seed. Without it, the samples are not reproducible.
        """
        return self._sample(self._read(dist_info, _to_numpy), to_generator(rng))

    @no_autograph
    def kl_sym(self, old_dist_info: Info, new_dist_info: Info) -> Array:
        """`kl` on tensors."""
        convert = framework_of(old_dist_info, new_dist_info).floats
        return self._kl(self._read(old_dist_info, convert), self._read(new_dist_info, convert))

    @no_autograph
    def log_likelihood_sym(self, xs: Any, dist_info: Info) -> Array:
        """`log_likelihood` on tensors."""
        return self._checked_log_likelihood(xs, dist_info, framework_of(xs, dist_info).floats)

    @no_autograph
    def likelihood_ratio_sym(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        """`likelihood_ratio` on tensors."""
        # As a tensor, `xs` keeps both calls in one framework, even if a `dist_info` is NumPy's.
        xs = framework_of(xs, old_dist_info, new_dist_info).floats(xs)
        new = self.log_likelihood_sym(xs, new_dist_info)
        old = self.log_likelihood_sym(xs, old_dist_info)
        return ops.exp(new - old)

    @no_autograph
    def entropy_sym(self, dist_info: Info) -> Array:
        """`entropy` on tensors."""
        return self._entropy(self._read(dist_info, framework_of(dist_info).floats))

    @no_autograph
    def sample_sym(self, dist_info: Info, seed: Source = None) -> Array:
        """`sample` on tensors. A Gaussian's sample is reparameterized, and so differentiable.

        `seed` is an integer or a pair of them, a JAX key, or a `torch.Generator`.
        """
        return self._sample(self._read(dist_info, framework_of(dist_info, seed).floats), seed)

    # Checking and converting a caller's arguments

    def _read(self, dist_info: Info, convert: Convert) -> Info:
        """The entries that the formulas use, checked and converted."""
        return {key: self._entry(dist_info, key, convert) for key in self._keys}

    def _entry(self, dist_info: Info, key: str, convert: Convert) -> Array:
        """`dist_info[key]`, converted. Raises unless it is there, and is `[..., dim]`."""
        is_mapping = isinstance(dist_info, Mapping)
        if not is_mapping or key not in dist_info:
            found = f"the keys {list(dist_info)}" if is_mapping else show(dist_info)
            raise NetspecError(
                f"{type(self).__name__} expected a dist_info with {self.dist_info_keys}, "
                f"found {found}"
            )
        entry = convert(dist_info[key])
        if not _ends_in(entry.shape, self.dim):
            raise NetspecError(
                f"expected {key} of shape [..., {self.dim}], found shape {tuple(entry.shape)}"
            )
        return entry

    def _checked_log_likelihood(self, xs: Any, dist_info: Info, convert: Convert) -> Array:
        """`_log_likelihood`, for samples and a `dist_info` as a caller gives them."""
        info = self._read(dist_info, convert)
        samples = convert(xs)
        any_entry = next(iter(info.values()))
        rows = self._as_rows(samples, len(any_entry.shape))
        if not _ends_in(rows.shape, self.dim):
            raise NetspecError(f"expected samples of {self!r}, found shape {tuple(samples.shape)}")
        return self._log_likelihood(rows, info)

    def _as_rows(self, xs: Array, rank: int) -> Array:
        """Converts samples to rows, `[..., dim]`. Samples that are rows already stay as they are.

        `rank` is the number of axes of the `dist_info`'s arrays. All except their last are batch
        axes, which `xs` starts with too.
        """
        sample_axes = len(xs.shape) - (rank - 1)
        return ops.flatten(xs, sample_axes) if sample_axes == len(self._shape) else xs

    def _shaped(self, rows: Array) -> Array:
        """Reshapes rows, `[..., dim]`, to samples, `[..., *shape]`."""
        return rows if self._is_flat else ops.reshape(rows, ops.shape(rows)[:-1] + self._shape)

    # The formulas. Their arrays are of one framework, and `[..., dim]`.

    def _info(self, *outputs: Array) -> Info:
        """The `dist_info` for a network's outputs."""
        raise NotImplementedError

    def _kl(self, old: Info, new: Info) -> Array:
        raise NotImplementedError

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        raise NotImplementedError

    def _entropy(self, info: Info) -> Array:
        raise NotImplementedError

    def _sample(self, info: Info, source: Source) -> Array:
        """One sample for each row of `info`, in the form that a user gets."""
        raise NotImplementedError

    def _mode(self, info: Info) -> Array:
        """The deterministic action: the likeliest choice, or the sample for a noise of 0."""
        raise NotImplementedError


class Formulas:
    """A distribution's formulas, for a model to call at each step.

    Each takes arrays of one framework as they are, and checks nothing. If a `stretch` is given,
    `info` applies it to the network's first output, such as a mean, to map it to a Box's bounds.
    """

    def __init__(self, distribution: Distribution, stretch: Stretch | None = None) -> None:
        self.info: Callable[..., Info] = distribution._info
        if stretch is not None:
            self.info = functools.partial(_stretched_info, distribution, stretch)
        self.mode = distribution._mode
        self.sample = distribution._sample
        self.as_rows = distribution._as_rows
        self.log_likelihood = distribution._log_likelihood
        self.to_probabilities = distribution._to_probabilities
        self.dim = distribution.dim


def _stretched_info(
    distribution: Distribution, stretch: Stretch, first: Array, *others: Array
) -> Info:
    """The `dist_info` for a network's outputs, of which the first is stretched to a Box."""
    return distribution._info(stretch(first), *others)


def _ends_in(shape: Any, length: int) -> bool:
    """Whether the last axis has this length, or one that a TensorFlow graph does not know."""
    return len(shape) > 0 and shape[-1] in (None, length)


def _to_numpy(x: Any) -> Array:
    """`x` as a float32 NumPy array, except that a float64 array keeps its precision."""
    if isinstance(x, np.ndarray) and x.dtype == np.float64:
        return x
    return as_floats(x, "a distribution's argument")
