"""What the models of stable-baselines3's and SBX's files share: the steps before their first tensor, and building."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from netspec.core.errors import SpecError, show
from netspec.importers.pickles.streams import Budget, Unreadable
from netspec.importers.sb3.layers import Spec, Stack, Tensors
from netspec.importers.sb3.saved import Saved
from netspec.importers.sb3.spaces import Key, parts_of
from netspec.importers.sb3.vecnormalize import Part, Statistics
from netspec.spaces import Box, Dict, MultiBinary, MultiDiscrete, Space
from netspec.specs import building

Models = Iterator[tuple[str, Any]]

SAC_SPREAD = {"std_share_network": True, "min_std": math.exp(-20), "max_std": math.exp(2)}
"""A second output layer gives the log standard deviation, which is clipped."""


@dataclass
class Inputs:
    """What the models observe.

    Attributes:
        seen: The space that the policy had in training, after all wrappers.
        statistics: Those of `VecNormalize`, with the space of raw observations.
        mask: The key of the action mask, if that is observed too.
    """

    seen: Space
    statistics: Statistics
    mask: str | None


class Builder:
    """Makes the models of one file. A subclass knows one library's networks.

    Attributes:
        notes: What the user should know of them.
    """

    _needs_biases = True

    def __init__(
        self, saved: Saved, tensors: Tensors, inputs: Inputs, activation: Spec, max_bytes: int
    ) -> None:
        self.tensors = tensors
        self.activation = activation
        self.notes: list[str] = []
        self._saved = saved
        self._inputs = inputs
        self._statistics = inputs.statistics
        self._acted: Any = saved.space("action_space")
        self._budget = Budget(
            2 * max_bytes, "bytes of models"
        )  # a shared module goes into each that uses it

    def models(self) -> Models:
        raise NotImplementedError

    def _extract(self, stack: Stack, owner: str, own: str, key: Key, seen: Space) -> None:
        """Adds what the features extractor of `owner` does to one part. `own` starts the layers' names."""
        raise NotImplementedError

    def _stack(self) -> Stack:
        return Stack(self.tensors, self.activation, self._needs_biases)

    @property
    def _has_normalizer(self) -> bool:
        """Whether the model's own normalizer can hold the statistics, and so go on updating them."""
        statistics = self._statistics
        return (
            statistics.frames is None
            and statistics.parts.keys() == parts_of(statistics.space).keys()
        )

    @property
    def _one_clip(self) -> float | None:
        """The bound on normalized entries, if all have the same."""
        bounds = np.unique(
            np.concatenate([part.clip.ravel() for part in self._statistics.parts.values()])
        )
        return float(bounds[0]) if len(bounds) == 1 and 0 < bounds[0] < math.inf else None

    def _trunk(self, owner: str) -> Stack:
        return self._features(owner, self._statistics.space.flat_dim, self._has_normalizer)

    def _value_trunk(self, owner: str) -> Stack:
        """A value function has no normalizer, and is given the mask too."""
        return self._features(owner, self._observed().flat_dim, is_normalized=False)

    def _features(self, owner: str, width: int, is_normalized: bool) -> Stack:
        """The features of the first entries of `width`. It has no layers if they are the input itself."""
        statistics = self._statistics
        stack = self._stack()
        stack.add("input", "input", shape=[None, width])
        if statistics.frames is not None:
            stack.add("slice", "frames", start=0, stop=len(statistics.frames))
            stack.add("frame_mask", "is_real", frames=statistics.frames.tolist())
        ends = []
        start = 0
        for key, seen in parts_of(self._inputs.seen).items():
            own = "" if key is None else f"{key}/"
            place = {"start": start, "stop": start + seen.flat_dim}
            start += seen.flat_dim
            if seen.flat_dim < width or statistics.frames is not None:
                stack.add("slice", f"{own}part", incoming="input", **place)
            if key in statistics.parts:
                self._normalize(stack, own, statistics.parts[key], is_normalized)
            if key in statistics.parts and statistics.frames is not None:
                # `VecFrameStack` padded with zeros after the normalization, so the padding must stay zero.
                normalized = stack.layers[-1]["name"]
                stack.add("slice", f"{own}part_is_real", incoming="is_real", **place)
                stack.add("product", f"{own}padded", incoming=[normalized, f"{own}part_is_real"])
            self._extract(stack, owner, own, key, seen)
            ends.append(stack.layers[-1]["name"])
        if start == width and all(layer["type"] in ("input", "slice") for layer in stack.layers):
            stack.layers.clear()
        elif len(ends) > 1:
            stack.add("concat", "features", incoming=ends)
        return stack

    def _normalize(self, stack: Stack, own: str, part: Part, is_normalized: bool) -> None:
        """Adds what the model's own normalizer and `observation_clip` have not done."""
        if not is_normalized:
            # Two steps, since float32 would lose a small spread around a large mean in one.
            scale = (part.variance + self._statistics.epsilon) ** -0.5
            stack.add("rescale", f"{own}centered", scale=1, offset=(-part.mean).ravel().tolist())
            stack.add("rescale", f"{own}standardized", scale=scale.ravel().tolist())
        if np.isinf(part.clip).all() or (is_normalized and self._one_clip):
            return
        bound = np.asarray(self._one_clip or part.clip.ravel())
        stack.add("clip", f"{own}clipped", low=(-bound).tolist(), high=bound.tolist())

    def _observed(self) -> Space:
        space = self._statistics.space
        mask = self._inputs.mask
        if mask is None:
            return space
        parts = space.spaces if isinstance(space, Dict) else {"observation": space}
        if mask in parts:
            raise Unreadable(
                f"its network reads a part {show(mask)} already; give action_mask another name"
            )
        return Dict(parts | {mask: MultiBinary(self._acted.flat_dim)})

    def _categorical_policy(self, trunk: Stack, head: Stack, output: str) -> Any:
        """`head` has the hidden layers, and gains the logits."""
        acted = self._acted
        rows = None
        if (
            isinstance(acted, MultiBinary)
            and len(self.tensors.take(f"{output}.weight", 2)) == 2 * acted.flat_dim
        ):
            # MaskablePPO and SBX have a logit, and an entry of any mask, for each value of a bit.
            if self._inputs.mask is None:
                rows = _log_odds
            else:
                self._acted = MultiDiscrete(np.full(acted.shape, 2), dtype="int8")
        head.dense("output", output, rows)
        options = head.as_options("prob_network") | {"rescale_actions": False}
        return self._observer("CategoricalMLPPolicy", options, trunk, {"prob_network/": head})

    def _q_function(self, kind: str, trunk: Stack, head: Stack) -> Any:
        values = self._acted.flat_dim if kind == "DiscreteMLPQFunction" else 1
        quantiles = head.layers[-1]["num_units"] // values
        options = {"q_network": head.layers, "num_quantiles": quantiles if quantiles > 1 else None}
        return self._observer(kind, options, trunk, {"q_network/": head})

    def _value_function(self, stack: Stack) -> Any:
        observed = self._observed()
        if any(layer["type"] == "lstm" for layer in stack.layers):
            if stack.layers[0]["type"] != "input":
                stack.layers.insert(0, {"type": "input", "shape": [None, observed.flat_dim]})
            return self._build({"type": "Network", "layers": stack.layers}, {"": stack})
        spec = {
            "type": "DeterministicMLPRegressor",
            "input_shape": (observed.shape if isinstance(observed, Box) else ())
            or [observed.flat_dim],
            "output_dim": 1,
            "normalize_inputs": False,
            "normalize_outputs": False,
            "network": stack.layers,
        }
        return self._build(spec, {"network/": stack}, {"first_fit/count": ("", np.zeros(1))})

    def _observer(self, kind: str, options: Spec, trunk: Stack, stacks: dict[str, Stack]) -> Any:
        spec: Spec = {
            "type": kind,
            "env_spec": {"observation_space": self._observed(), "action_space": self._acted},
            "feature_network": trunk.layers or None,
            "action_mask": self._inputs.mask,
        }
        statistics = self._statistics
        values = {}
        if self._has_normalizer:
            spec |= {
                "normalize_observations": True,
                "observation_epsilon": statistics.epsilon,
                "observation_clip": self._one_clip,
            }
            parts = [statistics.parts[key] for key in parts_of(statistics.space)]
            values = {
                "mean": np.concatenate([part.mean.ravel() for part in parts]),
                "std": np.concatenate([np.sqrt(part.variance.ravel()) for part in parts]),
                "count": np.array([statistics.count]),
            }
        normalizer = {f"normalizer/{name}": ("obs_rms", value) for name, value in values.items()}
        return self._build(spec | options, stacks | {"feature_network/": trunk}, normalizer)

    def _build(self, spec: Spec, stacks: dict[str, Stack], more: Any = ()) -> Any:
        values = {
            prefix + name: x for prefix, stack in stacks.items() for name, x in stack.values.items()
        } | dict(more)
        self._budget.spend(4 * sum(array.size for _, array in values.values()))
        try:
            model = building.build_builtin(spec)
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
        model.set_param_values(
            np.concatenate([values[param.name][1].ravel() for param in layout], dtype=np.float32)
        )
        return model


def _log_odds(rows: Any) -> Any:
    """Each bit's one logit, from those of its two values."""
    return rows[1::2] - rows[::2]
