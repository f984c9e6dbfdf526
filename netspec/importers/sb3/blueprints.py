"""Joins stacks of layers into the spec and the weights of a model.

There is a function for each kind of model. Both architectures, SB3's and SBX's, call them with a
`trunk`, which turns an observation into features, and a `head`, which turns those into outputs.
The `interface` has the spaces and the observation statistics that all models of a file share.
"""

import math

import numpy as np

from netspec.core.plain import Spec
from netspec.importers.sb3.inputs import Interface
from netspec.importers.sb3.parts import parts_of
from netspec.importers.sb3.vecnormalize import Statistics
from netspec.importers.stacks.blueprints import Blueprint, Std, Weights
from netspec.importers.stacks.stack import Stack, Weight
from netspec.importers.stacks.tensors import Linear, Tensor
from netspec.spaces import Box


def categorical_policy(
    interface: Interface, trunk: Stack, head: Stack, logits: Linear
) -> Blueprint:
    """A policy of discrete actions. `head` has the hidden layers, and `logits` is added to it."""
    if interface.has_two_logits_per_bit(logits.units):
        logits = logits.map_units(_log_odds)
    head.add_dense("output", logits)
    options = _network_options(head, "prob_network") | {"rescale_actions": False}
    weights = _weights_under("prob_network", head)
    return _policy_or_q_function("CategoricalMLPPolicy", interface, trunk, options, weights)


def deterministic_policy(
    interface: Interface, trunk: Stack, head: Stack, *, rescale: bool
) -> Blueprint:
    """A policy whose `head` gives the action. With `rescale`, [-1, 1] is mapped to the bounds."""
    options = _network_options(head, "prob_network") | {"rescale_actions": rescale}
    weights = _weights_under("prob_network", head)
    return _policy_or_q_function("DeterministicMLPPolicy", interface, trunk, options, weights)


def gaussian_policy(
    interface: Interface, trunk: Stack, head: Stack, std: Std, *, squash: bool, rescale: bool
) -> Blueprint:
    """A policy whose `head` gives the mean.

    With `squash`, a sample goes through a tanh. With `rescale`, [-1, 1] is mapped to the bounds.
    """
    options = _network_options(head, "mean_network")
    options |= {"squash": squash, "rescale_actions": rescale, **std.options}
    weights = _weights_under("mean_network", head) | std.weights
    return _policy_or_q_function("GaussianMLPPolicy", interface, trunk, options, weights)


def clipped_std_output(log_std: Linear) -> Std:
    """As in SAC, a second output layer gives the log standard deviation, clipped to [-20, 2]."""
    output = Stack()
    output.add_dense("output_std", log_std)
    options = {"std_share_network": True, "min_std": math.exp(-20), "max_std": math.exp(2)}
    return Std(options, output.weights)


def std_network(network: Stack) -> Std:
    """As under gSDE, a network of its own gives the log standard deviation from the features."""
    options = {"min_std": None, "std_network": network.layers}
    return Std(options, _weights_under("std_network", network))


def continuous_q_function(interface: Interface, trunk: Stack, head: Stack) -> Blueprint:
    """A critic whose `head` gives the value, or its quantiles, from the features and the action."""
    return _q_function("ContinuousMLPQFunction", interface, trunk, head, value_count=1)


def discrete_q_function(interface: Interface, trunk: Stack, head: Stack) -> Blueprint:
    """A greedy policy whose `head` gives the value, or the quantiles, of each action in turn."""
    action_count = interface.actions.flat_dim
    return _q_function("DiscreteMLPQFunction", interface, trunk, head, value_count=action_count)


