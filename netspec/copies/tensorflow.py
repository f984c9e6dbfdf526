"""Copies of the objects of TensorFlow and Keras that hold numbers. It imports neither.

Traced graphs and Keras's optimizers know a variable by its identity, and Keras's own pickles drop
an optimizer's moments. So wherever a constructor made one of these, a copy runs the constructor
again, and writes the stored numbers into the object that it makes. Saved files do the same.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from netspec.copies.key_paths import models_in, walk
from netspec.copies.stateful import live_variables
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a

Settings = dict[str, bool | int | float | None]
"""What a user may change on a layer or an optimizer, such as `rate` or `beta_1`."""


class OptimizerState(TypedDict):
    """The value of each of a Keras optimizer's variables, and its settings."""

    numbers: list[Any]
    settings: Settings


class LayerState(TypedDict):
    """All that a Keras layer has beyond its configuration.

    Attributes:
        build: What `get_build_config` gave: the shapes that it was built for.
        numbers: The value of each variable.
        settings: Those of the layer and of each layer within it.
        optimizer: The state of the optimizer that it was compiled with, once that is built.
    """

    build: dict[str, Any] | None
    numbers: list[Any]
    settings: list[Settings]
    optimizer: OptimizerState | None


def is_variable(value: Any) -> bool:
    return is_a(value, "tensorflow", "Variable") or is_a(value, "keras", "Variable")


def is_layer(value: Any) -> bool:
    """Whether it is a layer, a model or a metric of Keras's."""
    return is_a(value, "keras", "Layer") or is_a(value, "keras", "Metric")


def is_optimizer(value: Any) -> bool:
    return hasattr(type(value), "apply_gradients") and hasattr(type(value), "variables")


def holds_numbers(value: Any) -> bool:
    return is_variable(value) or is_layer(value) or is_optimizer(value)


class Owned(NamedTuple):
    """Where a variable belongs: the arguments of `variable_of`."""

    holder: Any
    key: int | str


def variables_within(root: object) -> dict[int, Owned]:
    """By id, the variables of the models and the Keras layers that `root` holds."""
    owners: dict[int, Owned] = {}
    for _, value in walk(root):
        if is_layer(value):
            owners |= {id(x): Owned(value, index) for index, x in enumerate(value.variables)}
    for model in models_in(root).values():
        owners |= {id(x): Owned(model, name) for name, x in live_variables(model).items()}
    return owners


def numbers_of(holder: Any) -> list[Any]:
    """A copy of the value of each variable of a layer or an optimizer."""
    return [np.array(variable.numpy()) for variable in holder.variables]


def layer_state(layer: Any) -> LayerState:
    optimizer = getattr(layer, "optimizer", None)
    return LayerState(
        build=layer.get_build_config() if is_a(layer, "keras", "Layer") else None,
        numbers=numbers_of(layer),
        settings=[_settings(x) | {"trainable": x.trainable} for x in _layers_in(layer)],
        optimizer=optimizer_state(optimizer) if getattr(optimizer, "built", False) else None,
    )


def optimizer_state(optimizer: Any) -> OptimizerState:
    return OptimizerState(numbers=numbers_of(optimizer), settings=_settings(optimizer))


def _layers_in(layer: Any) -> list[Any]:
    """A layer and all the layers within it. A metric has none."""
    return layer._flatten_layers() if is_a(layer, "keras", "Layer") else []


def _settings(holder: Any) -> Settings:
    """Its public attributes that are numbers or None."""
    public = {name: x for name, x in vars(holder).items() if not name.startswith("_")}
    public.pop("built", None)
    return {name: x for name, x in public.items() if x is None or type(x) in (bool, int, float)}


def _change_settings(holder: Any, settings: Settings) -> None:
    """Sets each of the `settings` that the layer or optimizer has, if its value differs."""
    for name in settings.keys() & {*_settings(holder), "trainable"}:
        if getattr(holder, name) != settings[name]:
            setattr(holder, name, settings[name])


def trained_by(optimizer: Any) -> list[Any]:
    """The variables that an optimizer was built for, if it has been built."""
    return list(getattr(optimizer, "_trainable_variables", None) or ())


def optimizer_recipe(optimizer: Any) -> tuple[Any, ...]:
    """The arguments with which `new_optimizer` makes one with the same configuration."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded_names = [pattern.pattern] if pattern else None
    excluded_variables = [
        variable
        for variable in trained_by(optimizer)
        if optimizer.weight_decay and not optimizer._use_weight_decay(variable)
    ]
    return type(optimizer), optimizer.get_config(), excluded_names, excluded_variables


# Stored pickles name the functions below.


def new_optimizer(
    cls: Any, config: dict[str, Any], names: list[str] | None, variables: list[Any]
) -> Any:
    """An optimizer from its configuration, with these names and variables spared weight decay."""
    optimizer = cls.from_config(config)
    if names or variables:
        optimizer.exclude_from_weight_decay(var_list=variables, var_names=names)
    return optimizer


def fill_optimizer(optimizer: Any, trained: Sequence[Any], state: OptimizerState) -> Any:
    """Writes `state` into an optimizer, which is first built for `trained` if it is not built."""
    if trained and not optimizer.built:
        optimizer.build(list(trained))
    advice = "call optimizer.build(model.get_params(trainable=True)) first"
    _assign_variables(optimizer, state["numbers"], advice)
    _change_settings(optimizer, state["settings"])
    return optimizer


def fill_layer(layer: Any, state: LayerState) -> Any:
    """Writes `state` into a layer, which is first built for the stored shapes if need be."""
    if state["build"] and not layer.built:
        layer.build_from_config(state["build"])
    _assign_variables(layer, state["numbers"], "build it in the constructor")
    for inner, settings in zip(_layers_in(layer), state["settings"], strict=True):
        _change_settings(inner, settings)
    if state["optimizer"] is not None:
        if getattr(layer, "optimizer", None) is None:
            raise NetspecError(
                f"the stored {type(layer).__name__} was compiled; compile it in the constructor"
            )
        fill_optimizer(layer.optimizer, layer.trainable_variables, state["optimizer"])
    return layer


def _assign_variables(holder: Any, numbers: Sequence[Any], advice: str) -> None:
    """Assigns the numbers to the holder's variables, or raises with `advice` if they do not fit."""
    if [tuple(x.shape) for x in holder.variables] != [np.shape(x) for x in numbers]:
        raise NetspecError(
            f"the {len(holder.variables)} variables of this Keras {type(holder).__name__} "
            f"do not match the {len(numbers)} stored; {advice}"
        )
    for variable, value in zip(holder.variables, numbers, strict=True):
        variable.assign(value)


def assigned(variable: Any, value: Any) -> Any:
    """Assigns `value` to the variable, and returns the variable."""
    variable.assign(value)
    return variable


def variable_of(holder: Any, key: int | str) -> Any:
    """A Keras layer's variable by its position, or a model's live variable by its name."""
    return holder.variables[key] if isinstance(key, int) else live_variables(holder, make=True)[key]
