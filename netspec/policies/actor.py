"""One step of acting in NumPy: the one implementation for every policy and population.

`Policy.get_action` flattens the observation and calls `Actor.step`. That runs the network through
an `engine.stepping.Stepper`, draws from the distribution, and moves the `Episodes` on.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError
from netspec.distributions.base import Formulas, Info
from netspec.engine.episode_state import PREV_ACTION
from netspec.engine.graph import Subgraph
from netspec.engine.stepping import Stepper
from netspec.layers.base import gives_new_array
from netspec.models.masks import Mask
from netspec.ops import Array
from netspec.policies.episodes import Episodes
from netspec.support.arrays import Floats, non_finite_word
from netspec.support.seeded import Stream


def decide(formulas: Formulas, outputs: Sequence[Array], noise: Any) -> tuple[Any, Info]:
    """The raw action and the distribution's values for a network's outputs, on any backend.

    `noise` is a source for `ops.random_*`, or None for the most likely action.
    """
    info = formulas.info(*outputs)
    action = formulas.mode(info) if noise is None else formulas.sample(info, noise)
    return action, info


def keys_that_must_be_finite(info_keys: Sequence[str]) -> list[str]:
    """All but the logits, where -inf is a fair way to rule an action out."""
    return [key for key in info_keys if not key.endswith("logits")]


class Actor:
    """A policy's network and distribution, bound to a parameter vector.

    Args:
        subgraph: From the flat observation, and the previous action if that is an input, to the
            distribution's values.
        vector: `[n]`, or `[rows, n]` for a population. It is read in place, so writes to it count.
        mask: The part of the observation that says which choices are legal, if there is one.

    Attributes:
        has_state: Whether a step reads and advances `episodes`.
    """

    whole_step = whole_steps = None  # only a `CompiledActor` has these

    def __init__(
        self,
        subgraph: Subgraph,
        formulas: Formulas,
        vector: Floats,
        episodes: Episodes,
        random: Stream,
        mask: Mask | None,
    ) -> None:
        self.vector = vector
        self.episodes = episodes
        self.random = random
        self.takes_prev_action = len(subgraph.fed) > 1
        self.has_state = self.takes_prev_action or bool(subgraph.cells)
        self._subgraph = subgraph
        self._formulas = formulas
        self._mask = mask
        # These outputs may be views of the observation, a parameter or the state.
        self._outputs_to_copy = [
            index for index, layer in enumerate(subgraph.outputs) if not gives_new_array(layer)
        ]
        params = subgraph.graph.layout.views(vector)
        self._stepper = Stepper(subgraph, params, params_per_row=vector.ndim > 1)

    def for_vector(self, vector: Floats, episodes: Episodes) -> "Actor":
        """An actor of the same policy for other parameters. It shares the random stream."""
        return Actor(self._subgraph, self._formulas, vector, episodes, self.random, self._mask)

    def step(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        """The raw action and `info` for flat observations, `[features]` or `[rows, features]`.

        If it raises, neither the episodes nor the random stream have moved.
        """
        # This is not split into helpers, because each Python call adds 1% to an action's time.
        stepper = self._stepper
        is_single = flat.ndim == 1
        run = stepper.on_one if is_single else stepper.on_rows
        if self.has_state:
            stepper.state = self.episodes.current(flat.shape[:-1])
            stepper.next_state = {}
        outputs = run(flat, stepper.state[PREV_ACTION]) if self.takes_prev_action else run(flat)
        if self._mask:
            self._mask.require_legal(flat)

        # A network gives one array or two, so one product finds a NaN in either.
        if is_single and not self._mask:
            product = outputs[0].dot(outputs[-1])  # quicker, but masked logits would make it warn
        else:
            product = np.vdot(outputs[0], outputs[-1])
        if not math.isfinite(product):
            self._require_usable(flat, outputs)

        for index in self._outputs_to_copy:
            outputs[index] = outputs[index].copy()
        noise = None if deterministic else self.random.generator
        action, info = decide(self._formulas, outputs, noise)
        if self.takes_prev_action:
            info[PREV_ACTION] = stepper.state[PREV_ACTION].copy()
            flat_action = self._formulas.as_rows(action, flat.ndim)
            stepper.next_state[PREV_ACTION] = flat_action.astype(np.float32)
        if self.has_state:
            self.episodes.advance(flat.shape[:-1], stepper.next_state)
        return action, info

    def _require_usable(self, flat: Floats, outputs: list[Floats]) -> None:
        """Raises, and names the cause, if the outputs do not describe a distribution."""
        with np.errstate(all="ignore"):
            info = self._formulas.info(*outputs)
        if all(np.isfinite(info[key]).all() for key in keys_that_must_be_finite(list(info))):
            return
        if not np.isfinite(flat).all():
            cause = f"the observation holds {non_finite_word(flat)}"
        elif bad_parameter := self._subgraph.graph.layout.first_non_finite(self.vector):
            cause = f"the parameter {bad_parameter}"
        else:
            cause = (
                "the observation and parameters are finite, "
                "so a layer overflowed or left its domain"
            )
        raise NetspecError(f"cannot act, because the network's output is not finite: {cause}")
