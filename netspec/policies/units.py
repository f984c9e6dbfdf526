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
from netspec.policies.actions import Actions, NestedActions
from netspec.policies.reach import may_be_unitless, reach_of
from netspec.spaces import Box, Space
from netspec.spaces.box import compact_bounds
from netspec.spaces.composite import array_parts


class Units(NamedTuple):
    """How a network's outputs become a distribution, under one setting.

    Attributes:
        distribution: A squashed one has the bounds that it spans.
        stretch: What is done to a mean, or to a deterministic action, before it enters `dist_info`.
        spans: Whether either of those differs from what the policy's constructor described.
    """

    distribution: Distribution
    stretch: Stretch | None
    spans: bool

    def formulas(self) -> Formulas:
        return Formulas(self.distribution, self.stretch)


def units_for(
    rescale: bool | None, space: Space, distribution: Distribution, output: Layer
) -> Units:
    """`output` is the network's first: a mean, a deterministic action, or logits."""
    if rescale is not None:
        return Units(distribution, None, False)
    if isinstance(distribution, SquashedGaussian | Joint):
        spanned = spanning(distribution, space)
        return Units(spanned, None, spanned is not distribution)
    stretch = _stretch_of(output, space) if _acts_by(output, distribution, space) else None
    return Units(distribution, stretch, stretch is not None)


def _acts_by(output: Layer, distribution: Distribution, space: Space) -> bool:
    """Whether `output` is the most likely action, or what a tanh makes that of."""
    is_real = isinstance(distribution, DiagonalGaussian) or not distribution.dist_info_keys
    return is_real and isinstance(space, Box) and output.output_shape[1:] == (space.flat_dim,)


def _stretch_of(output: Layer, box: Any) -> Stretch | None:
    if not may_be_unitless(output):
        return None
    reach = reach_of(output)
    if is_unit(*compact_bounds(box)) and (reach.least == -1).all():
        return None
    spanned = reach.unitless[0] & is_bounded(box).ravel()
    stretch = Stretch(
        np.where(spanned, reach.least[0], -1),
        np.where(spanned, box.low.ravel(), -1.0),
        np.where(spanned, box.high.ravel(), 1.0),
    )
    return None if stretch.is_identity else stretch


def require_reach(
    rescale: bool | None, actions: Actions | NestedActions, units: Units, output: Layer
) -> None:
    """Refuses a policy with an entry of its most likely action at one bound, whatever its parameters.

    Whoever sets `rescale_actions` gets what they asked for, with a warning.
    """
    if is_reading():
        return
    for box, least, most in _reaches(actions.raw_space, units, output):
        low = box.low.ravel()
        high = box.high.ravel()
        stuck = np.flatnonzero((low < high) & ((most <= low) | (least >= high)))
        if not stuck.size:
            continue
        problem = (
            f"the policy's output stays within [{least[stuck[0]]:g}, {most[stuck[0]]:g}], so some of "
            f"its actions are always clipped to a bound of {actions.space!r}"
        )
        if rescale is None:
            raise SpecError(
                f"{problem}; leave the output linear, or end it in a rescale layer that reaches the Box. "
                "A tanh, a sigmoid or squash spans only finite bounds"
            )
        warnings.warn(
            f"{problem}; without rescale_actions, a tanh, a sigmoid or squash spans the Box",
            stacklevel=5,
        )


def _reaches(space: Space, units: Units, output: Layer) -> list[tuple[Box, Any, Any]]:
    """Each Box of the action, with the least and the most that its most likely action can be."""
    distribution = units.distribution
    if isinstance(distribution, Joint):
        pairs = zip(array_parts(space).values(), distribution.parts(), strict=True)
        return [
            (box, part.low, part.high) for box, part in pairs if isinstance(part, SquashedGaussian)
        ]
    if not isinstance(space, Box) or not _acts_by(output, distribution, space):
        return []
    formulas = units.formulas()
    reach = reach_of(output)
    with np.errstate(over="ignore"):
        least, most = (
            formulas.mode(formulas.info(end, end)).ravel() for end in (reach.least, reach.most)
        )
    return [(space, least, most)]


class Traces:
    """The traced functions that hold a policy's units as constants."""

    def __init__(self) -> None:
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    def __reduce__(self) -> tuple[Any, ...]:
        return Traces, ()

    def note(self) -> None:
        if is_tracing():
            self._graphs.add(outermost_graph())

    def forget(self, wanted: bool | None) -> None:
        """Makes JAX trace again. TensorFlow cannot be made to, so a graph that is alive raises."""
        if self._graphs:
            gc.collect()  # a graph is a cycle
        if self._graphs:
            raise NetspecError(
                f"the stored policy has rescale_actions={wanted}, which changes the unit of its actions, but a "
                "tf.function or an optimizer has traced this one already; restore before the first training step, "
                f"or build the policy with rescale_actions={wanted}"
            )
        if "jax" in sys.modules:
            sys.modules["jax"].clear_caches()
