"""The objects of TensorFlow and Keras that hold numbers. It never imports either to recognize one.

Traced graphs and Keras's optimizers know a variable by its identity, and Keras's own pickles drop an
optimizer's moments. So wherever a constructor made one of these, a copy takes the counterpart that
the constructor makes, and gives it the numbers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netspec.copies.contents import models_in, places
from netspec.copies.stateful import live_variables
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a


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


def variables_within(root: Any) -> dict[int, Owned]:
    """By id, the variables of the models and the Keras layers that `root` holds."""
    layers = [value for _, value in places(root) if is_layer(value)]
    found = {
        id(x): Owned(layer, index) for layer in layers for index, x in enumerate(layer.variables)
    }
    for model in models_in(root).values():
        found |= {id(x): Owned(model, name) for name, x in live_variables(model).items()}
    return found


def filling(value: Any) -> tuple[Any, ...]:
    """A function, and its arguments after the first, which give a counterpart the numbers of `value`."""
    if is_optimizer(value):
        return fill_optimizer, trained_by(value), optimizer_state(value)
    return (fill_layer, layer_state(value)) if is_layer(value) else (assigned, value.numpy())


def numbers_of(holder: Any) -> list[Any]:
    """A copy of the value of each variable of a layer or an optimizer."""
    return [np.array(variable.numpy()) for variable in holder.variables]


def layer_state(layer: Any) -> dict[str, Any]:
    """How it was built, its numbers, and those of the optimizer that it was compiled with."""
    optimizer = getattr(layer, "optimizer", None)
    return {
        "build": layer.get_build_config() if is_a(layer, "keras", "Layer") else None,
        "numbers": numbers_of(layer),
        "settings": [_settings(x) | {"trainable": x.trainable} for x in _layers_in(layer)],
        "optimizer": optimizer_state(optimizer) if getattr(optimizer, "built", False) else None,
    }


def optimizer_state(optimizer: Any) -> dict[str, Any]:
    return {"numbers": numbers_of(optimizer), "settings": _settings(optimizer)}


def _layers_in(layer: Any) -> list[Any]:
    return layer._flatten_layers() if is_a(layer, "keras", "Layer") else []


def _settings(holder: Any) -> dict[str, Any]:
    """What a user may change on a layer or an optimizer, such as `rate` or `beta_1`."""
    public = {
        name: x for name, x in vars(holder).items() if not name.startswith("_") and name != "built"
    }
    return {name: x for name, x in public.items() if x is None or type(x) in (bool, int, float)}


def _change(holder: Any, settings: dict[str, Any]) -> None:
    for name in settings.keys() & {*_settings(holder), "trainable"}:
        if getattr(holder, name) != settings[name]:
            setattr(holder, name, settings[name])


def trained_by(optimizer: Any) -> list[Any]:
    """The variables that an optimizer was built for, if it has been built."""
    return list(getattr(optimizer, "_trainable_variables", None) or ())


def blank_like(optimizer: Any) -> tuple[Any, ...]:
    """The arguments of `new_optimizer` for one with the same settings."""
    pattern = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    excluded = [
        x
        for x in trained_by(optimizer)
        if optimizer.weight_decay and not optimizer._use_weight_decay(x)
    ]
    return type(optimizer), optimizer.get_config(), pattern and [pattern.pattern], excluded


# Stored pickles name the functions below.


def new_optimizer(
    cls: Any, config: dict[str, Any], names: list[str] | None, excluded: list[Any]
) -> Any:
    optimizer = cls.from_config(config)
    if names or excluded:
        optimizer.exclude_from_weight_decay(var_list=excluded, var_names=names)
    return optimizer


def fill_optimizer(optimizer: Any, trained: Sequence[Any], state: dict[str, Any]) -> Any:
    """Gives it the `optimizer_state` of another, and first builds it for the `trained` variables if need be."""
    if trained and not optimizer.built:
        optimizer.build(list(trained))
    _fill(
        optimizer, state["numbers"], "call optimizer.build(model.get_params(trainable=True)) first"
    )
    _change(optimizer, state["settings"])
    return optimizer


def fill_layer(layer: Any, state: dict[str, Any]) -> Any:
    """Gives it the `layer_state` of another, and first builds it as that was built if need be."""
    if state["build"] and not layer.built:
        layer.build_from_config(state["build"])
    _fill(layer, state["numbers"], "build it in the constructor")
    for inner, settings in zip(_layers_in(layer), state["settings"], strict=True):
        _change(inner, settings)
    if state["optimizer"] is not None:
        if getattr(layer, "optimizer", None) is None:
            raise NetspecError(
                f"the stored {type(layer).__name__} was compiled; compile it in the constructor"
            )
        fill_optimizer(layer.optimizer, layer.trainable_variables, state["optimizer"])
    return layer


def _fill(holder: Any, numbers: Sequence[Any], advice: str) -> Any:
    if [tuple(x.shape) for x in holder.variables] != [np.shape(x) for x in numbers]:
        raise NetspecError(
            f"the {len(holder.variables)} variables of this Keras {type(holder).__name__} "
            f"do not match the {len(numbers)} stored; {advice}"
        )
    for variable, value in zip(holder.variables, numbers, strict=True):
        variable.assign(value)
    return holder


def assigned(variable: Any, value: Any) -> Any:
    variable.assign(value)
    return variable


def variable_of(holder: Any, key: int | str) -> Any:
    """A Keras layer's variable by its position, or a model's live variable by its name."""
    return holder.variables[key] if isinstance(key, int) else live_variables(holder, make=True)[key]
