"""The netspec models for each family of stable-baselines3's policies. The tensors' names tell the family."""

import itertools
import math
from typing import Any

import numpy as np

from netspec.importers.pickles.streams import Unreadable
from netspec.importers.sb3.builder import SAC_SPREAD, Builder, Inputs, Models
from netspec.importers.sb3.layers import Spec, Stack, Tensors
from netspec.importers.sb3.saved import Saved
from netspec.spaces import Box
from netspec.spaces.images import Image


class TorchModels(Builder):
    """Makes the models of one file of stable-baselines3's or sb3-contrib's."""

    def __init__(
        self, saved: Saved, inputs: Inputs, activation: Spec | None, max_bytes: int
    ) -> None:
        tensors = Tensors(saved.tensors)
        self._is_actor_critic = "value_net.weight" in tensors
        self._is_ars = not self._is_actor_critic and tensors.has_any("action_net.")
        default = {"nonlinearity": "tanh" if self._is_actor_critic else "relu"}
        super().__init__(saved, tensors, inputs, activation or default, max_bytes)
        self._needs_biases = not self._is_ars
        self._scales_images = bool(saved.number("normalize_images", True))

    def models(self) -> Models:
        if self._is_actor_critic:
            yield from self._actor_critic()
        elif self._is_ars:
            yield "policy", self._ars()
        elif self.tensors.has_any("actor.log_std"):
            yield "policy", self._sac_actor()
            yield from self._critics()
        elif self.tensors.has_any("actor.mu."):
            for suffix in self._suffixes("actor"):
                keys = self.tensors.numbered(f"actor{suffix}.mu")
                yield (
                    f"policy{suffix}",
                    self._deterministic(f"actor{suffix}.", keys, "tanh", rescale=True),
                )
            yield from self._critics()
        elif name := next(
            (x for x in ("q_net", "quantile_net") if self.tensors.has_any(f"{x}.{x}.")), None
        ):
            for suffix in self._suffixes(name):
                yield f"policy{suffix}", self._greedy(f"{name}{suffix}.", name)
        else:
            raise Unreadable("its tensors are those of no algorithm that is known here")

    def _suffixes(self, module: str) -> list[str]:
        """Of a module and its target. An actor or a Q-network that was saved alone has no target."""
        return [suffix for suffix in ("", "_target") if self.tensors.has_any(f"{module}{suffix}.")]

    def _extract(self, stack: Stack, owner: str, own: str, key: str | None, seen: Any) -> None:
        if self._scales_images and isinstance(seen, Image):
            stack.add("rescale", f"{own}pixels", scale=1 / 255)
        module = f"{owner}features_extractor" + ("" if key is None else f".extractors.{key}")
        if f"{module}.cnn.0.weight" in self.tensors:
            stack.nature_cnn(own, module, getattr(seen, "shape", ()))

    def _actor_critic(self) -> Models:
        tensors, shared = self.tensors, self.tensors.numbered("mlp_extractor.shared_net")
        pi, vf = (x if tensors.has_any(x + "features_extractor.") else "" for x in ("pi_", "vf_"))
        trunk, hidden = self._trunk(pi), shared + tensors.numbered("mlp_extractor.policy_net")
        trunk.lstm("lstm_actor")
        if isinstance(self._acted, Box):
            squash = bool(self._saved.number("squash_output", False))
            yield "policy", self._gaussian(trunk, hidden, "action_net", "log_std", squash)
        else:
            yield "policy", self._categorical(trunk, hidden, "action_net")
        yield "value", self._value(vf, shared + tensors.numbered("mlp_extractor.value_net"))

    def _value(self, extractor: str, hidden: list[str]) -> Any:
        stack = self._value_trunk(extractor)
        if "critic.weight" in self.tensors:  # RecurrentPPO's stand-in for a critic's LSTM
            stack.dense("projection", "critic")
        else:
            stack.lstm("lstm_critic" if self.tensors.has_any("lstm_critic.") else "lstm_actor")
        stack.hidden(hidden)
        stack.dense("output", "value_net")
        return self._value_function(stack)

    def _categorical(self, trunk: Stack, hidden: list[str], output: str) -> Any:
        head = self._stack()
        head.hidden(hidden)
        return self._categorical_policy(trunk, head, output)

    def _sac_actor(self) -> Any:
        is_clipped = "actor.mu.0.weight" in self.tensors
        clip = self._saved.number("clip_mean", 2.0) if is_clipped else math.inf
        hidden, mean = (
            self.tensors.numbered("actor.latent_pi"),
            "actor.mu.0" if is_clipped else "actor.mu",
        )
        return self._gaussian(self._trunk("actor."), hidden, mean, "actor.log_std", True, clip)

    def _gaussian(
        self,
        trunk: Stack,
        hidden: list[str],
        mean: str,
        log_std: str,
        squash: bool,
        clip: float = math.inf,
    ) -> Any:
        head, spread = self._stack(), self._stack()
        stored = (
            self.tensors.take(log_std, 1, 2) if f"{log_std}.weight" not in self.tensors else None
        )
        is_sde = stored is not None and stored.ndim == 2
        if (
            is_sde
            and self._saved.release < (1, 3)
            and self._saved.option("sde_net_arch", None) is not None
        ):
            spread.hidden(
                self.tensors.numbered(log_std.replace("log_std", "sde_features_extractor"))
            )
            head.hidden(hidden)
        else:
            (trunk if is_sde else head).hidden(hidden)
        size = head.dense("output", mean)
        if clip < math.inf:
            head.add("clip", "clipped", low=-clip, high=clip)
        options = head.as_options("mean_network") | {
            "min_std": None,
            "squash": squash,
            "rescale_actions": squash,
        }
        if stored is None:
            spread.dense("output_std", log_std)
            options |= SAC_SPREAD
        elif is_sde:
            options["std_network"] = self._sde(spread, log_std, stored, size)
        else:
            spread.set("output_std_param", log_std, param=stored)
            options["squash"] = False
            if squash:  # which SB3 refuses since 2.2
                self.notes.append(
                    "without gSDE, its squash_output only rescaled; here actions are also clipped to their bounds"
                )
        stacks = {"mean_network/": head, "std_network/" if is_sde else "": spread}
        return self._observer("GaussianMLPPolicy", options, trunk, stacks)

    def _sde(self, stack: Stack, key: str, log_std: Any, size: int) -> list[Spec]:
        if self._saved.number("use_expln", False):
            log_std = np.where(log_std > 0, np.log1p(np.log1p(np.abs(log_std) + 1e-6)), log_std)
        if log_std.shape[1] == 1:  # `full_std=False`
            log_std = np.broadcast_to(log_std, (len(log_std), size))
        stack.add("sde_std", "sde", num_units=size)
        stack.set("sde", key, log_std=log_std)
        self.notes.append(
            "it explored by gSDE, which keeps its noise for many steps; here each step has the same mean and standard "
            "deviation, but fresh noise. Deterministic actions are the same"
        )
        return stack.layers

    def _ars(self) -> Any:
        keys = self.tensors.numbered("action_net") or ["action_net"]
        if not isinstance(self._acted, Box):  # it always takes the highest score
            return self._q_function(
                "DiscreteMLPQFunction", self._trunk(""), self._mlp(keys, "action_net")
            )
        linear = (
            self._saved.policy_class.endswith("LinearPolicy")
            if self._saved.is_stock
            else len(keys) == 1
        )
        squash = bool(self._saved.number("squash_output", not linear))
        always_tanh = not linear and self._saved.release < (1, 7)
        return self._deterministic("", keys, "tanh" if squash or always_tanh else None, squash)

    def _deterministic(
        self, extractor: str, keys: list[str], nonlinearity: str | None, rescale: bool
    ) -> Any:
        head = self._mlp(keys, extractor + "mu", nonlinearity=nonlinearity)
        options = head.as_options("prob_network") | {"rescale_actions": rescale}
        return self._observer(
            "DeterministicMLPPolicy", options, self._trunk(extractor), {"prob_network/": head}
        )

    def _critics(self) -> Models:
        for suffix in self._suffixes("critic"):
            prefix = f"critic{suffix}."
            names = (
                (f"qf{i}" for i in itertools.count())
                if f"{prefix}qf0.0.weight" in self.tensors
                else ("q1_net", "q2_net")
            )
            for i, keys in enumerate(
                itertools.takewhile(bool, (self.tensors.numbered(prefix + x) for x in names))
            ):
                head = self._mlp(keys, prefix)
                yield (
                    f"qf{i}{suffix}",
                    self._q_function("ContinuousMLPQFunction", self._trunk(prefix), head),
                )

    def _greedy(self, prefix: str, name: str) -> Any:
        n = self._acted.flat_dim

        def by_action(x: Any) -> Any:
            """QR-DQN gives each quantile for all actions in turn."""
            return (
                x if len(x) % n else x.reshape(-1, n, *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)
            )

        head = self._mlp(self.tensors.numbered(prefix + name), prefix + name, rows=by_action)
        return self._q_function("DiscreteMLPQFunction", self._trunk(prefix), head)

    def _mlp(self, keys: list[str], module: str, **last: Any) -> Stack:
        stack = self._stack()
        stack.hidden(keys[:-1])
        stack.dense("output", keys[-1] if keys else f"{module}.0", **last)
        return stack
