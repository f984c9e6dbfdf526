"""The netspec models for each family of stable-baselines3's policies. The tensors' names tell the family."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core.errors import SpecError, show
from netspec.importers.sb3_layers import Spec, Stack, Tensors
from netspec.importers.sb3_zip import Zip
from netspec.importers.streams import Budget, Unreadable
from netspec.importers.vecnormalize import Statistics, parts_of
from netspec.spaces import Box, Dict, MultiBinary, MultiDiscrete, Space
from netspec.specs import building

Models = Iterator[tuple[str, Any]]


class Conversion:
    """Makes the models of one zip.

    Attributes:
        notes: Where the models differ from what was saved.
    """

    def __init__(
        self,
        saved: Zip,
        observed: Space,
        statistics: Statistics,
        mask: str | None,
        activation: Spec | None,
        max_bytes: int,
    ) -> None:
        self._saved, self._seen, self._statistics, self._mask = saved, observed, statistics, mask
        self.tensors, self.notes = Tensors(saved.tensors), list[str]()
        self._acted: Any = saved.space("action_space")
        self._budget = Budget(2 * max_bytes, "bytes of models")  # a shared module goes into each that uses it
        self.is_actor_critic = "value_net.weight" in self.tensors
        self.is_ars = not self.is_actor_critic and self.tensors.has_any("action_net.")
        self.activation = activation or {"nonlinearity": "tanh" if self.is_actor_critic else "relu"}
        self._scale_images = bool(saved.number("normalize_images", True))

    def models(self) -> Models:
        if self.is_actor_critic:
            yield from self._actor_critic()
        elif self.is_ars:
            yield "policy", self._ars()
        elif self.tensors.has_any("actor.log_std"):
            yield "policy", self._sac_actor()
            yield from self._critics()
        elif self.tensors.has_any("actor.mu."):
            for suffix in ("", "_target"):
                keys = self.tensors.numbered(f"actor{suffix}.mu")
                yield f"policy{suffix}", self._deterministic(f"actor{suffix}.", keys, "tanh", rescale=True)
            yield from self._critics()
        elif name := next((x for x in ("q_net", "quantile_net") if self.tensors.has_any(f"{x}.{x}.")), None):
            for suffix in ("", "_target"):
                yield f"policy{suffix}", self._greedy(f"{name}{suffix}.", name)
        else:
            raise Unreadable("its tensors are those of no algorithm that is known here")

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
        observed, stack = self._observed(), self._stack()
        stack.observe(
            f"{extractor}features_extractor", self._seen, observed.flat_dim, self._statistics, self._scale_images
        )
        if "critic.weight" in self.tensors:  # RecurrentPPO's stand-in for a critic's LSTM
            stack.dense("projection", "critic")
        else:
            stack.lstm("lstm_critic" if self.tensors.has_any("lstm_critic.") else "lstm_actor")
        stack.hidden(hidden)
        stack.dense("output", "value_net")
        if any(layer["type"] == "lstm" for layer in stack.layers):
            if stack.layers[0]["type"] != "input":
                stack.layers.insert(0, {"type": "input", "shape": [None, observed.flat_dim]})
            return self._build({"type": "Network", "layers": stack.layers}, {"": stack})
        spec = {
            "type": "DeterministicMLPRegressor",
            "input_shape": (observed.shape if isinstance(observed, Box) else ()) or [observed.flat_dim],
            "output_dim": 1,
            "normalize_inputs": False,
            "normalize_outputs": False,
            "network": stack.layers,
        }
        return self._build(spec, {"network/": stack}, {"first_fit/count": ("", np.zeros(1))})

    def _categorical(self, trunk: Stack, hidden: list[str], output: str) -> Any:
        head, rows, acted = self._stack(), None, self._acted
        if isinstance(acted, MultiBinary) and len(self.tensors.take(f"{output}.weight", 2)) == 2 * acted.flat_dim:
            # MaskablePPO has a logit, and an entry of the mask, for each value of a bit.
            if self._mask is None:
                rows = lambda x: x[1::2] - x[::2]  # noqa: E731
            else:
                self._acted = MultiDiscrete(np.full(acted.shape, 2), dtype="int8")
        head.hidden(hidden)
        head.dense("output", output, rows)
        options = head.as_options("prob_network") | {"rescale_actions": False}
        return self._observer("CategoricalMLPPolicy", options, trunk, {"prob_network/": head})

    def _sac_actor(self) -> Any:
        is_clipped = "actor.mu.0.weight" in self.tensors
        clip = self._saved.number("clip_mean", 2.0) if is_clipped else math.inf
        hidden, mean = self.tensors.numbered("actor.latent_pi"), "actor.mu.0" if is_clipped else "actor.mu"
        return self._gaussian(self._trunk("actor."), hidden, mean, "actor.log_std", True, clip)

    def _gaussian(
        self, trunk: Stack, hidden: list[str], mean: str, log_std: str, squash: bool, clip: float = math.inf
    ) -> Any:
        head, spread = self._stack(), self._stack()
        stored = self.tensors.take(log_std, 1, 2) if f"{log_std}.weight" not in self.tensors else None
        is_sde = stored is not None and stored.ndim == 2
        if is_sde and self._saved.is_before(1, 3) and self._saved.option("sde_net_arch", None) is not None:
            spread.hidden(self.tensors.numbered(log_std.replace("log_std", "sde_features_extractor")))
            head.hidden(hidden)
        else:
            (trunk if is_sde else head).hidden(hidden)
        size = head.dense("output", mean)
        if clip < math.inf:
            head.add("clip", "clipped", low=-clip, high=clip)
        options = head.as_options("mean_network") | {"min_std": None, "squash": squash, "rescale_actions": squash}
        if stored is None:
            spread.dense("output_std", log_std)
            options |= {"std_share_network": True, "min_std": math.exp(-20), "max_std": math.exp(2)}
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
        if not isinstance(self._acted, Box):
            self.notes.append("ARS always takes the action of the highest score; here that needs deterministic=True")
            return self._categorical(self._trunk(""), keys[:-1], keys[-1])
        linear = self._saved.policy_class.endswith("LinearPolicy") if self._saved.is_stock else len(keys) == 1
        squash = bool(self._saved.number("squash_output", not linear))
        always_tanh = not linear and self._saved.is_before(1, 7)
        return self._deterministic("", keys, "tanh" if squash or always_tanh else None, squash)

    def _deterministic(self, extractor: str, keys: list[str], nonlinearity: str | None, rescale: bool) -> Any:
        head = self._mlp(keys, extractor + "mu", nonlinearity=nonlinearity)
        options = head.as_options("prob_network") | {"rescale_actions": rescale}
        return self._observer("DeterministicMLPPolicy", options, self._trunk(extractor), {"prob_network/": head})

    def _critics(self) -> Models:
        for suffix in ("", "_target"):
            prefix = f"critic{suffix}."
            names = (
                (f"qf{i}" for i in itertools.count())
                if f"{prefix}qf0.0.weight" in self.tensors
                else ("q1_net", "q2_net")
            )
            for i, keys in enumerate(itertools.takewhile(bool, (self.tensors.numbered(prefix + x) for x in names))):
                head = self._mlp(keys, prefix)
                yield f"qf{i}{suffix}", self._q_function("ContinuousMLPQFunction", prefix, head, 1)

    def _greedy(self, prefix: str, name: str) -> Any:
        n = self._acted.flat_dim

        def by_action(x: Any) -> Any:
            """QR-DQN gives each quantile for all actions in turn."""
            return x if len(x) % n else x.reshape(-1, n, *x.shape[1:]).swapaxes(0, 1).reshape(x.shape)

        head = self._mlp(self.tensors.numbered(prefix + name), prefix + name, rows=by_action)
        return self._q_function("DiscreteMLPQFunction", prefix, head, n)

    def _q_function(self, kind: str, extractor: str, head: Stack, values: int) -> Any:
        quantiles = head.layers[-1]["num_units"] // values
        options = {"q_network": head.layers, "num_quantiles": quantiles if quantiles > 1 else None}
        return self._observer(kind, options, self._trunk(extractor), {"q_network/": head})

    def _stack(self) -> Stack:
        return Stack(self.tensors, self.activation, needs_biases=not self.is_ars)

    def _mlp(self, keys: list[str], module: str, **last: Any) -> Stack:
        stack = self._stack()
        stack.hidden(keys[:-1])
        stack.dense("output", keys[-1] if keys else f"{module}.0", **last)
        return stack

    @property
    def _normalizes_all(self) -> bool:
        """Only then can the model's own normalizer hold the statistics, and go on updating them."""
        return self._statistics.parts.keys() == parts_of(self._seen).keys()

    def _trunk(self, owner: str) -> Stack:
        stack, fixed = self._stack(), Statistics({}) if self._normalizes_all else self._statistics
        stack.observe(f"{owner}features_extractor", self._seen, self._seen.flat_dim, fixed, self._scale_images)
        return stack

    def _observed(self) -> Space:
        if self._mask is None:
            return self._seen
        parts = self._seen.spaces if isinstance(self._seen, Dict) else {"observation": self._seen}
        if self._mask in parts:
            raise Unreadable(f"its network reads a part {show(self._mask)} already; give action_mask another name")
        return Dict(parts | {self._mask: MultiBinary(self._acted.flat_dim)})

    def _observer(self, kind: str, options: Spec, trunk: Stack, stacks: dict[str, Stack]) -> Any:
        env_spec = {"observation_space": self._observed(), "action_space": self._acted}
        spec: Spec = {
            "type": kind,
            "env_spec": env_spec,
            "feature_network": trunk.layers or None,
            "action_mask": self._mask,
        }
        statistics, values = self._statistics, {}
        if self._normalizes_all:
            spec |= {
                "normalize_observations": True,
                "observation_epsilon": statistics.epsilon,
                "observation_clip": statistics.clip,
            }
            mean, variance = np.concatenate([statistics.parts[key] for key in parts_of(self._seen)], 1)
            values = {"mean": mean, "std": np.sqrt(variance), "count": np.array([statistics.count])}
        normalizer = {f"normalizer/{name}": ("obs_rms", value) for name, value in values.items()}
        return self._build(spec | options, stacks | {"feature_network/": trunk}, normalizer)

    def _build(self, spec: Spec, stacks: dict[str, Stack], more: Any = ()) -> Any:
        values = {prefix + name: x for prefix, stack in stacks.items() for name, x in stack.values.items()} | dict(more)
        self._budget.spend(4 * sum(array.size for _, array in values.values()))
        try:
            model = building.build(spec)
        except SpecError as error:
            raise Unreadable(f"its tensors do not fit its spaces: {error}") from error
        layout = model.param_layout()
        for param in layout:
            key, array = values.get(param.name, (None, None))
            if key is None:
                raise Unreadable(f"no tensor gives the parameter {show(param.name)}")
            if array.shape != param.shape:
                raise Unreadable(
                    f"{show(key)} does not fit: it gives {show(param.name)} the shape {array.shape}, not {param.shape}"
                )
        model.set_param_values(np.concatenate([values[param.name][1].ravel() for param in layout], dtype=np.float32))
        return model
