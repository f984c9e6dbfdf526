"""The networks of each of stable-baselines3's and sb3-contrib's algorithms, told by their tensors.

    value_net                 PPO, A2C, TRPO, MaskablePPO and RecurrentPPO
    action_net, without that  ARS
    actor.log_std             SAC and TQC
    actor.mu, without that    TD3 and DDPG
    q_net, quantile_net       DQN and QR-DQN

A method for each takes the tensors of its modules, in the order in which SB3 runs them, and gives
the *blueprint* of each model: its spec and its weights. A network is laid out as a `Stack` of
layers in two parts. The *trunk* turns an observation into features, and the *head* turns those into
the outputs. gSDE is SB3's generalized state-dependent exploration.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netspec.importers.guards import Unreadable
from netspec.importers.sb3 import blueprints, inputs
from netspec.importers.sb3.extractor import OwnExtractor
from netspec.importers.sb3.inputs import Extractor, Interface, Join, ObservedPart
from netspec.importers.sb3.saved import Saved
from netspec.importers.stacks.activations import RELU, TANH, Activation
from netspec.importers.stacks.blueprints import Blueprint, Std, constant_std
from netspec.importers.stacks.stack import Stack
from netspec.importers.stacks.tensors import Linear, LSTMCell, Tensor, Tensors
from netspec.spaces import Box
from netspec.spaces.images import Image

_SHARED_LAYERS = "mlp_extractor.shared_net"
_GSDE_NOTE = (
    "it explored by gSDE, which keeps its noise for many steps; here each step has the same mean "
    "and standard deviation, but fresh noise. Deterministic actions are the same"
)
_SQUASH_NOTE = (
    "without gSDE, its squash_output only rescaled; here actions are also clipped to their bounds"
)


class _GaussianActor(NamedTuple):
    """The names of a Gaussian actor's modules, and the bound that its mean is clipped to."""

    hidden: list[str]
    mean: str
    log_std: str
    mean_clip: float = math.inf
    cells: Sequence[LSTMCell] = ()  # those that come before `hidden`


