"""The observation statistics that stable-baselines3's `VecNormalize` keeps in a pickle of its own.

`file` reads such a pickle. `matching` lays its statistics out as one policy observes, which gives a
`statistics.Statistics`. `places` knows where such files lie, and `choice` decides which of them, if
any, is a model's own.
"""

from netspec.importers.sb3.vecnormalize.choice import find_statistics, statistics_from_file
from netspec.importers.sb3.vecnormalize.statistics import Statistics

__all__ = ["Statistics", "find_statistics", "statistics_from_file"]
