"""The netspec models for each of SBX's networks.

Flax numbers the modules of each class in the order of their calls, so the names of the parameters tell the layers.
"""

import itertools
from typing import Any, cast

from netspec.core.errors import show
from netspec.importers.pickles.records import StandIn
from netspec.importers.pickles.streams import Unreadable
from netspec.importers.sb3.builder import SAC_SPREAD, Builder, Inputs, Models
from netspec.importers.sb3.layers import Spec, Stack, Tensors
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.sbx_saved import Network, networks_of
from netspec.importers.sb3.spaces import Key
from netspec.spaces import Box, Space

_LAYER_NORM_EPSILON = 1e-6  # Flax's default
_RENORM_EPSILON = 1e-3
_MOST_NETWORKS = 200


class FlaxModels(Builder):
    """Makes the models of one zip of SBX's."""

    def __init__(
        self, saved: Saved, inputs: Inputs, activation: Spec | None, max_bytes: int
    ) -> None:
        self._policy = cast(StandIn, saved.flax_policy)
        self._networks = list(itertools.islice(networks_of(self._policy), _MOST_NETWORKS + 1))
        if len(self._networks) > _MOST_NETWORKS:
            raise Unreadable(f"it holds more than the limit of {_MOST_NETWORKS} networks")
        arrays: dict[str, Any] = {}
        for network in self._networks:
            arrays |= network.tensors()
        default = {"nonlinearity": "tanh" if "vf_state" in self._policy else "relu"}
        super().__init__(saved, Tensors(arrays), inputs, activation or default, max_bytes)

    def models(self) -> Models:
        if not self._networks:
            raise Unreadable("its policy holds the parameters of no algorithm that is known here")
        for network in self._networks:
            if network.key == "value":
                stack = self._value_trunk("value")
                [output] = self._body(stack, network, outputs=1)
                stack.dense("output", output)
                yield "value", self._value_function(stack)
            elif network.key.startswith("qf") or "actor_state" not in self._policy:
                yield network.key, self._critic(network)
            else:
                yield network.key, self._actor(network)

    def _extract(self, stack: Stack, owner: str, own: str, key: Key, seen: Space) -> None:
        module = f"{owner}.NatureCNN_0"
        if not self.tensors.has_any(module):
            return
        stack.add("rescale", f"{own}pixels", scale=1 / 255)
        stack.convolutions(
            own, [f"{module}.Conv_{i}" for i in range(3)], getattr(seen, "shape", ())
        )
        stack.dense(f"{own}linear", f"{module}.Dense_0")
        stack.activate()

    def _critic(self, network: Network) -> Any:
        head = self._stack()
        [output] = self._body(head, network, outputs=1)
        head.dense("output", output)
        kind = "ContinuousMLPQFunction" if isinstance(self._acted, Box) else "DiscreteMLPQFunction"
        return self._q_function(kind, self._trunk(network.key), head)

    def _actor(self, network: Network) -> Any:
        trunk = self._trunk(network.key)
        head = self._stack()
        is_squashed = "log_std_max" in network.module
        outputs = self._body(head, network, outputs=2 if is_squashed else 1)
        if not isinstance(self._acted, Box):
            return self._categorical_policy(trunk, head, outputs[0])
        options: Spec = {"rescale_actions": self._policy.get("_squash_output") is True}
        log_std = f"{network.key}.log_std"
        if not is_squashed and log_std not in self.tensors:
            head.dense("output", outputs[0], nonlinearity="tanh")
            options |= head.as_options("prob_network")
            return self._observer("DeterministicMLPPolicy", options, trunk, {"prob_network/": head})
        head.dense("output", outputs[0])
        options |= head.as_options("mean_network") | {"min_std": None, "squash": is_squashed}
        spread = self._stack()
        if is_squashed:
            _require_stock_bounds(network.module)
            spread.dense("output_std", outputs[1])
            options |= SAC_SPREAD
        else:
            spread.set("output_std_param", log_std, param=self.tensors.take(log_std, 1))
        return self._observer(
            "GaussianMLPPolicy", options, trunk, {"mean_network/": head, "": spread}
        )

    def _numbered(self, prefix: str, kind: str) -> list[str]:
        names = (f"{prefix}.{kind}_{i}" for i in itertools.count())
        return list(itertools.takewhile(lambda name: self.tensors.has_any(name + "."), names))

    def _body(self, stack: Stack, network: Network, outputs: int) -> list[str]:
        """Adds all layers but the last `outputs` dense ones, whose keys it gives."""
        key = network.key
        dense = self._numbered(key, "Dense")
        if len(dense) < outputs:
            raise Unreadable(f"its {key} lacks an output layer")
        blocks = self._numbered(key, "SimbaResidualBlock")
        if (
            not blocks and network.module.get("use_batch_norm") is False
        ):  # CrossQ then makes one that nothing reads
            self.tensors.ignore(f"{key}.BatchRenorm_0.")
        else:
            self._renorm(stack, "input_renorm", f"{key}.BatchRenorm_0")
        if blocks:
            self._residual_body(stack, network, dense[0], blocks)
            return dense[-outputs:]
        for i, hidden in enumerate(dense[:-outputs]):
            stack.dense(f"hidden_{i}", hidden)
            _dropout(stack, network)
            self._layer_norm(stack, f"hidden_{i}_norm", f"{key}.LayerNorm_{i}")
            stack.activate()
            self._renorm(stack, f"hidden_{i}_renorm", f"{key}.BatchRenorm_{i + 1}")
        return dense[-outputs:]

    def _residual_body(self, stack: Stack, network: Network, first: str, blocks: list[str]) -> None:
        """SimBa (Lee et al., 2024). CrossQ has batch renormalization where the others have a layer norm."""
        stack.dense("embedding", first)
        for i, block in enumerate(blocks):
            before = stack.layers[-1]["name"]
            self._layer_norm(stack, f"block_{i}/norm", f"{block}.LayerNorm_0")
            self._renorm(stack, f"block_{i}/renorm", f"{block}.BatchRenorm_0")
            stack.dense(f"block_{i}/wide", f"{block}.Dense_0")
            stack.activate()
            stack.dense(f"block_{i}/narrow", f"{block}.Dense_1")
            stack.add("sum", f"block_{i}/sum", incoming=[before, f"block_{i}/narrow"])
            _dropout(stack, network)
        self._layer_norm(stack, "last_norm", f"{network.key}.LayerNorm_0")
        self._renorm(stack, "last_renorm", f"{network.key}.BatchRenorm_1")

    def _layer_norm(self, stack: Stack, name: str, key: str) -> None:
        """If the network has it."""
        if f"{key}.scale" in self.tensors:
            stack.add("layer_norm", name, epsilon=_LAYER_NORM_EPSILON)
            stack.set(name, key, **self._vectors(key, gamma="scale", beta="bias"))

    def _renorm(self, stack: Stack, name: str, key: str) -> None:
        """If the network has it. Outside training, it is a batch norm."""
        if f"{key}.scale" in self.tensors:
            stack.add("batch_norm", name, epsilon=_RENORM_EPSILON)
            stack.set(
                name,
                key,
                **self._vectors(key, gamma="scale", beta="bias", mean="mean", variance="var"),
            )
            self.tensors.ignore(f"{key}.")  # the limits and the counter of its training

    def _vectors(self, key: str, **names: str) -> dict[str, Any]:
        return {ours: self.tensors.take(f"{key}.{theirs}", 1) for ours, theirs in names.items()}


def _dropout(stack: Stack, network: Network) -> None:
    rate = network.module.get("dropout_rate")
    if isinstance(rate, float) and rate > 0:
        stack.add("dropout", f"{stack.layers[-1]['name']}_dropout", p=rate)


def _require_stock_bounds(actor: StandIn) -> None:
    bounds = [actor.get("log_std_min"), actor.get("log_std_max")]
    if not all(isinstance(x, int | float) for x in bounds) or bounds != [-20, 2]:
        raise Unreadable(
            f"its actor clips the log standard deviation to {show(bounds)}, not to SBX's [-20, 2]"
        )
