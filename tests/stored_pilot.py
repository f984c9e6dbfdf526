"""A user's classes that build a policy with a bounded output. The files in `data/formats` name them: change none."""

import threading

import netspec
from netspec.policies import DeterministicMLPPolicy, GaussianMLPPolicy
from netspec.spaces import Box

WIDE = netspec.EnvSpec(Box(-1, 1, (3,)), Box([-2, -0.5], [2, 10]))


@netspec.register("StoredSteering")
class Steering(DeterministicMLPPolicy):
    """It passes no options on, so its own spec says nothing of the unit of its actions."""

    def __init__(self, width=2):
        super().__init__(WIDE, hidden_sizes=[width])


@netspec.register("StoredPilot")
class Pilot(netspec.Serializable):
    def __init__(self, width=2):
        self.actor = actor = GaussianMLPPolicy(WIDE, hidden_sizes=[width], squash=True, seed=0)
        self.crew = {"lock": threading.Lock(), "steering": [Steering(width)]}
        self.greedy = lambda observation: actor.act(observation, deterministic=True)
        self.steps = 0

    def policies(self):
        return [self.actor, *self.crew["steering"]]
