"""`Saved`, the content of a stable-baselines3 (SB3) model or policy file. `files` makes it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.importers.guards import Unreadable, shortened
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3.parts import ArraysByPart

BY_HAND = "read its weights with netspec.read_state_dict, and set them in a model of your own spec"
"""The advice that ends a refusal of custom code."""

_STOCK_EXTRACTORS = [
    "stable_baselines3.common.torch_layers.FlattenExtractor",
    "stable_baselines3.common.torch_layers.NatureCNN",
    "stable_baselines3.common.torch_layers.CombinedExtractor",
    "stable_baselines3.common.policies.FlattenExtractor",  # where they were before 0.7
    "stable_baselines3.common.policies.NatureCNN",
    "stable_baselines3.common.policies.CombinedExtractor",
]


class PolicyKwargs:
    """The options of a policy that its tensors do not tell, with SB3's defaults.

    An option is read and checked only when it is asked for, since an unused one may have any value.

    Args:
        get: As `dict.get(key, default)`. It gives plain data, with a class as its full name.
        printed: `printed(key)` gives that option's value as text for a message.
    """

    def __init__(self, get: Callable[[str, Any], Any], printed: Callable[[str], str]) -> None:
        self._get = get
        self._printed = printed

    @property
    def activation_fn(self) -> Any:
        """The full name of a class, a `StandIn` for anything else that is callable, or None."""
        return self._get("activation_fn", None)

    @property
    def has_stock_extractor(self) -> bool:
        """Whether `features_extractor_class` is one of SB3's own."""
        name = self._get("features_extractor_class", _STOCK_EXTRACTORS[0])
        return isinstance(name, str) and name in _STOCK_EXTRACTORS

    @property
    def normalize_images(self) -> bool:
        """Whether pixels are divided by 255."""
        return bool(self._number("normalize_images", default=True))

    @property
    def clip_mean(self) -> float:
        """The bound on the mean of SAC's actor under gSDE. It may be infinite."""
        return self._number("clip_mean", default=2.0)

    @property
    def use_expln(self) -> bool:
        """Whether gSDE's standard deviation grows as a logarithm where its parameter is above 0."""
        return bool(self._number("use_expln", default=False))

    @property
    def has_sde_net_arch(self) -> bool:
        """Whether gSDE was given layers of its own. Since 1.3, SB3 ignores that."""
        return self._get("sde_net_arch", None) is not None

    def squash_output(self, default: bool) -> bool:
        """Whether actions go through a tanh, to be rescaled. The default depends on the class."""
        return bool(self._number("squash_output", default))

    def printed(self, key: str) -> str:
        """The value of an option as Python prints it, shortened for a message."""
        return shortened(self._printed(key))

    def _number(self, key: str, default: float) -> float:
        """An option that must be a flag, a number that float32 can hold, or infinity."""
        value = self._get(key, default)
        is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
        if not is_number or not (-1e38 < value < 1e38 or value == math.inf):
            raise Unreadable(f"its {key} is {show(value)}, where a number was expected")
        return float(value)


@dataclass
class Saved:
    """A saved model or policy, as plain data.

    Attributes:
        policy_class: Its full name, for messages and metadata.
        release: The major and minor version of SB3 whose meaning the options have.
        observation_space: A `StandIn` for a space of gym's or Gymnasium's, as is `action_space`.
        tensors: The policy's state dict. It is empty for SBX.
        sbx_policy: SBX's pickled policy, which holds its own parameters.
        version: SB3's full version, if the file records it.
        is_stock: Whether the policy's class is one that SB3, sb3-contrib or SBX ships.
        is_maskable: Whether it was trained with action masks.
        is_early_her: Whether it is HER from before 1.1, which joined the observation and the goal.
        last_seen: The observations that the policy saw last in training, as `[environments, ...]`.
        last_raw: The algorithm's last observations from before `VecNormalize`, if it kept them.
    """

    policy_class: str
    release: tuple[int, ...]
    kwargs: PolicyKwargs
    observation_space: Any
    action_space: Any
    tensors: dict[str, Any]
    sbx_policy: StandIn | None = None
    version: str | None = None
    is_stock: bool = True
    is_maskable: bool = False
    is_off_policy: bool = False
    is_early_her: bool = False
    last_seen: ArraysByPart = field(default_factory=dict)
    last_raw: ArraysByPart = field(default_factory=dict)
