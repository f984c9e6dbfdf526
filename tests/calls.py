"""Calls any model of the table on random inputs, whatever its kind."""

import numpy as np

from netspec.layers import InputLayer
from netspec.models.observer import mask_of
from netspec.policies import Policy
from netspec.q_functions import MLPValueFunction, QFunction
from netspec.regressors import Regressor
from tests.helpers import normal

TIME_STEPS = 4


def observations_for(model, *leading):
    """Flat observations. An action mask among them leaves at least one choice legal."""
    flat = normal(*leading, model.observation_space.flat_dim)
    mask = mask_of(model)
    if mask:
        always_legal = model.observation_space[mask.key].low
        flat[..., mask.place] = np.maximum(flat[..., mask.place] > 0, always_legal)
    return flat


def inputs_for(model, rows=3):
    """The positional arguments of the model's main method."""
    leading = (rows, TIME_STEPS) if model.recurrent else (rows,)
    if isinstance(model, Policy):
        specs = model.state_info_specs
        state_info = {key: normal(*leading, *shape, seed=1) for key, shape in specs}
        return observations_for(model, *leading), state_info
    if isinstance(model, QFunction):
        if mask_of(model):
            actions = [2] * rows  # the choice that the table's masks always allow
        else:
            actions = [model.action_space.sample(seed) for seed in range(rows)]
        return observations_for(model, rows), np.array(actions)
    if isinstance(model, MLPValueFunction):
        return (observations_for(model, *leading),)
    if isinstance(model, Regressor):
        return (normal(rows, *model.input_shape),)
    input_layers = [layer for layer in model.layers if isinstance(layer, InputLayer)]
    by_name = {
        layer.name: normal(*leading, *layer.shape[1:], seed=seed)
        for seed, layer in enumerate(input_layers)
    }
    return (by_name,)


def method_of(model):
    """The name of the model's main method."""
    names = ("dist_info", "predict", "get_qval", "get_value")
    return next(name for name in names if hasattr(model, name))


def outputs(model, inputs=None):
    """What the main method gives in NumPy, by default for `inputs_for(model)`."""
    return getattr(model, method_of(model))(*(inputs or inputs_for(model)))


def outputs_sym(model, inputs, params=None):
    """What the main method's `_sym` form gives, in the framework of `inputs` and `params`."""
    return getattr(model, method_of(model) + "_sym")(*inputs, params=params)
