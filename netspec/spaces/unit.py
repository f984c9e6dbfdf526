"""Actions whose true bounds are not known yet."""

from netspec.core.registry import register
from netspec.spaces.box import Box


@register("unit_box")
class UnitBox(Box):
    """[-1, 1] in place of an environment's bounds, as rllab's `NormalizedEnv` showed a policy.

    `netspec.rl` rescales such a policy's actions to the Box of the environment that it runs in.
    """
