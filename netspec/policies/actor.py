"""One step of acting: the one implementation for every policy and population."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.distributions.base import Formulas, Info
from netspec.engine.graph import Program
from netspec.engine.stepping import Stepper
from netspec.layers.base import gives_new_array
from netspec.models.masks import Mask
from netspec.policies.episodes import Episodes, to_mask
from netspec.support.arrays import Floats, non_finite_word
from netspec.support.seeded import Stream


def decide(family: Formulas, outputs: Sequence[Any], noise: Any) -> tuple[Any, Info]:
    """The action and the distribution's values, on any backend. With no source of noise, the most likely action."""
    info = family.info(*outputs)
    return family.mode(info) if noise is None else family.sample(info, noise), info


def flattened(flatten: Callable[[Any], Floats], observation: Any) -> Floats:
    try:
        return flatten(observation)
    except NetspecError as error:
        raise NetspecError(f"bad observation: {error}") from None


class Actor:
    """Acts with views of `vector`, which is `[n]`, or `[rows, n]` for a model in each row."""

    is_compiled = False
    acts = False  # whether its `step` can also do the work of `env_action`

    def __init__(
        self,
        program: Program,
        family: Formulas,
        vector: Floats,
        random: Stream,
        mask: Mask | None = None,
    ) -> None:
        graph = program.graph
        self._program = program
        self._family = family
        self._vector = vector
        self._random = random
        self._mask = mask
        self._layout = graph.layout
        self._takes_action = len(program.fed) > 1
        self.remembers = self._takes_action or bool(program.cells)
        self._shared_outputs = [
            i for i, layer in enumerate(program.outputs) if not gives_new_array(layer)
        ]
        self.stepper = Stepper(program, graph.layout.views(vector), per_row=vector.ndim > 1)
        self.episodes = Episodes(graph, family.dim if self._takes_action else None)

    def for_vector(self, vector: Floats) -> "Actor":
        """One like this for other values, with episodes of its own."""
        return Actor(self._program, self._family, vector, self._random, self._mask)

    def reset(self, dones: Any) -> None:
        self.episodes.reset(None if dones is None else to_mask(dones))

    def step(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        """The action and info for `[features]`, or for `[rows, features]`. If it raises, nothing has changed."""
        stepper, one = self.stepper, flat.ndim == 1
        run = stepper.on_one if one else stepper.on_rows
        if self.remembers:
            stepper.before, stepper.after = self.episodes.current(flat.shape[:-1], stepper), {}
        outputs = run(flat, stepper.before["prev_action"]) if self._takes_action else run(flat)
        if self._mask:
            self._mask.require_legal(flat)
        # A network gives one array or two, so one product finds a NaN in either. It comes before any random draw.
        # `dot` is quicker, but would warn of an overflow in masked logits.
        product = (
            outputs[0].dot(outputs[-1])
            if one and not self._mask
            else np.vdot(outputs[0], outputs[-1])
        )
        if not math.isfinite(product):
            self._require_usable(flat, outputs)
        for i in self._shared_outputs:
            outputs[i] = outputs[i].copy()
        action, info = decide(
            self._family, outputs, None if deterministic else self._random.generator
        )
        if self._takes_action:
            info["prev_action"] = stepper.before["prev_action"].copy()
            stepper.after["prev_action"] = self._family.as_rows(action, flat.ndim).astype(
                np.float32
            )
        if self.remembers:
            self.episodes.advance(flat.shape[:-1], stepper.after)
        return action, info

    def _require_usable(self, flat: Floats, outputs: list[Floats]) -> None:
        with np.errstate(all="ignore"):
            info = self._family.info(*outputs)
        # A logit of -inf is a fair way to rule an action out.
        if all(
            np.isfinite(value).all() for key, value in info.items() if not key.endswith("logits")
        ):
            return
        if not np.isfinite(flat).all():
            cause = f"the observation holds {non_finite_word(flat)}"
        elif found := self._layout.first_non_finite(self._vector):
            cause = f"the parameter {found}"
        else:
            cause = "the observation and parameters are finite, so a layer overflowed or left its domain"
        raise NetspecError(f"cannot act, because the network's output is not finite: {cause}")
