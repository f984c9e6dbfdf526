"""Keeping a critic's targets at unit scale."""

from typing import Any

import numpy as np

from netspec.copies.descriptions import Value
from netspec.core.errors import NetspecError
from netspec.core.kinds import Fraction, Positive
from netspec.core.registry import register
from netspec.q_functions import QFunction
from netspec.q_functions.base import output_statistics, set_output_statistics


@register
class PopArt(Value):
    """Tracks the mean and scale of a critic's targets, and keeps its values as they were (van Hasselt et al., 2016).

    The statistics are in the critic's own vector, so build it with `normalize_outputs=True`. Divide its errors by
    `critic.output_scale_sym()`.

    Args:
        rate: The weight of each update in the moving averages. The first 1 / rate updates are averaged evenly.
        min_std: A floor on the scale.
    """

    def __init__(self, rate: Fraction = 0.01, min_std: Positive = 1e-4) -> None:
        self.rate, self.min_std = rate, min_std

    def update(self, targets: Any, critic: QFunction, *others: QFunction) -> None:
        """Moves `critic`'s statistics toward those of `targets`. Others, such as its target, get the same."""
        targets = np.asarray(targets, np.float64)
        if not targets.size or not np.isfinite(targets).all():
            raise NetspecError("expected one or more finite targets; the critics are unchanged")
        (mean, std, count), *_ = map(
            output_statistics, (critic, *others)
        )  # it raises for any that has none
        share, shift = max(self.rate, 1 / (count + 1)), targets.mean() - mean
        variance = (1 - share) * (std**2 + share * shift**2) + share * targets.var()
        for model in (critic, *others):
            set_output_statistics(
                model, mean + share * shift, max(self.min_std, np.sqrt(variance)), count + 1
            )
