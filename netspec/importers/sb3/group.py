"""Joins the models of one file into a `Models`.

A state dict holds a shared module once under each of its names, and does not say that they are one.
But two extractors that were apart start from different random values. So those with the same layers
and the very same values were shared.
"""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec.core import plain
from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.models.group import Models
from netspec.specs import building
from netspec.support.arrays import Floats

_TRUNK = "feature_network"
_TARGET = "_target"


def group_of(models: Mapping[str, Any]) -> Models:
    """A group with the same keys and values, its extractors shared and its targets copies."""
    specs = {key: plain.as_call(model) for key, model in models.items()}
    learners = dict(models)
    for key in models:
        if key.endswith(_TARGET) and key.removesuffix(_TARGET) in models:
            specs[key] = {"copy_of": key.removesuffix(_TARGET)}
            del learners[key]

    shared: dict[str, Any] = {}
    for users in _sharers(learners):
        name = f"extractor_{len(shared)}" if shared else "extractor"
        shared[name] = specs[users[0]][_TRUNK]
        for key in users:
            specs[key][_TRUNK] = name

    group: Models = building.build_builtin({"type": "Models", "models": specs, "shared": shared})
    for key, model in models.items():
        group[key].set_param_dict(model.get_param_dict())
    return group


def _sharers(models: Mapping[str, Any]) -> list[list[str]]:
    """The keys of the models that have each shared trunk."""
    trunks = {key: values for key, model in models.items() if (values := _trunk_values(model))}
    first_users = {key: key for key in trunks}
    for first, second in itertools.combinations(trunks, 2):
        common = trunks[first].keys() & trunks[second].keys()
        is_same = [np.array_equal(trunks[first][name], trunks[second][name]) for name in common]
        if not common or not all(is_same):
            continue
        if trunks[first].keys() != trunks[second].keys():
            raise Unreadable(
                f"{show(first)} and {show(second)} share their extractor, but under gSDE the "
                "policy's trunk goes on beyond that, and a group shares only whole networks; "
                "import them apart"
            )
        first_users[second] = first_users[first]
    groups = [[key for key in trunks if first_users[key] == first] for first in trunks]
    return [users for users in groups if len(users) > 1]


def _trunk_values(model: Any) -> dict[str, Floats]:
    values = model.get_param_dict()
    return {name: value for name, value in values.items() if name.startswith(f"{_TRUNK}/")}
