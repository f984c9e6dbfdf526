"""A policy's two signatures, `act` and `sample`, from which it is exported and compiled.

They do what `Actor.step` and `env_action` do together, but as pure functions on any backend.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from netspec import ops
from netspec.distributions.base import Formulas
from netspec.engine.episode_state import PREV_ACTION, EpisodeState
from netspec.engine.graph import Subgraph
from netspec.engine.signatures import Named, Port, Signature, identifiers, raw_name
from netspec.engine.stepping import step
from netspec.layers.base import Params
from netspec.models.masks import Mask
from netspec.ops import Array
from netspec.policies.actions import AnyActions
from netspec.policies.actor import decide, keys_that_must_be_finite
from netspec.spaces import Box
from netspec.spaces.composite import array_parts
from netspec.support.arrays import backend_of


def episode_start(subgraph: Subgraph, params: Params) -> EpisodeState:
    """A policy's state before an episode's first step: its cells', and zeros as the last action."""
    start = subgraph.graph.initial_state(params)
    for action_input in subgraph.fed[1:]:
        start[PREV_ACTION] = np.zeros(action_input.output_shape[1:], np.float32)
    return start


def policy_signatures(
    observations: Port,
    subgraph: Subgraph,
    *,
    formulas: Formulas,
    info_keys: Sequence[str],
    head_names: Sequence[str],
    actions: AnyActions,
    mask: Mask | None,
) -> dict[str, Signature]:
    """The signatures. Their outputs are the action, raw and clipped, its `info`, and each head.

    `subgraph` leads from the observation, and the previous action if that is an input, to the
    distribution's values and then the heads.
    """
    takes_prev_action = len(subgraph.fed) > 1
    head_outputs = identifiers([f"head_{name}" for name in head_names])
    first_head = len(subgraph.outputs) - len(head_outputs)

    def act(
        params: Params, inputs: Sequence[Array], state: Mapping[str, Array], noise: Any
    ) -> tuple[Named, EpisodeState]:
        [flat] = inputs
        fed = [flat, state[PREV_ACTION]] if takes_prev_action else [flat]
        outputs, next_state = step(subgraph, params, fed, state)
        raw_action, info = decide(formulas, outputs[:first_head], noise)
        if takes_prev_action:
            next_state[PREV_ACTION] = formulas.as_rows(ops.cast(raw_action), 2)
        if mask and backend_of(flat).traces:
            mask.require_legal(flat)
        heads = dict(zip(head_outputs, outputs[first_head:], strict=True))
        return actions.named(raw_action) | info | heads, next_state

    first_part = next(iter(array_parts(actions.space).values()))
    if isinstance(first_part, Box):
        headline = (actions.names[0], "action")
    else:
        headline = (info_keys[0], "probability of action")
    most_likely = Signature(
        [observations],
        act,
        headline,
        start=functools.partial(episode_start, subgraph),
        # A deterministic policy has no `info`, so there it is the action itself that is checked.
        finite=keys_that_must_be_finite(info_keys) or [raw_name("action")],
        actions=actions.names,
        heads=dict(zip(head_names, head_outputs, strict=True)),
    )
    return {"act": most_likely, "sample": replace(most_likely, draws=True)}
