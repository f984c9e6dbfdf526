"""Pop-Art, which keeps a critic's targets at unit scale.

This module moves the statistics. `models/rescaling.py` rewrites the critic's last layer to match.
"""

import numpy as np
from numpy.typing import ArrayLike

from netspec.copies.descriptions import Value
from netspec.core.errors import NetspecError
from netspec.core.kinds import Fraction, Positive
from netspec.core.registry import register
from netspec.q_functions import Critic
from netspec.q_functions.critic import OutputStatistics, output_statistics, set_output_statistics


@register
class PopArt(Value):
    """Tracks the mean and scale of a critic's targets, and keeps its values as they were.

    See van Hasselt et al., 2016. The statistics are in the critic's own vector, so build it with
    `normalize_outputs=True`. Divide its errors by `critic.output_scale_sym()`.

    Args:
        rate: The weight of each update in the moving averages. The first 1 / rate updates are
            averaged evenly.
        min_std: A floor on the scale.
    """

    def __init__(self, rate: Fraction = 0.01, min_std: Positive = 1e-4) -> None:
        self.rate = rate
        self.min_std = min_std

    def update(self, targets: ArrayLike, critic: Critic, *others: Critic) -> None:
        """Moves `critic`'s statistics toward those of `targets`.

        Others, such as its target, get the same.
        """
        targets = np.asarray(targets, np.float64)
        if not targets.size or not np.isfinite(targets).all():
            raise NetspecError("expected one or more finite targets; the critics are unchanged")
        old = output_statistics(critic)
        for other in others:
            output_statistics(other)  # raises if it has none, before any critic has changed

        # The moments of a mixture: `share` of the targets, and the rest of the old distribution.
        share = max(self.rate, 1 / (old.updates + 1))
        shift = targets.mean() - old.mean
        variance = (1 - share) * (old.std**2 + share * shift**2) + share * targets.var()
        std = max(self.min_std, np.sqrt(variance))
        new = OutputStatistics(old.mean + share * shift, std, old.updates + 1)
        for model in (critic, *others):
            set_output_statistics(model, new)
