"""Ordinary classes of a user's, for the tests to copy."""

import collections
import dataclasses

import torch

import netspec
from netspec import Serializable
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX


@dataclasses.dataclass
class Record:
    a: object
    b: object


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a, b):
        self.a = a
        self.b = b


Pair = collections.namedtuple("Pair", "a b")


@netspec.register
class TorchAgent(Serializable):
    def __init__(self, rate=0.1, label=""):
        self.policy = GaussianMLPPolicy(BOX, hidden_sizes=[2])
        self.theta = theta = torch.tensor(self.policy.get_param_values(), requires_grad=True)
        self.critic = torch.nn.Sequential(
            torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1)
        )
        torch.nn.utils.parametrizations.weight_norm(self.critic[2])
        self.adam = torch.optim.Adam([theta, *self.critic.parameters()], rate)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.adam, 2, 0.5)
        self.average = theta.detach()
        self.generator = torch.Generator()
        self.size = lambda: theta.square().sum()

    def step(self):
        x = torch.randn(5, 3, generator=self.generator)
        self.loss = (
            (self.policy.dist_info_sym(x, params=self.theta)["mean"] - self.critic(x))
            .square()
            .mean()
        )
        self.adam.zero_grad()
        (self.loss + self.size()).backward()
        self.adam.step()
        self.schedule.step()
        self.average = 0.9 * self.average + 0.1 * self.theta.detach()
        return [
            x.detach().numpy().copy()
            for x in (self.theta, self.average, *self.critic.state_dict().values())
        ]
