"""Makes the spec and the weights of a policy or a critic, from the parts of its network.

An actor's distribution is not named in the file. It is told by what the actor has:

| The actor has | Its distribution |
|---|---|
| A tensor for the standard deviation, or for its logarithm | A Gaussian |
| Tensors for the range of its actions | A squashed Gaussian |
| Neither, but its output is split in two | One that the user must name, with `std_type` |
| None of these | None: it is deterministic |
"""

import math
from typing import Any

import numpy as np

from netspec.core.errors import show
from netspec.core.plain import Spec
from netspec.importers.guards import Unreadable
from netspec.importers.rsl_rl.checkpoint import JOINT, Checkpoint, Place
from netspec.importers.rsl_rl.networks import BY_EXPORT, is_residual, read_normalizer, read_parts
from netspec.importers.rsl_rl.options import Options
from netspec.importers.stacks.blueprints import Blueprint, constant_std
from netspec.importers.stacks.stack import Stack
from netspec.importers.stacks.tensors import Linear
from netspec.spaces import Box, Space

# rsl_rl's defaults for `std_range`.
_STD_RANGE = (1e-6, 1e6)
_SQUASHED_STD_RANGE = (math.exp(-5), math.exp(2))

# Each name that a constant standard deviation has had, and whether it holds the logarithm.
_CONSTANT_STDS = {
    "std": False,
    "log_std": True,
    "distribution.std_param": False,
    "distribution.log_std_param": True,
}


