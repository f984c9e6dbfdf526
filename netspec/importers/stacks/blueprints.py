"""A model's spec together with its weights, and how the model is built from those."""

from typing import Any, NamedTuple

import numpy as np

from netspec.core.errors import SpecError, show
from netspec.core.plain import Spec
from netspec.importers.guards import Budget, Unreadable
from netspec.importers.stacks.stack import Weight
from netspec.importers.stacks.tensors import Tensor
from netspec.specs import building

Weights = dict[str, Weight]
"""By the parameter's name in the model, such as "mean_network/hidden_0/W"."""


class Blueprint(NamedTuple):
    """All that it takes to make one model."""

    spec: Spec
    weights: Weights


class Std(NamedTuple):
    """The options and the weights that give a Gaussian policy its standard deviation."""

    options: Spec
    weights: Weights


def constant_std(source: str, log_std: Tensor) -> Std:
    """As in PPO, the log standard deviation is a parameter. `source` is its name in the file."""
    return Std({"min_std": None}, {"output_std_param/param": Weight(source, log_std)})


def build_model(blueprint: Blueprint, budget: Budget) -> Any:
    """Builds the spec, and copies the weights in. Every parameter needs a weight of its shape."""
    value_count = sum(weight.array.size for weight in blueprint.weights.values())
    budget.spend(value_count * np.dtype(np.float32).itemsize)
    try:
        model = building.build_builtin(blueprint.spec)
    except SpecError as error:
        raise Unreadable(f"its tensors do not fit its spaces: {error}") from error
    arrays = []
    for param in model.param_layout():
        if param.name not in blueprint.weights:
            raise Unreadable(f"no tensor gives the parameter {show(param.name)}")
        source, array = blueprint.weights[param.name]
        if array.shape != param.shape:
            raise Unreadable(
                f"{show(source)} does not fit: it gives {show(param.name)} the shape "
                f"{array.shape}, not {param.shape}"
            )
        arrays.append(array.ravel())
    model.set_param_values(np.concatenate(arrays, dtype=np.float32))
    return model
