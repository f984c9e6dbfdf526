"""The small parts that algorithms share. Whole algorithms are users' code."""

from netspec.rl.baselines import LinearFeatureBaseline
from netspec.rl.paths import concat_paths, pad_paths
from netspec.rl.returns import add_advantages, discounted_returns, gae
from netspec.rl.sampling import collect, rollout

__all__ = [
    "LinearFeatureBaseline",
    "add_advantages",
    "collect",
    "concat_paths",
    "discounted_returns",
    "gae",
    "pad_paths",
    "rollout",
]
