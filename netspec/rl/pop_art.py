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
    """PopArt: normalizes a critic's targets adaptively, while preserving its outputs.

    See van Hasselt et al., 2016. The mean and scale are stored in the critic's parameter vector, so
    build the critic with `normalize_outputs=True`. In the loss, divide its errors by
    `critic.output_scale_sym()`.

    Args:
        rate: The weight of each update in the moving averages. The first 1 / rate updates are
            averaged evenly.
        min_std: A lower bound on the scale.
    """

    def __init__(self, rate: Fraction = 0.01, min_std: Positive = 1e-4) -> None:
        self.rate = rate
        self.min_std = min_std

    def update(self, targets: ArrayLike, critic: Critic, *others: Critic) -> None:
        """Moves the mean and scale of `critic` toward those of `targets`.

        The critics in `others`, such as its target network, get the same mean and scale.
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
