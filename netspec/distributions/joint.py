"""Chooses the distribution for an action space, and defines `Joint`, for a Tuple or Dict space.

A *family* is a `Distribution` object, such as `Categorical(3)`. A `dist_info` picks one member.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, show
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag
from netspec.distributions.base import Convert, Distribution, Info
from netspec.distributions.discrete import Bernoulli, Categorical, MultiCategorical
from netspec.distributions.gaussian import NO_BOUND, DiagonalGaussian, SquashedGaussian
from netspec.distributions.stretch import is_unit
from netspec.ops import Array
from netspec.ops.noise import Source
from netspec.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from netspec.spaces.base import SpaceLike
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts, leaves_of, nested, slices_of
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import backend_of, framework_of


def family_for(space: Space, squash: bool = False) -> Distribution:
    """The distribution whose samples lie in `space`. With `squash`, Gaussians are squashed."""
    if isinstance(space, Box):
        return SquashedGaussian(space.shape) if squash else DiagonalGaussian(space.shape)
    if isinstance(space, Discrete):
        return Categorical(space.n, space.start)
    if isinstance(space, MultiDiscrete):
        return MultiCategorical(space.nvec, space.start)
    if isinstance(space, MultiBinary):
        return Bernoulli(space.shape)
    if not slices_of(space):  # it has no parts either
        raise SpecError(f"no distribution suits {space!r}", ("env_spec", "action_space"))
    return Joint(space, squash)


def is_bounded(box: Box) -> NDArray[np.bool_]:
    """Which entries have two finite bounds."""
    return (box.low.astype(float) > -NO_BOUND) & (box.high.astype(float) < NO_BOUND)


def spanning(family: Distribution, space: Space) -> Distribution:
    """`family`, with each squashed Gaussian stretched from [-1, 1] to the bounds of its Box.

    It is `family` itself if that changes nothing. A Gaussian that was given bounds of its own keeps
    them, and an entry that the Box leaves unbounded keeps [-1, 1].
    """
    if isinstance(family, Joint):
        spanned = Joint(space, family._squash, span=True)
        return family if spanned.parts() == family.parts() else spanned
    if not isinstance(family, SquashedGaussian) or not isinstance(space, Box):
        return family
    if family.dim != space.flat_dim:  # the Box's bounds would not fit it
        return family
    has_own_bounds = not is_unit(family.low, family.high)
    if has_own_bounds or is_unit(*compact_bounds(space)):
        return family
    low = np.where(is_bounded(space), space.low, -1.0).ravel()
    high = np.where(is_bounded(space), space.high, 1.0).ravel()
    return family if is_unit(low, high) else family._with_bounds(low, high)


class _Part:
    """One independent part of a `Joint`.

    Attributes:
        joint_keys: For each key of the part's own `dist_info`, such as `mean`, the key that the
            joint's has, such as `move/mean`.
        network_outputs: How many vectors of `family.dim` the network gives for it.
    """

    def __init__(self, name: str, family: Distribution) -> None:
        self.family = family
        self.joint_keys = {key: f"{name}/{key}" for key in family._keys}
        self.network_outputs = 2 if isinstance(family, DiagonalGaussian) else 1

    def own(self, joint_info: Info) -> Info:
        """Takes this part's entries from the joint `dist_info`: `move/mean` becomes `mean`."""
        keys = self.joint_keys
        return {key: joint_info[keys[key]] for key in keys if keys[key] in joint_info}

    def in_joint(self, info: Info) -> Info:
        """Renames this part's `dist_info` for the joint one: `mean` becomes `move/mean`."""
        return {self.joint_keys[key]: array for key, array in info.items()}


