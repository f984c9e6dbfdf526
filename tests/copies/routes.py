"""Each way to copy an object, so that one test serves all."""

import copy
import io
import pickle

import cloudpickle
import joblib
import pytest

import netspec
from netspec import MLP, Checkpoints


def net(outputs=1):
    return MLP(outputs, input_shape=2, hidden_sizes=[])


def values(*models):
    return [model.get_param_values() for model in models]


def through_file(agent, folder):
    netspec.save(agent, folder / "agent")
    return netspec.load(folder / "agent")


def through_checkpoint(agent, folder):
    Checkpoints(folder).save(1, agent=agent)
    return Checkpoints(folder).restore()["agent"]


WITH_CODE = {
    "pickle": lambda agent, _: pickle.loads(pickle.dumps(agent)),
    "cloudpickle": lambda agent, _: pickle.loads(cloudpickle.dumps(agent)),
    "deepcopy": lambda agent, _: copy.deepcopy(agent),
    "clone": lambda agent, _: agent.clone(),
    "clone with an override": lambda agent, _: agent.clone(label="other"),
}
WITHOUT_CODE = {"file": through_file, "checkpoint": through_checkpoint}


with_code = pytest.mark.parametrize("route", WITH_CODE.values(), ids=WITH_CODE)
without_code = pytest.mark.parametrize("route", WITHOUT_CODE.values(), ids=WITHOUT_CODE)
every_route = pytest.mark.parametrize(
    "route", (WITH_CODE | WITHOUT_CODE).values(), ids=WITH_CODE | WITHOUT_CODE
)


def in_place(agent, folder):
    """A restore into a new object, which needs a constructor with no arguments."""
    Checkpoints(folder).save(1, agent=agent)
    return Checkpoints(folder).restore(agent=type(agent)())["agent"]


def through_joblib(agent, _):
    file = io.BytesIO()
    joblib.dump(agent, file)
    return joblib.load(io.BytesIO(file.getvalue()))


ROUTES = WITH_CODE | WITHOUT_CODE | {"checkpoint in place": in_place, "joblib": through_joblib}
every_route_and_in_place = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