class Network:
    """One network of a checkpoint. Each public method gives it as another kind of model."""

    def __init__(self, checkpoint: Checkpoint, place: Place, options: Options) -> None:
        self._checkpoint = checkpoint
        self._tensors = checkpoint.tensors
        self._place = place
        self._options = options
        self._parts = read_parts(checkpoint, place, options.activation)
        self._normalizer = read_normalizer(checkpoint, place.normalizer)

    # Policies

    def policy(self) -> Blueprint:
        owner = self._place.std_owner
        if owner is None:
            return self._deterministic_policy()
        for name, is_log in _CONSTANT_STDS.items():
            if f"{owner}.{name}" in self._tensors:
                return self._policy_with_constant_std(f"{owner}.{name}", is_log)
        distribution = f"{owner}.distribution"
        if f"{distribution}.range_scale" in self._tensors:
            return self._squashed_policy(distribution)

        has_distribution = distribution in self._checkpoint.modules
        if self._may_split_output(has_distribution):
            return self._policy_with_std_output()
        if has_distribution or owner == JOINT:  # before version 4, every actor had one
            raise Unreadable(
                f"{show(self._place.body)} has a distribution that rsl_rl does not; {BY_EXPORT}"
            )
        return self._deterministic_policy()

    def _may_split_output(self, has_distribution: bool) -> bool:
        """An MLP splits its output by a last module, and a `ResidualMLP` in its own code."""
        if self._place.body not in self._checkpoint.modules:
            return True
        if is_residual(self._checkpoint, self._place):
            return has_distribution
        return bool(self._parts.trailing)

    def _deterministic_policy(self) -> Blueprint:
        actions = _unbounded(self._parts.output.units)
        networks = {"feature_network": self._parts.memory, "prob_network": self._whole_body()}
        return self._blueprint("DeterministicMLPPolicy", actions, networks)

    def _policy_with_constant_std(self, key: str, is_log: bool) -> Blueprint:
        stored = self._tensors.take(key, ranks=(1,))
        bounds = np.array(self._options.std_range or _STD_RANGE)
        log_std = stored.clip(*np.log(bounds)) if is_log else np.log(stored.clip(*bounds))
        std = constant_std(key, log_std)
        actions = _unbounded(self._parts.output.units)
        networks = {"feature_network": self._parts.memory, "mean_network": self._whole_body()}
        blueprint = self._blueprint("GaussianMLPPolicy", actions, networks, **std.options)
        blueprint.weights.update(std.weights)
        return blueprint

    def _policy_with_std_output(self) -> Blueprint:
        if self._options.std_type is None:
            raise Unreadable(
                f"{show(self._place.body)} has no constant standard deviation, and a checkpoint "
                "does not say what the second half of its output is. For a state-dependent one, "
                "pass the config's std_type or noise_std_type as std_type (--std-type): 'scalar', "
                f"rsl_rl's default, or 'log'. A BetaDistribution cannot be converted; {BY_EXPORT}"
            )
        mean, raw_std = self._halves_of_output()
        low, high = self._options.std_range or _STD_RANGE
        std = _stack_of(raw_std)
        if self._options.std_type == "log":
            std.add("clip", "log_std", low=math.log(low), high=math.log(high))
        else:
            std.add("clip", "std", low=low, high=high)
            std.add("op", "log_std", op="log")
        return self._policy_with_two_outputs(_unbounded(mean.units), mean, std)

    def _squashed_policy(self, distribution: str) -> Blueprint:
        """The logarithm of its standard deviation is a tanh, stretched over the range."""
        mean, raw_std = self._halves_of_output()
        low, high = map(math.log, self._options.std_range or _SQUASHED_STD_RANGE)
        std = _stack_of(raw_std, nonlinearity="tanh")
        std.add("rescale", "log_std", scale=(high - low) / 2, offset=(high + low) / 2)

        scale = self._tensors.take(f"{distribution}.range_scale", ranks=(1, 0))
        offset = self._tensors.take(f"{distribution}.range_offset", ranks=(1, 0))
        if not {scale.shape, offset.shape} <= {(), (mean.units,)} or (scale <= 0).any():
            raise Unreadable(f"{show(distribution)} has no range for each of its actions")
        actions = Box(offset - scale, offset + scale, (mean.units,))
        return self._policy_with_two_outputs(actions, mean, std, squash=True, rescale_actions=True)

    def _policy_with_two_outputs(
        self, actions: Box, mean: Linear, std: Stack, **options: Any
    ) -> Blueprint:
        """All layers before the two outputs are the policy's trunk."""
        trunk = Stack()
        for stack in (self._parts.memory, self._parts.hidden):
            trunk.layers += stack.layers
            trunk.weights |= stack.weights
        networks = {"feature_network": trunk, "mean_network": _stack_of(mean), "std_network": std}
        return self._blueprint("GaussianMLPPolicy", actions, networks, min_std=None, **options)

    def _halves_of_output(self) -> tuple[Linear, Linear]:
        """The units that give the mean, and those that give the standard deviation."""
        output = self._parts.output
        self._require_no_trailing(beyond=1)
        half, odd = divmod(output.units, 2)
        if odd:
            raise Unreadable(f"{show(output.module)} does not give two numbers for each action")
        return output.map_units(lambda x: x[:half]), output.map_units(lambda x: x[half:])

    # Critics

    def value_function(self, actions: Space) -> Blueprint:
        networks = {"feature_network": self._parts.memory, "value_network": self._whole_body()}
        return self._blueprint("MLPValueFunction", actions, networks)

    def q_function(self, actions: Space) -> Blueprint:
        """SAC's critic reads an action in [-1, 1]. It gives a value, or logits over values."""
        body = self._whole_body()
        bins = self._parts.output.units
        if bins > 1:
            if self._options.value_range is None:
                raise Unreadable(
                    "it is categorical, and a checkpoint does not hold the values of its bins; "
                    "pass value_range (--value-range), which is (-5, 5) by default in rsl_rl"
                )
            body.layers[-1]["nonlinearity"] = "softmax"
            values = np.linspace(*self._options.value_range, bins)
            fixed = {"trainable": False, "regularizable": False}
            body.add_dense("expectation", Linear("value_range", values[None], None), tags=fixed)
        networks = {"feature_network": self._parts.memory, "q_network": body}
        return self._blueprint("ContinuousMLPQFunction", actions, networks, actions.flat_dim)

    # What all share

    def _whole_body(self) -> Stack:
        self._require_no_trailing(beyond=0)
        body = self._parts.hidden
        body.add_dense("output", self._parts.output)
        return body

    def _require_no_trailing(self, beyond: int) -> None:
        if (self._parts.trailing or 0) > beyond:
            raise Unreadable(
                f"{show(self._place.body)} ends in a module that a checkpoint does not name, such "
                f"as an activation; {BY_EXPORT}"
            )

    def _blueprint(
        self,
        class_name: str,
        actions: Space,
        networks: dict[str, Stack],
        action_inputs: int = 0,
        **options: Any,
    ) -> Blueprint:
        """`networks` are by their options' names. Their last `action_inputs` are not observed."""
        observations = _unbounded(self._parts.input_size - action_inputs)
        spec: Spec = {
            "type": class_name,
            "env_spec": {"observation_space": observations, "action_space": actions},
            **self._normalizer.options,
            **options,
        }
        weights = dict(self._normalizer.weights)
        for option, stack in networks.items():
            spec[option] = stack.layers or None
            weights |= {f"{option}/{name}": weight for name, weight in stack.weights.items()}
        return Blueprint(spec, weights)


def _unbounded(size: int) -> Box:
    return Box(-np.inf, np.inf, (size,))


def _stack_of(output: Linear, **options: Any) -> Stack:
    stack = Stack()
    stack.add_dense("output", output, **options)
    return stack
