"""A user's classes that hold models. The files in `data/formats` name them: change none."""

import netspec
from netspec.optimizers import FirstOrderOptimizer


def small(outputs):
    return netspec.MLP(outputs, input_shape=3, hidden_sizes=[2])


@netspec.register("StoredTeammate")
class Teammate(netspec.Serializable):
    def __init__(self, outputs=1):
        self.model = small(outputs)


@netspec.register("StoredAgent")
class Agent(netspec.Serializable):
    def __init__(self, policy, members=2):
        self.actor = policy
        self.critic = small(1)
        self.baseline = self.critic
        self.ensemble = [small(2) for _ in range(members)]
        self.by_task = {"walk": small(1), "run": small(3)}
        self.teammate = Teammate(outputs=2)
        self.optimizer = FirstOrderOptimizer(
            max_epochs=2, optimizer={"type": "Adam", "learning_rate": 0.1}, seed=0
        )

    def models(self):
        return [
            self.actor,
            self.critic,
            self.baseline,
            *self.ensemble,
            *self.by_task.values(),
            self.teammate.model,
        ]

    def outputs(self, xs):
        return [self.actor.dist_info(xs), *(model.predict(xs) for model in self.models()[1:])]

    def learn(self):
        self.optimizer.update_opt(
            lambda params, _: netspec.ops.sum(netspec.ops.square(params - 1)), self.critic
        )
        self.optimizer.optimize(None)
        return self.critic.get_param_values()


@netspec.register("StoredCounter")
class Counter(netspec.Serializable):
    count = 0

    def __getstate__(self):
        return super().__getstate__(), self.count

    def __setstate__(self, state):
        super().__setstate__(state[0])
        self.count = state[1]