class TorchArchitecture:
    """Lays out the models of one file of stable-baselines3's or sb3-contrib's.

    Args:
        is_group: Whether the trunks of an actor-critic are to end where its two models part, so
            that a group can share them.

    Attributes:
        tensors: The state dict, from which each blueprint takes its weights.
        activation: The hidden layers' activation: the given one, or else the algorithm's default.
        notes: What the user should know of the models that have been laid out.
    """

    def __init__(
        self,
        saved: Saved,
        interface: Interface,
        activation: Activation | None,
        own_extractor: OwnExtractor | None,
        is_group: bool,
    ) -> None:
        self._is_group = is_group
        self.tensors = Tensors(saved.tensors)
        self.notes: list[str] = []
        self._saved = saved
        self._interface = interface
        self._own_extractor = own_extractor
        self._is_actor_critic = "value_net.weight" in self.tensors
        self._is_ars = not self._is_actor_critic and self.tensors.has_any("action_net.")
        self._scales_images = saved.kwargs.normalize_images
        self.activation = activation or (TANH if self._is_actor_critic else RELU)

    def blueprints(self) -> Iterator[tuple[str, Blueprint]]:
        """The key and the blueprint of each model, made one at a time."""
        if self._is_actor_critic:
            yield "policy", self._on_policy_actor()
            yield "value", self._value_function()
        elif self._is_ars:
            yield "policy", self._ars_policy()
        elif self.tensors.has_any("actor.log_std"):
            yield "policy", self._sac_actor()
            yield from self._critics()
        elif self.tensors.has_any("actor.mu."):
            for suffix in self._stored_suffixes("actor"):
                yield f"policy{suffix}", self._td3_actor(f"actor{suffix}")
            yield from self._critics()
        elif self.tensors.has_any("q_net.q_net."):
            yield from self._q_networks("q_net")
        elif self.tensors.has_any("quantile_net.quantile_net."):
            yield from self._q_networks("quantile_net")
        else:
            raise Unreadable("its tensors are those of no algorithm that is known here")

    # Actor-critics

    def _on_policy_actor(self) -> Blueprint:
        """PPO's actor runs the extractor, any LSTM, the MLP, and then `action_net`."""
        trunk = self._branch_trunk("pi")
        cells = self.tensors.lstm("lstm_actor")
        if not self._is_group or self._shares_lstm:
            trunk.add_lstm(cells)
            cells = []
        hidden = self._branch_modules("policy_net")
        if isinstance(self._interface.actions, Box):
            squash = self._saved.kwargs.squash_output(default=False)
            actor = _GaussianActor(hidden, mean="action_net", log_std="log_std", cells=cells)
            return self._gaussian_policy(trunk, actor, squash=squash)
        head = Stack()
        head.add_lstm(cells)
        self._add_hidden(head, hidden)
        logits = self._linear("action_net")
        # This may change the action space. The value function, laid out next, must see that too.
        self._interface = self._interface.for_logits(logits.units)
        return blueprints.categorical_policy(self._interface, trunk, head, logits)

    def _value_function(self) -> Blueprint:
        """PPO's value function runs the extractor, any LSTM, the MLP, and then `value_net`."""
        if self._is_group:
            trunk = self._branch_trunk("vf")
            network = Stack()
        else:
            extractor = self._extractor(self._branch_extractor("vf"))
            trunk = network = inputs.value_input_layers(self._interface, *extractor)
        if "critic.weight" in self.tensors:  # RecurrentPPO has this where the critic has no LSTM
            network.add_dense("projection", self._linear("critic"))
        elif self.tensors.has_any("lstm_critic."):
            network.add_lstm(self.tensors.lstm("lstm_critic"))
        else:
            trunk.add_lstm(self.tensors.lstm("lstm_actor"))  # it is shared, if there is one
        self._add_hidden(network, self._branch_modules("value_net"))
        network.add_dense("output", self._linear("value_net"))
        if self._is_group:
            return blueprints.observing_value_function(self._interface, trunk, network)
        return blueprints.value_function(self._interface, network)

    @property
    def _shares_lstm(self) -> bool:
        """Whether the value function has nothing of its own in place of the actor's LSTM."""
        return "critic.weight" not in self.tensors and not self.tensors.has_any("lstm_critic.")

    def _branch_trunk(self, branch: str) -> Stack:
        """The extractor of "pi" or "vf". For a group, any first layers that both share follow."""
        trunk = self._trunk(self._branch_extractor(branch))
        if self._is_group:
            for index, module in enumerate(self.tensors.linear_modules_in(_SHARED_LAYERS)):
                trunk.add_dense(f"shared_{index}", self._linear(module))
                trunk.activate(self.activation)
        return trunk

    def _branch_extractor(self, branch: str) -> str:
        """The name of the features extractor of "pi" or "vf". Before SB3 1.7, they shared one."""
        module = f"{branch}_features_extractor"
        return module if self.tensors.has_any(f"{module}.") else "features_extractor"

    def _branch_modules(self, branch: str) -> list[str]:
        """The names of the hidden layers of "policy_net" or "value_net".

        Before SB3 1.8, the two could share their first layers, so any such come first.
        """
        shared = [] if self._is_group else self.tensors.linear_modules_in(_SHARED_LAYERS)
        return shared + self.tensors.linear_modules_in(f"mlp_extractor.{branch}")

    # ARS and the off-policy algorithms

    def _ars_policy(self) -> Blueprint:
        """ARS's policy is the MLP `action_net`. In early linear policies, it is one layer."""
        saved = self._saved
        modules = self.tensors.linear_modules_in("action_net") or ["action_net"]
        if not isinstance(self._interface.actions, Box):  # it always takes the highest score
            trunk = self._trunk("features_extractor")
            return blueprints.discrete_q_function(self._interface, trunk, self._mlp(modules))

        if saved.is_stock:
            is_linear_policy = saved.policy_class.endswith("LinearPolicy")
        else:
            is_linear_policy = len(modules) == 1
        squash = saved.kwargs.squash_output(default=not is_linear_policy)
        always_had_tanh = not is_linear_policy and saved.release < (1, 7)
        head = self._mlp(modules, nonlinearity="tanh" if squash or always_had_tanh else None)
        trunk = self._trunk("features_extractor")
        return blueprints.deterministic_policy(self._interface, trunk, head, rescale=squash)

    def _sac_actor(self) -> Blueprint:
        """SAC's actor runs the MLP `latent_pi`, which feeds both `mu`, the mean, and `log_std`."""
        if "actor.mu.0.weight" in self.tensors:  # under gSDE, a `Hardtanh` may follow the module
            mean = "actor.mu.0"
            mean_clip = self._saved.kwargs.clip_mean
        else:
            mean = "actor.mu"
            mean_clip = math.inf
        trunk = self._trunk("actor.features_extractor")
        hidden = self.tensors.linear_modules_in("actor.latent_pi")
        actor = _GaussianActor(hidden, mean, "actor.log_std", mean_clip)
        return self._gaussian_policy(trunk, actor, squash=True)

    def _td3_actor(self, actor: str) -> Blueprint:
        """TD3's actor is the MLP `mu`, and then a tanh. `actor` is "actor" or "actor_target"."""
        head = self._mlp(self._mlp_modules(f"{actor}.mu"), nonlinearity="tanh")
        trunk = self._trunk(f"{actor}.features_extractor")
        return blueprints.deterministic_policy(self._interface, trunk, head, rescale=True)

    def _critics(self) -> Iterator[tuple[str, Blueprint]]:
        """Yields a Q-function for each MLP of the critic, and then of the target critic."""
        for suffix in self._stored_suffixes("critic"):
            critic = f"critic{suffix}"
            for index, modules in enumerate(self._critic_mlps(critic)):
                head = self._mlp(modules)
                trunk = self._trunk(f"{critic}.features_extractor")
                blueprint = blueprints.continuous_q_function(self._interface, trunk, head)
                yield f"qf{index}{suffix}", blueprint

    def _critic_mlps(self, critic: str) -> Iterator[list[str]]:
        """The linear modules of each MLP in a critic."""
        if f"{critic}.qf0.0.weight" in self.tensors:
            names: Iterator[str] = (f"qf{index}" for index in itertools.count())
        else:
            names = iter(["q1_net", "q2_net"])  # the first releases had exactly two
        for name in names:
            modules = self.tensors.linear_modules_in(f"{critic}.{name}")
            if not modules:
                return
            yield modules

    def _q_networks(self, name: str) -> Iterator[tuple[str, Blueprint]]:
        """Yields DQN's or QR-DQN's greedy policy, and then its target network.

        `name` is "q_net" or "quantile_net". It names both the network and the MLP inside it.
        """
        by_action = functools.partial(_group_by_action, self._interface.actions.flat_dim)
        for suffix in self._stored_suffixes(name):
            *hidden, output = self._mlp_modules(f"{name}{suffix}.{name}")
            head = Stack()
            self._add_hidden(head, hidden)
            head.add_dense("output", self._linear(output).map_units(by_action))
            trunk = self._trunk(f"{name}{suffix}.features_extractor")
            yield f"policy{suffix}", blueprints.discrete_q_function(self._interface, trunk, head)

    def _stored_suffixes(self, module: str) -> list[str]:
        """Lists "" if the file has `module`, and "_target" if it has its target network."""
        return [suffix for suffix in ("", "_target") if self.tensors.has_any(f"{module}{suffix}.")]

    # Gaussian policies

    def _gaussian_policy(self, trunk: Stack, actor: _GaussianActor, *, squash: bool) -> Blueprint:
        """A Gaussian policy of one of three kinds, which `actor.log_std` tells apart.

        That is a linear module in SAC, a vector in PPO, and a matrix under gSDE in either.
        """
        if f"{actor.log_std}.weight" in self.tensors:
            head = self._mean_head(actor)
            std = blueprints.clipped_std_output(self._linear(actor.log_std))
            return blueprints.gaussian_policy(
                self._interface, trunk, head, std, squash=squash, rescale=squash
            )
        log_std = self.tensors.take(actor.log_std, ranks=(1, 2))
        if log_std.ndim == 2:
            return self._gsde_policy(trunk, actor, log_std, squash)

        if squash:  # SB3 applied no tanh then, and refuses the option since 2.2
            self.notes.append(_SQUASH_NOTE)
        head = self._mean_head(actor)
        std = constant_std(actor.log_std, log_std)
        return blueprints.gaussian_policy(
            self._interface, trunk, head, std, squash=False, rescale=squash
        )

    def _gsde_policy(
        self, trunk: Stack, actor: _GaussianActor, log_std: Tensor, squash: bool
    ) -> Blueprint:
        """A policy with generalized state-dependent exploration, whose noise depends on features.

        Those come from the last hidden layer. Before 1.3, they could come from an MLP of their own.
        """
        noise = Stack()
        trunk.add_lstm(list(actor.cells))
        actor = actor._replace(cells=())
        if self._saved.release < (1, 3) and self._saved.kwargs.has_sde_net_arch:
            own_mlp = actor.log_std.replace("log_std", "sde_features_extractor")
            self._add_hidden(noise, self.tensors.linear_modules_in(own_mlp))
            head = self._mean_head(actor)
        else:  # the hidden layers go into the trunk, where the mean and the noise both read them
            self._add_hidden(trunk, actor.hidden)
            head = self._mean_head(actor._replace(hidden=[]))
        action_size = len(head.weights["output/b"].array)
        std = self._gsde_std(noise, actor.log_std, log_std, action_size)
        return blueprints.gaussian_policy(
            self._interface, trunk, head, std, squash=squash, rescale=squash
        )

    def _mean_head(self, actor: _GaussianActor) -> Stack:
        """The layers from the features to the mean."""
        head = Stack()
        head.add_lstm(list(actor.cells))
        self._add_hidden(head, actor.hidden)
        head.add_dense("output", self._linear(actor.mean))
        if actor.mean_clip < math.inf:
            head.add("clip", "clipped", low=-actor.mean_clip, high=actor.mean_clip)
        return head

    def _gsde_std(self, noise: Stack, source: str, log_std: Tensor, action_size: int) -> Std:
        """Adds gSDE's layer to `noise`, which makes that the network of the standard deviation.

        `log_std` is `[features, actions]` or `[features, 1]`, and `source` is its name in the file.
        """
        if self._saved.kwargs.use_expln:  # the logarithm of SB3's `expln`
            log_std = np.where(log_std > 0, np.log1p(np.log1p(np.abs(log_std) + 1e-6)), log_std)
        if log_std.shape[1] == 1:  # `full_std=False`
            log_std = np.broadcast_to(log_std, (len(log_std), action_size))
        noise.add("sde_std", "sde", num_units=action_size)
        noise.set_weights("sde", source, log_std=log_std)
        self.notes.append(_GSDE_NOTE)
        return blueprints.std_network(noise)

    # What all algorithms are made of

    def _trunk(self, extractor: str) -> Stack:
        """The layers that give a policy or a Q-function its features. `extractor` is a module."""
        return inputs.trunk_layers(self._interface, *self._extractor(extractor))

    def _extractor(self, module: str) -> tuple[Extractor, Join | None]:
        """What the extractor of that name does to each part, and then to all parts together."""
        if self._own_extractor is None:
            return functools.partial(self._add_extractor, module), None
        join = functools.partial(self._own_extractor.add_layers, self.tensors, module)
        return self._scale_pixels, join

    def _scale_pixels(self, stack: Stack, part: ObservedPart) -> None:
        if self._scales_images and isinstance(part.space, Image):
            stack.add("rescale", f"{part.prefix}pixels", scale=1 / 255)

    def _add_extractor(self, extractor: str, stack: Stack, part: ObservedPart) -> None:
        """What a stock extractor does to one part: it scales pixels, and may run a NatureCNN."""
        self._scale_pixels(stack, part)
        cnn = extractor if part.key is None else f"{extractor}.extractors.{part.key}"
        if f"{cnn}.cnn.0.weight" not in self.tensors:
            return
        convolutions = [f"{cnn}.cnn.{index}" for index in (0, 2, 4)]  # ReLUs lie between
        stack.add_nature_convolutions(part.prefix, part.space, self.tensors, convolutions, RELU)
        channels = stack.layers[-1]["num_filters"]
        linear = _reading_channels_last(self._linear(f"{cnn}.linear.0"), channels)
        stack.add_dense(f"{part.prefix}linear", linear, nonlinearity="relu")

    def _mlp(self, modules: list[str], **output_options: str | None) -> Stack:
        """An MLP of these linear modules, of which the last is its output layer."""
        stack = Stack()
        self._add_hidden(stack, modules[:-1])
        stack.add_dense("output", self._linear(modules[-1]), **output_options)
        return stack

    def _mlp_modules(self, sequential: str) -> list[str]:
        """The names of an MLP's linear modules.

        If the file has none, it returns the name that the first should have, so that taking that
        module raises an error which names the missing tensor.
        """
        return self.tensors.linear_modules_in(sequential) or [f"{sequential}.0"]

    def _add_hidden(self, stack: Stack, modules: list[str]) -> None:
        stack.add_hidden([self._linear(module) for module in modules], self.activation)

    def _linear(self, module: str) -> Linear:
        """Takes a linear module. Only ARS can be made without biases."""
        return self.tensors.linear(module, needs_bias=not self._is_ars)


def _group_by_action(action_count: int, units: Tensor) -> Tensor:
    """Reorders axis 0 from QR-DQN's `(quantile, action)` to netspec's `(action, quantile)`."""
    if len(units) % action_count:
        return units  # it is refused when the model is built
    by_quantile = units.reshape(-1, action_count, *units.shape[1:])
    return by_quantile.swapaxes(0, 1).reshape(units.shape)


def _reading_channels_last(linear: Linear, channels: int) -> Linear:
    """Reorders the inputs from PyTorch's `(channel, pixel)` to netspec's `(pixel, channel)`."""
    if linear.weight.shape[1] % channels:
        return linear  # it is refused when the model is built
    by_channel = linear.weight.reshape(linear.units, channels, -1)
    return linear._replace(weight=by_channel.swapaxes(1, 2).reshape(linear.weight.shape))
