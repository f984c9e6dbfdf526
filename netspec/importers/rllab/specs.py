"""Turns the constructor's arguments of a pickled rllab model into netspec's spec.

The classes and most options have the same names in both. An argument is dropped if it had no effect
in rllab, and refused if netspec cannot do exactly what it did.
"""

from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.core.plain import Spec
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.rllab.signatures import constructor_call, describe

# Arguments that netspec lacks, each with the only value that it can reproduce. Where that value is
# a class, the table has the end of its full name.
_ONLY_VALUES: dict[str, str | int] = {
    "gru_layer_cls": ".core.layers.GRULayer",
    "lstm_layer_cls": ".core.layers.LSTMLayer",
    "dist_cls": ".diagonal_gaussian.DiagonalGaussian",
    "num_seq_inputs": 1,
    "bn": False,
    "batch_normalization": False,
    "weight_normalization": False,
}

# The options of a model's own network, which it does not build when it is given one.
_OWN_NETWORK_OPTIONS = (
    "hidden_sizes",
    "hidden_dim",
    "hidden_nonlinearity",
    "output_nonlinearity",
    "forget_bias",
    "use_peepholes",
    "bn",
    "lstm_layer_cls",
    "conv_filters",
    "conv_filter_sizes",
    "conv_strides",
    "conv_pads",
)

_FRAMEWORKS = ("tensorflow", "lasagne", "theano")
_NONLINEARITIES = {  # netspec's name, by that of a function of those frameworks
    "elu": "elu",
    "identity": "identity",
    "leaky_relu": "leaky_relu",
    "linear": "identity",
    "rectify": "relu",
    "relu": "relu",
    "sigmoid": "sigmoid",
    "softmax": "softmax",
    "softmax_v2": "softmax",
    "softplus": "softplus",
    "swish": "silu",
    "tanh": "tanh",
}

# Shared parts can make a small file a huge tree of spaces.
_DEEPEST_SPACE = 16
_MOST_SPACE_PARTS = 10_000


def spec_of(stored: Any) -> Spec:
    """The spec of a pickled rllab model. It raises `NetspecError` if none is exactly equivalent."""
    class_name, arguments = constructor_call(stored)
    for name in _arguments_without_effect(arguments):
        arguments.pop(name, None)
    for name, only_value in _ONLY_VALUES.items():
        if name in arguments:
            _require_value(name, arguments.pop(name), only_value)

    spec: Spec = {"type": class_name}
    for name, value in arguments.items():
        spec[name] = _convert_argument(name, value)
    if class_name.endswith("Policy"):
        spec["rescale_actions"] = False  # rllab's output was the action, even after a tanh
    if class_name.startswith("Categorical"):
        _require_softmax(spec.get("prob_network") or spec)
    if spec.get("mean_network") and spec.get("std_network"):
        spec["std_network"].pop("name", None)  # it may be the mean network's name too
    return spec


def _arguments_without_effect(arguments: dict[str, Any]) -> list[str]:
    """The names of the arguments that do not change what the stored model computes.

    They must be dropped, since netspec raises for an option without effect where rllab ignored it.
    Initializers are dropped too, since the stored values replace what they would give.
    """
    names = ["std_share_network", "input_var"]
    names += [name for name in arguments if name.endswith("_init")]

    if arguments.get("mean_network") is not None or arguments.get("prob_network") is not None:
        names += _OWN_NETWORK_OPTIONS

    adaptive_std = arguments.get("adaptive_std")
    adaptive_std_options = ["std_hidden_sizes", "std_hidden_nonlinearity"]
    if arguments.get("std_network") is not None:
        names += ["init_std", "learn_std", "adaptive_std", *adaptive_std_options]
    elif np.isscalar(adaptive_std) and adaptive_std:
        names.append("learn_std")
    else:
        names += adaptive_std_options

    input_layer = arguments.get("input_layer")
    if input_layer is None or _class_of(input_layer) == "InputLayer":
        names.append("input_layer")
    return names


def _require_value(name: str, value: Any, only_value: str | int) -> None:
    """Refuses an argument of `_ONLY_VALUES` that has any other value."""
    if isinstance(only_value, str):
        matches = isinstance(value, str) and value.endswith(only_value)
    else:
        matches = bool(np.isscalar(value) and value == only_value)
    if not matches:
        raise NetspecError(f"{name}={describe(value)} has no exact counterpart")


def _require_softmax(network: Spec) -> None:
    """Refuses a categorical policy whose network ends in anything but a softmax."""
    nonlinearity = network.get("output_nonlinearity", "softmax")
    if nonlinearity != "softmax":
        raise NetspecError(f"its probabilities come from {show(nonlinearity)}, not from a softmax")


def _convert_argument(name: str, value: Any) -> Any:
    """The value that the option `name` takes in netspec's spec."""
    if value is None:
        return None
    if name == "env_spec":
        return _convert_env_spec(value)
    if name.endswith("_network") and _class_of(value) == "MLP":
        return spec_of(value)
    if name.endswith("nonlinearity"):
        return _convert_nonlinearity(name, value)
    if isinstance(value, dict) or name.endswith("_network"):
        raise NetspecError(f"its {name}, {describe(value)}, is of an unknown class")
    return value


def _convert_nonlinearity(name: str, value: Any) -> str:
    """netspec's name for a stored function. `name` is that of the argument, for the message."""
    if _class_of(value) == "Elemwise" and _class_of(value.get("scalar_op")) == "Tanh":
        return "tanh"  # Theano's is an object
    if isinstance(value, str):
        module, _, function = value.rpartition(".")
        if module.partition(".")[0] in _FRAMEWORKS and function in _NONLINEARITIES:
            return _NONLINEARITIES[function]
    raise NetspecError(f"its {name}, {describe(value)}, is an unknown function")


def _convert_env_spec(stored: Any) -> Spec:
    """The spec of a stored `EnvSpec(observation_space, action_space)`."""
    spaces = stored.get("__args") if _class_of(stored) == "EnvSpec" else None
    if not isinstance(spaces, tuple | list) or len(spaces) != 2:
        raise NetspecError(f"its env_spec, {describe(stored)}, is not rllab's EnvSpec")
    return {
        "observation_space": _SpaceConverter().convert(spaces[0]),
        "action_space": _SpaceConverter().convert(spaces[1]),
    }


class _SpaceConverter:
    """Gives the spec of one stored space, and counts its parts so as to refuse too many."""

    def __init__(self) -> None:
        self._part_count = 0

    def convert(self, stored: Any, depth: int = 0) -> Spec:
        """The spec of a stored Box, Discrete or Product that lies inside `depth` Products."""
        kind = _class_of(stored)
        if kind == "Box" and "low" in stored and "high" in stored:
            return {"type": "box", "low": stored["low"], "high": stored["high"]}
        if kind == "Discrete":
            return {"type": "discrete", "n": stored.get("_n", stored.get("n"))}
        if kind == "Product" and isinstance(stored.get("_components"), tuple | list):
            parts = stored["_components"]
            self._part_count += len(parts)
            if depth < _DEEPEST_SPACE and self._part_count <= _MOST_SPACE_PARTS:
                spaces = [self.convert(part, depth + 1) for part in parts]
                return {"type": "tuple", "spaces": spaces}
        raise NetspecError(f"the space {describe(stored)} is unknown, or too intricate")


def _class_of(value: Any) -> str:
    """The name of a stored object's class, without its module; "" for plain data."""
    return value.class_name.rpartition(".")[2] if isinstance(value, StandIn) else ""
