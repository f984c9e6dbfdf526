"""One Dict observation, for models that order its parts in different ways."""

from netspec import EnvSpec
from netspec.q_functions import ContinuousMLPQFunction
from netspec.spaces import Box, Dict, Discrete
from tests.helpers import BOX, normal

PARTS = {
    "u": Box(-9, 9, (2,)),
    "v": Box(-9, 9, (2,)),
    "w": Dict({"p": Box(-9, 9, (1,)), "q": Discrete(2)}),
}


OBSERVATIONS = [Dict(PARTS).sample(seed) for seed in range(4)]


ACTIONS = normal(4, 2)


def env_spec(keys):
    return EnvSpec(Dict({key: PARTS[key] for key in keys}), BOX.action_space)


def outputs(model):
    if isinstance(model, ContinuousMLPQFunction):
        return model.get_qval(OBSERVATIONS, ACTIONS)
    model.reset()
    return model.get_actions(OBSERVATIONS, deterministic=True)[0]
