"""The options for a Gaussian's standard deviation, for the Gaussian policies and `MLPPolicy`.

The network learns a raw value, whose `exp` or `softplus` is the standard deviation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from netspec.core.errors import SpecError
from netspec.core.formats import is_reading
from netspec.core.kinds import POSITIVE, Flag, Kind, Positive, is_list, tuple_of
from netspec.layers import Layer
from netspec.models.gaussian_head import LogStd, std_to_raw

MIN_STD = 1e-6
"""The default floor on a standard deviation."""

_SEVERAL_STDS = tuple_of(POSITIVE, 1)


def _to_stds(value: Any) -> Any:
    return _SEVERAL_STDS.convert(value) if is_list(value) else POSITIVE.convert(value)


@dataclass(kw_only=True)
class Spread:
    """How a Gaussian lies around its mean.

    Args:
        learn_std: Whether a state-independent standard deviation is trainable.
        init_std: The initial standard deviation: a number, or a list with one for each entry of the
            flattened action.
        max_std: An upper bound on the standard deviation. Above it, the gradient is zero.
        squash: Passes each sample through tanh and scales it to the action bounds, as in SAC.
            Log-likelihoods include the correction for that.
    """

    learn_std: Flag = True
    init_std: Annotated[float | Sequence[float], Kind(_to_stds, _SEVERAL_STDS.schema)] = 1.0
    max_std: Positive | None = None
    squash: Flag = False

    def initial_raw_std(self, size: int, min_std: float | None, softplus: bool = False) -> Any:
        """Checks `init_std` for an action of `size` entries, and gives the raw value for it."""
        stds = self.init_std if isinstance(self.init_std, Sequence) else [self.init_std] * size
        if len(stds) != size:
            raise SpecError(
                f"expected a number, or one for each of {size} actions, found {len(stds)}",
                ("init_std",),
            )
        if self.max_std is not None and max(stds) > self.max_std:
            raise SpecError(
                f"{self.max_std} is below the init_std of {max(stds)}; lower that too", ("max_std",)
            )
        floor = min_std or 0
        has_room = floor <= (self.max_std or math.inf)  # if not, `log_std` raises the better error
        # A stored policy with such a start must still open.
        if min(stds) < floor and has_room and not is_reading():
            problem = f"{min(stds)} is below the min_std of {min_std}, where it would never learn"
            raise SpecError(f"{problem}; raise it, or lower min_std", ("init_std",))
        return std_to_raw(self.init_std, softplus)

    def log_std(self, raw: Layer, min_std: float | None, softplus: bool = False) -> Layer:
        """The layer that turns `raw` into the log standard deviation, within its bounds."""
        if self.max_std is not None and self.max_std < (min_std or 0):
            raise SpecError(f"{self.max_std} is below the min_std of {min_std}", ("max_std",))
        return LogStd(raw, min_std, softplus, self.max_std)