def value_function(interface: Interface, network: Stack) -> Blueprint:
    """A regressor from observations to values, or a bare `Network` if `network` has an LSTM."""
    observed = interface.observation_space()
    layers = network.layers
    if any(layer["type"] == "lstm" for layer in layers):
        if layers[0]["type"] != "input":
            layers = [{"type": "input", "shape": [None, observed.flat_dim]}, *layers]
        return Blueprint({"type": "Network", "layers": layers}, network.weights)

    box_shape = observed.shape if isinstance(observed, Box) else ()
    spec = {
        "type": "DeterministicMLPRegressor",
        "input_shape": box_shape or [observed.flat_dim],
        "output_dim": 1,
        "normalize_inputs": False,
        "normalize_outputs": False,
        "network": layers,
    }
    weights = _weights_under("network", network)
    # A regressor has this counter of its own, for which the file has no tensor.
    weights["first_fit/count"] = Weight(source="", array=np.zeros(1))
    return Blueprint(spec, weights)


def observing_value_function(interface: Interface, trunk: Stack, head: Stack) -> Blueprint:
    """A value function that observes as the policy does, and so can share its trunk."""
    options = {"value_network": head.layers}
    weights = _weights_under("value_network", head)
    return _policy_or_q_function("MLPValueFunction", interface, trunk, options, weights)


def _q_function(
    class_name: str, interface: Interface, trunk: Stack, head: Stack, value_count: int
) -> Blueprint:
    """A Q-function that gives `value_count` values.

    If `head` has several outputs for each value, those outputs are its quantiles.
    """
    quantiles = head.layers[-1]["num_units"] // value_count
    options = {"q_network": head.layers, "num_quantiles": quantiles if quantiles > 1 else None}
    return _policy_or_q_function(
        class_name, interface, trunk, options, _weights_under("q_network", head)
    )


def _policy_or_q_function(
    class_name: str, interface: Interface, trunk: Stack, options: Spec, weights: Weights
) -> Blueprint:
    """Completes a class's own `options` and `weights` with the spaces, trunk and normalizer."""
    spec: Spec = {
        "type": class_name,
        "env_spec": {
            "observation_space": interface.observation_space(),
            "action_space": interface.actions,
        },
        "feature_network": trunk.layers or None,
        "action_mask": interface.mask_key,
        **options,
    }
    weights = weights | _weights_under("feature_network", trunk)
    statistics = interface.statistics
    if statistics.suits_normalizer:
        spec["normalize_observations"] = True
        spec["observation_epsilon"] = statistics.epsilon
        spec["observation_clip"] = statistics.common_clip
        weights |= _normalizer_weights(statistics)
    return Blueprint(spec, weights)


def _normalizer_weights(statistics: Statistics) -> Weights:
    """The statistics of all parts, flattened and joined, as the values of a model's normalizer."""
    parts = [statistics.parts[key] for key in parts_of(statistics.raw_space)]
    mean = np.concatenate([part.mean.ravel() for part in parts])
    variance = np.concatenate([part.variance.ravel() for part in parts])
    return {
        "normalizer/mean": Weight("obs_rms", mean),
        "normalizer/std": Weight("obs_rms", np.sqrt(variance)),
        "normalizer/count": Weight("obs_rms", np.array([statistics.count])),
    }


def _network_options(head: Stack, option: str) -> Spec:
    """The options that give a policy the network `head`.

    A plain MLP is given as `hidden_sizes` and so on, since that reads best. Any other is given as
    its layers, under `option`. The parameters have the same names either way.
    """
    # A layer's spec has the key "b" only to say that it has no bias.
    is_plain_mlp = all(layer["type"] == "dense" and "b" not in layer for layer in head.layers)
    if not is_plain_mlp:
        return {option: head.layers}
    *hidden, output = head.layers
    options: Spec = {"hidden_sizes": [layer["num_units"] for layer in hidden]}
    if hidden:
        options["hidden_nonlinearity"] = hidden[0]["nonlinearity"]
    if "nonlinearity" in output:
        options["output_nonlinearity"] = output["nonlinearity"]
    return options


def _weights_under(network: str, stack: Stack) -> Weights:
    """A stack's weights, with the prefix that a model gives them: "mean_network/hidden_0/W"."""
    return {f"{network}/{name}": weight for name, weight in stack.weights.items()}


def _log_odds(units: Tensor) -> Tensor:
    """The one logit of each bit, from the logits of its values 0 and 1, which alternate."""
    return units[1::2] - units[::2]
