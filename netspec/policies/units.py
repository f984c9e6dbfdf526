"""The unit of a policy's actions, as `rescale_actions` decides it.

| Setting | `get_action` gives                            | `env_action`                    |
|---------|-----------------------------------------------|---------------------------------|
| None    | The Box's units: a bounded output spans it    | Clips                           |
| False   | What the network and the distribution give    | Clips                           |
| True    | The same                                      | Maps [-1, 1] to the Box, clips  |

The graph is the same under all three. So a live policy can change its setting, which it does when
a checkpoint that was written under another is restored into it.
"""

import gc
import sys
import warnings
import weakref
from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import NetspecError, SpecError
from netspec.core.formats import is_reading
from netspec.core.imports import is_tracing, outermost_graph
from netspec.distributions import DiagonalGaussian, Distribution, SquashedGaussian
from netspec.distributions.base import Formulas
from netspec.distributions.joint import Joint, is_bounded, spanning
from netspec.distributions.stretch import Stretch, is_unit
from netspec.layers import Layer
from netspec.policies.actions import AnyActions
from netspec.policies.reach import may_be_unitless, reach_of
from netspec.spaces import Box, Space
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts
from netspec.support.arrays import Floats


class Units(NamedTuple):
    """How a network's outputs become a distribution, under one setting of `rescale_actions`.

    Attributes:
        distribution: If it is squashed, it has the bounds that it spans.
        stretch: Maps a bounded mean, or deterministic action, to the Box. None if there is no need.
        spans: Whether either of those makes the actions differ from what the network gives.
    """

    distribution: Distribution
    stretch: Stretch | None = None
    spans: bool = False

    def formulas(self) -> Formulas:
        return Formulas(self.distribution, self.stretch)


def units_for(
    rescale: bool | None, space: Space, distribution: Distribution, output: Layer
) -> Units:
    """The units of a policy whose constructor gave `distribution`, under the setting `rescale`.

    `output` is the network's first: a mean, a deterministic action, or logits.
    """
    if rescale is not None:
        return Units(distribution)
    if isinstance(distribution, SquashedGaussian | Joint):  # the distribution has the bounds
        spanned = spanning(distribution, space)
        return Units(spanned, spans=spanned is not distribution)
    if not isinstance(space, Box) or not _gives_the_action(output, distribution, space):
        return Units(distribution)
    stretch = _stretch_to_box(output, space)
    return Units(distribution, stretch, spans=stretch is not None)


def _gives_the_action(output: Layer, distribution: Distribution, box: Box) -> bool:
    """Whether `output` is a Gaussian's mean or a deterministic action, with the size of the Box."""
    is_deterministic = not distribution.dist_info_keys
    is_continuous = isinstance(distribution, DiagonalGaussian) or is_deterministic
    return is_continuous and output.output_shape[1:] == (box.flat_dim,)


def _stretch_to_box(output: Layer, box: Box) -> Stretch | None:
    """Stretches each entry that ends in a tanh or a sigmoid to its bounds, if those are finite."""
    if not may_be_unitless(output):
        return None
    reach = reach_of(output)
    if is_unit(*compact_bounds(box)) and (reach.least == -1).all():  # a tanh spans [-1, 1] already
        return None
    is_stretched = reach.unitless[0] & is_bounded(box).ravel()
    # The other entries get the map from [-1, 1] to [-1, 1], which changes nothing.
    stretch = Stretch(
        np.where(is_stretched, reach.least[0], -1),
        np.where(is_stretched, box.low.ravel(), -1.0),
        np.where(is_stretched, box.high.ravel(), 1.0),
    )
    return None if stretch.is_identity else stretch


def require_reach(rescale: bool | None, actions: AnyActions, units: Units, output: Layer) -> None:
    """Refuses a policy whose most likely action is clipped to one bound, whatever its parameters.

    An example is a `relu` output for a Box of [-2, -1]. A user who sets `rescale_actions` gets what
    they asked for, with a warning, and a stored policy always opens.
    """
    if is_reading():
        return
    for box, least, most in _action_ranges(actions.raw_space, units, output):
        low = box.low.ravel()
        high = box.high.ravel()
        stuck = np.flatnonzero((low < high) & ((most <= low) | (least >= high)))
        if not stuck.size:
            continue
        entry = stuck[0]
        problem = (
            f"the policy's output stays within [{least[entry]:g}, {most[entry]:g}], so some of "
            f"its actions are always clipped to a bound of {actions.space!r}"
        )
        if rescale is None:
            raise SpecError(
                f"{problem}; leave the output linear, or end it in a rescale layer that reaches "
                "the Box. A tanh, a sigmoid or squash spans only finite bounds"
            )
        warnings.warn(
            f"{problem}; without rescale_actions, a tanh, a sigmoid or squash spans the Box",
            stacklevel=5,  # the line that constructs the policy
        )


class _ActionRange(NamedTuple):
    """A Box of the action, and the range of each entry of the most likely action, flattened."""

    box: Box
    least: Floats
    most: Floats


def _action_ranges(space: Space, units: Units, output: Layer) -> list[_ActionRange]:
    """The ranges that are known: of a Joint's squashed parts, or of a single Box."""
    distribution = units.distribution
    if isinstance(distribution, Joint):
        parts = zip(array_parts(space).values(), distribution.parts(), strict=True)
        return [
            _ActionRange(box, part.low, part.high)
            for box, part in parts
            if isinstance(part, SquashedGaussian)
        ]
    if not isinstance(space, Box) or not _gives_the_action(output, distribution, space):
        return []
    formulas = units.formulas()

    def most_likely_action(network_output: Floats) -> Floats:
        # The second argument stands for a log standard deviation, which the mode does not read.
        info = formulas.info(network_output, network_output)
        return formulas.mode(info).ravel()

    reach = reach_of(output)
    with np.errstate(over="ignore"):
        least = most_likely_action(reach.least)
        most = most_likely_action(reach.most)
    return [_ActionRange(space, least, most)]


class Traces:
    """The TensorFlow graphs that have traced a policy's `dist_info_sym`.

    They hold its units as constants, so they would be wrong once a restore has changed those.
    """

    def __init__(self) -> None:
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, ()

    def note(self) -> None:
        """Remembers the graph that is being traced now, if there is one."""
        if is_tracing():
            self._graphs.add(outermost_graph())

    def forget(self, new_setting: bool | None) -> None:
        """Makes JAX trace again. TensorFlow cannot be made to, so a graph that is alive raises."""
        if self._graphs:
            gc.collect()  # a graph refers to itself, so only this frees one that is unused
        if self._graphs:
            raise NetspecError(
                f"the stored policy has rescale_actions={new_setting}, which changes the unit of "
                "its actions, but a tf.function or an optimizer has traced this one already; "
                "restore before the first training step, "
                f"or build the policy with rescale_actions={new_setting}"
            )
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()