class Joint(Distribution):
    """Independent parts, with the keys `<part>/mean` and so on.

    The network gives the values of all parts in one array. A sample has the form of the space, with
    leading axes on each part. The methods also take it flattened.

    Args:
        squash: Whether each Box part is a `SquashedGaussian`.
        span: Whether those span their Boxes.
    """

    def __init__(self, space: SpaceLike, squash: Flag = False, span: Flag = False) -> None:
        super().__init__(space.flat_dim)
        self._space = space
        self._squash = squash
        families: dict[str, Distribution] = {}
        for path, part_space in array_parts(space).items():
            family = family_for(part_space, squash)
            families["/".join(map(str, path))] = spanning(family, part_space) if span else family
        self._parts = [_Part(name, family) for name, family in families.items()]
        self._keys = tuple(key for key, _ in self.dist_info_specs)
        self._output_sizes: list[int] = []  # of the pieces of the network's output
        for part in self._parts:
            self._output_sizes += [part.family.dim] * part.network_outputs

    def parts(self) -> list[Distribution]:
        """The family of each part that has no parts itself, in order."""
        return [part.family for part in self._parts]

    @property
    def dist_info_specs(self) -> list[tuple[str, tuple[int, ...]]]:
        specs = []
        for part in self._parts:
            specs += [(part.joint_keys[key], shape) for key, shape in part.family.dist_info_specs]
        return specs

    @no_autograph
    def likelihood_ratio_sym(self, xs: Any, old_dist_info: Info, new_dist_info: Info) -> Array:
        # The base class's method would make one tensor of `xs`, which may be a dict or a tuple.
        convert = framework_of(xs, old_dist_info, new_dist_info).floats
        new = self._checked_log_likelihood(xs, new_dist_info, convert)
        old = self._checked_log_likelihood(xs, old_dist_info, convert)
        return ops.exp(new - old)

    def _read(self, dist_info: Info, convert: Convert) -> Info:
        is_mapping = isinstance(dist_info, Mapping)
        if not is_mapping or not all(part.own(dist_info) for part in self._parts):
            found = show(list(dist_info) if is_mapping else dist_info)
            raise NetspecError(f"expected a dist_info with {self.dist_info_keys}, found {found}")
        info: Info = {}
        for part in self._parts:
            info |= part.in_joint(part.family._read(part.own(dist_info), convert))
        return info

    def _checked_log_likelihood(self, xs: Any, dist_info: Info, convert: Convert) -> Array:
        """`xs` is a dict or tuple of batches, a list of samples, or an array of flat rows."""
        if isinstance(xs, Mapping | tuple):
            return self._log_likelihood_by_part(xs, dist_info, convert)
        if isinstance(xs, list):
            if xs and isinstance(xs[0], Mapping | tuple):
                xs = self._space.flatten_n(xs)
            elif isinstance(self._space, Tuple) and len(xs) == len(self._space.spaces):
                raise NetspecError(
                    "this list could be parts or rows; "
                    "give the parts as a tuple, or the rows as one array"
                )
        rows = as_flattened_by(self._space, xs)
        return super()._checked_log_likelihood(rows, dist_info, convert)

    def _log_likelihood_by_part(self, xs: Any, dist_info: Info, convert: Convert) -> Array:
        """The log-likelihood of a dict or tuple like the space, with a batch for each part."""
        samples_of_parts = leaves_of(self._space, xs, flat=False)
        info = self._read(dist_info, convert)
        return sum(
            part.family._checked_log_likelihood(samples, part.own(info), convert)
            for (_, samples), part in zip(samples_of_parts, self._parts, strict=True)
        )

    def _info(self, *outputs: Array) -> Info:
        """Cuts the network's one output into each part's: a mean and a log_std, or logits."""
        pieces = ops.split(outputs[0], self._output_sizes)
        info: Info = {}
        start = 0
        for part in self._parts:
            stop = start + part.network_outputs
            info |= part.in_joint(part.family._info(*pieces[start:stop]))
            start = stop
        return info

    def _kl(self, old: Info, new: Info) -> Array:
        return sum(part.family._kl(part.own(old), part.own(new)) for part in self._parts)

    def _log_likelihood(self, rows: Array, info: Info) -> Array:
        pieces = ops.split(rows, [part.family.dim for part in self._parts])
        return sum(
            part.family._log_likelihood(piece, part.own(info))
            for piece, part in zip(pieces, self._parts, strict=True)
        )

    def _entropy(self, info: Info) -> Array:
        return sum(part.family._entropy(part.own(info)) for part in self._parts)

    def _sample(self, info: Info, source: Source) -> Any:
        backend = backend_of(*info.values())
        # One seed would give parts of equal shape the same noise, so each gets a seed derived from
        # it. A generator needs no such care, since each draw advances it.
        is_seed = source is not None and type(source) is not np.random.Generator
        samples = []
        for index, part in enumerate(self._parts):
            part_source = backend.fold_in(source, index) if is_seed else source
            samples.append(part.family._sample(part.own(info), part_source))
        return nested(self._space, iter(samples))

    def _mode(self, info: Info) -> Any:
        return nested(self._space, (part.family._mode(part.own(info)) for part in self._parts))
