"""The layers of each of SBX's networks, told by the names of its parameters.

Flax numbers the modules of each class in the order of their calls: "Dense_0", "LayerNorm_0",
"Dense_1". Every network is an optional CNN, a body of hidden layers, and one or two output layers.

Each becomes a *blueprint*: a model's spec and weights. Its layers are laid out in two `Stack`s. The
*trunk* turns an observation into features, and the *head* turns those into the outputs.
"""

import functools
import itertools
from collections.abc import Iterator

from netspec.core.errors import show
from netspec.importers.guards import Unreadable
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.sb3 import blueprints, inputs
from netspec.importers.sb3.inputs import Interface, ObservedPart
from netspec.importers.sb3.sbx.networks import Network, networks_of, state_dict_of
from netspec.importers.stacks.activations import RELU, TANH, Activation
from netspec.importers.stacks.blueprints import Blueprint, constant_std
from netspec.importers.stacks.stack import Stack
from netspec.importers.stacks.tensors import Tensors
from netspec.spaces import Box

_LAYER_NORM_EPSILON = 1e-6  # Flax's default
_RENORM_EPSILON = 1e-3  # SBX's default


class FlaxArchitecture:
    """Lays out the models of one zip of SBX's. It has the attributes of `TorchArchitecture`."""

    def __init__(
        self, policy: StandIn, interface: Interface, activation: Activation | None, is_group: bool
    ) -> None:
        self._is_group = is_group
        self._policy = policy
        self._interface = interface
        self._networks = networks_of(policy)
        self.tensors = Tensors(state_dict_of(self._networks))
        self.activation = activation or (TANH if "vf_state" in policy else RELU)
        self.notes: list[str] = []

    def blueprints(self) -> Iterator[tuple[str, Blueprint]]:
        """The key and the blueprint of each model, made one at a time."""
        if not self._networks:
            raise Unreadable("its policy holds the parameters of no algorithm that is known here")
        for network in self._networks:
            if network.key == "value":
                yield network.key, self._value_function(network)
            elif network.key.startswith("qf") or "actor_state" not in self._policy:
                yield network.key, self._q_function(network)
            else:
                yield network.key, self._actor(network)

    def _value_function(self, network: Network) -> Blueprint:
        add_cnn = functools.partial(self._add_cnn, network)
        stack = Stack() if self._is_group else inputs.value_input_layers(self._interface, add_cnn)
        [output] = self._add_body(stack, network, output_count=1)
        stack.add_dense("output", self.tensors.linear(output))
        if self._is_group:
            return blueprints.observing_value_function(self._interface, self._trunk(network), stack)
        return blueprints.value_function(self._interface, stack)

    def _q_function(self, network: Network) -> Blueprint:
        """Lays out a critic for continuous actions, or else DQN's Q-network."""
        head = Stack()
        [output] = self._add_body(head, network, output_count=1)
        head.add_dense("output", self.tensors.linear(output))
        trunk = self._trunk(network)
        if isinstance(self._interface.actions, Box):
            return blueprints.continuous_q_function(self._interface, trunk, head)
        return blueprints.discrete_q_function(self._interface, trunk, head)

    def _actor(self, network: Network) -> Blueprint:
        """Lays out an actor of any algorithm.

        PPO's is categorical, or Gaussian with a `log_std` parameter. SAC's is a squashed Gaussian,
        with output layers for the mean and the log standard deviation. TD3's is deterministic.
        """
        trunk = self._trunk(network)
        head = Stack()
        is_squashed = "log_std_max" in network.module
        outputs = self._add_body(head, network, output_count=2 if is_squashed else 1)
        output = self.tensors.linear(outputs[0])
        if not isinstance(self._interface.actions, Box):
            # This may change the action space. The value function must see that too.
            self._interface = self._interface.for_logits(output.units)
            return blueprints.categorical_policy(self._interface, trunk, head, output)

        rescale = self._policy.get("_squash_output") is True
        log_std = f"{network.key}.log_std"
        if is_squashed:
            _require_stock_std_bounds(network.module)
            std = blueprints.clipped_std_output(self.tensors.linear(outputs[1]))
        elif log_std in self.tensors:
            std = constant_std(log_std, self.tensors.take(log_std, ranks=(1,)))
        else:
            head.add_dense("output", output, nonlinearity="tanh")
            return blueprints.deterministic_policy(self._interface, trunk, head, rescale=rescale)
        head.add_dense("output", output)
        return blueprints.gaussian_policy(
            self._interface, trunk, head, std, squash=is_squashed, rescale=rescale
        )

    def _trunk(self, network: Network) -> Stack:
        """The layers that give a policy or a Q-function its features."""
        return inputs.trunk_layers(self._interface, functools.partial(self._add_cnn, network))

    def _add_cnn(self, network: Network, stack: Stack, part: ObservedPart) -> None:
        """Adds the network's NatureCNN, if it has one. Flax flattens an image as netspec does."""
        cnn = f"{network.key}.NatureCNN_0"
        if not self.tensors.has_any(cnn):
            return
        stack.add("rescale", f"{part.prefix}pixels", scale=1 / 255)
        modules = [f"{cnn}.Conv_{index}" for index in range(3)]
        stack.add_nature_convolutions(
            part.prefix, part.space, self.tensors, modules, self.activation
        )
        stack.add_dense(f"{part.prefix}linear", self.tensors.linear(f"{cnn}.Dense_0"))
        stack.activate(self.activation)

    def _add_body(self, stack: Stack, network: Network, output_count: int) -> list[str]:
        """Adds the hidden layers, and returns the names of the `output_count` output layers."""
        dense_modules = self._modules_of_class(network, "Dense")
        if len(dense_modules) < output_count:
            raise Unreadable(f"its {network.key} lacks an output layer")
        blocks = self._modules_of_class(network, "SimbaResidualBlock")

        input_renorm = f"{network.key}.BatchRenorm_0"
        if not blocks and network.module.get("use_batch_norm") is False:
            self.tensors.ignore(f"{input_renorm}.")  # CrossQ then makes one that nothing reads
        else:
            self._maybe_add_renorm(stack, "input_renorm", input_renorm)
        if blocks:
            self._add_simba(stack, network, dense_modules[0], blocks)
        else:
            self._add_mlp(stack, network, dense_modules[:-output_count])
        return dense_modules[-output_count:]

    def _add_mlp(self, stack: Stack, network: Network, hidden: list[str]) -> None:
        """Adds hidden layers, each with the dropout and the normalizations that it has."""
        for index, module in enumerate(hidden):
            name = f"hidden_{index}"
            stack.add_dense(name, self.tensors.linear(module))
            _maybe_add_dropout(stack, network)
            self._maybe_add_layer_norm(stack, f"{name}_norm", f"{network.key}.LayerNorm_{index}")
            stack.activate(self.activation)
            renorm = f"{network.key}.BatchRenorm_{index + 1}"  # number 0 is on the input
            self._maybe_add_renorm(stack, f"{name}_renorm", renorm)

    def _add_simba(self, stack: Stack, network: Network, embedding: str, blocks: list[str]) -> None:
        """Adds the residual blocks of SimBa (Lee et al., 2024).

        CrossQ's blocks have batch renormalization where those of SAC and TQC have a layer norm.
        """
        stack.add_dense("embedding", self.tensors.linear(embedding))
        for index, block in enumerate(blocks):
            name = f"block_{index}"
            block_input = stack.last_name
            self._maybe_add_layer_norm(stack, f"{name}/norm", f"{block}.LayerNorm_0")
            self._maybe_add_renorm(stack, f"{name}/renorm", f"{block}.BatchRenorm_0")
            stack.add_dense(f"{name}/wide", self.tensors.linear(f"{block}.Dense_0"))
            stack.activate(self.activation)
            stack.add_dense(f"{name}/narrow", self.tensors.linear(f"{block}.Dense_1"))
            stack.add("sum", f"{name}/sum", incoming=[block_input, f"{name}/narrow"])
            _maybe_add_dropout(stack, network)
        self._maybe_add_layer_norm(stack, "last_norm", f"{network.key}.LayerNorm_0")
        self._maybe_add_renorm(stack, "last_renorm", f"{network.key}.BatchRenorm_1")

    def _maybe_add_layer_norm(self, stack: Stack, name: str, module: str) -> None:
        """Adds the layer norm `module`, if the network has it."""
        if f"{module}.scale" not in self.tensors:
            return
        stack.add("layer_norm", name, epsilon=_LAYER_NORM_EPSILON)
        self._set_scale_and_bias(stack, name, module)

    def _maybe_add_renorm(self, stack: Stack, name: str, module: str) -> None:
        """Adds the batch renormalization `module`, if the network has it.

        Outside training, that computes what a batch norm does.
        """
        if f"{module}.scale" not in self.tensors:
            return
        stack.add("batch_norm", name, epsilon=_RENORM_EPSILON)
        self._set_scale_and_bias(stack, name, module)
        mean = self.tensors.take(f"{module}.mean", ranks=(1,))
        variance = self.tensors.take(f"{module}.var", ranks=(1,))
        stack.set_weights(name, module, mean=mean, variance=variance)
        self.tensors.ignore(f"{module}.")  # the limits and the counter of its training

    def _set_scale_and_bias(self, stack: Stack, name: str, module: str) -> None:
        scale = self.tensors.take(f"{module}.scale", ranks=(1,))
        bias = self.tensors.take(f"{module}.bias", ranks=(1,))
        stack.set_weights(name, module, gamma=scale, beta=bias)

    def _modules_of_class(self, network: Network, class_name: str) -> list[str]:
        """The names of the network's own modules of one class, in the order of their calls."""
        modules = (f"{network.key}.{class_name}_{index}" for index in itertools.count())
        return list(itertools.takewhile(lambda module: self.tensors.has_any(f"{module}."), modules))


def _maybe_add_dropout(stack: Stack, network: Network) -> None:
    """Adds dropout, if the network has a rate for it."""
    rate = network.module.get("dropout_rate")
    if isinstance(rate, float) and rate > 0:
        stack.add("dropout", f"{stack.last_name}_dropout", p=rate)


def _require_stock_std_bounds(actor: StandIn) -> None:
    """Refuses an actor whose bounds differ from those that `clipped_std_output` applies."""
    bounds = [actor.get("log_std_min"), actor.get("log_std_max")]
    if not all(isinstance(bound, int | float) for bound in bounds) or bounds != [-20, 2]:
        raise Unreadable(
            f"its actor clips the log standard deviation to {show(bounds)}, not to SBX's [-20, 2]"
        )
