"""A policy as pure functions, for `lax.scan` and any other loop that carries its own state.

A policy keeps three things between calls: its vector, its episodes and its random stream. Here each
is an argument. The step itself is the policy's signature, the one that exports are made from. This
module checks the arguments, brings them into one framework, and names the results.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.imports import no_autograph
from netspec.core.kinds import SIZE
from netspec.core.nests import map_leaves
from netspec.distributions import Distribution
from netspec.engine.episode_state import PREV_ACTION, EpisodeState
from netspec.engine.input_shapes import shapes_agree
from netspec.engine.overrides import refuse_overrides
from netspec.engine.powered import graph_of
from netspec.engine.signatures import Named, exported_signatures, raw_name, whole_vector
from netspec.engine.training import refuse_another_members_vector
from netspec.layers.base import Params
from netspec.layers.statistics import merged_statistics, statistics_of
from netspec.models.observer import NO_NORMALIZER, mask_of, normalizer_of, require_finite_rows
from netspec.models.precision import require_float32_resolves, unrounded_rows
from netspec.ops import Array
from netspec.ops.backends.base import Backend, Source
from netspec.ops.backends.numpy import NUMPY
from netspec.policies.base import Policy, present_distribution
from netspec.policies.episodes import to_mask
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces.composite import nested
from netspec.spaces.tensors import (
    flatten_all,
    flatten_batch,
    holds_tensors,
    tensors_in,
    with_one_batch_axis,
)
from netspec.support.arrays import Floats, backend_of

_USER = "netspec.pure"

# Beside the methods that a signature stands for, a pure loop takes the place of these.
_REPLACED_METHODS = ("reset", "update_normalizer", "dist_info_sym", "head_sym", "get_action_sym")


def pure(policy: Policy | DiscreteMLPQFunction) -> "Pure":
    """Returns the policy as pure functions, for use under `jax.jit`, `vmap`, `scan` and `grad`.

    ```python
    functions = netspec.pure(policy)
    params = policy.get_param_values()
    state = functions.initial_state(params, batch_size=8)
    outputs, state = functions.step(params, observations, state, key)
    state = functions.reset(params, state, dones)
    ```

    - `initial_state(params, batch_size)` returns the hidden state at the start of an episode: a
      dict of `[batch, size]` arrays, which is empty for a feed-forward policy.
    - `step(params, observations, state, key=None)` returns a dict of outputs and the next state.
      The outputs are `action` (for the environment), `raw_action` (the sample), its
      `log_likelihood` if the policy is stochastic, the distribution's parameters, and each head.
      Without a `key`, the action is the most likely one.
    - `reset(params, state, dones)` returns the state with a new episode wherever `dones` is true.
    - `update_normalizer(params, observations)` returns `params` with updated observation
      statistics.

    Each function depends only on its arguments, and computes in their framework, or in NumPy if
    none is a tensor. `params` is the full parameter vector. Its statistics and frozen weights get
    no gradient. `policy` may also be a `DiscreteMLPQFunction`, which acts greedily.
    """
    return Pure(policy)


class Pure:
    """What `netspec.pure(policy)` gives. It has the policy's description, and none of its values.

    Attributes:
        trainable: A boolean for each entry of `params`: whether an optimizer may move it. Only
            one that moves entries with no gradient, as weight decay does, needs this mask.
    """

    def __init__(self, policy: Policy | DiscreteMLPQFunction) -> None:
        if not isinstance(policy, Policy | DiscreteMLPQFunction):
            hint = "any other model's *_sym methods are pure already, if they are given params"
            raise expected("a policy or a DiscreteMLPQFunction", policy, hint)
        signatures = exported_signatures(policy, _USER)
        way_forward = "use a model of the plain class with copy_params_from"
        refuse_overrides(policy, _REPLACED_METHODS, _USER, way_forward)

        self._signature = next(iter(signatures.values()))  # it draws if it is given noise
        self._graph = graph_of(policy)
        self._observation_space = policy.observation_space
        self._action_space = policy.action_space
        self._mask = mask_of(policy)
        self._normalizer = normalizer_of(policy)
        self._distribution: Distribution | None = None
        if isinstance(policy, Policy) and policy.distribution.dist_info_keys:
            self._distribution = present_distribution(policy)
        self._require_free_head_names(policy)

        layout = self._graph.layout
        self.trainable = np.zeros(layout.size, bool)
        layout.trainable().put(self.trainable, np.ones(layout.trainable().size, bool))

    def _require_free_head_names(self, policy: Policy | DiscreteMLPQFunction) -> None:
        if not isinstance(policy, Policy):
            return
        taken = ["action", "raw_action", "log_likelihood"]
        taken += policy.distribution.dist_info_keys + policy.state_info_keys
        for name in self._signature.heads:
            if name in taken:
                raise NetspecError(
                    f"the head {show(name)} has the name of another output of {_USER}; "
                    f"give it a name that is not in {taken}"
                )

    @no_autograph
    def initial_state(self, params: Array, batch_size: int) -> EpisodeState:
        """The state before the first step of `batch_size` episodes, as `get_state` has it.

        That is `[batch_size, size]` by name, and `{}` for a policy with no memory.
        """
        backend = _backend_for(params)
        is_left_open = backend_of(batch_size).name == "TensorFlow"
        if not is_left_open:
            with at("batch_size"):
                batch_size = SIZE.convert(batch_size)
        start = self._start(self._values(params, backend), backend)
        state = {
            name: backend.broadcast_to(entry, (batch_size, entry.shape[-1]))
            for name, entry in start.items()
        }
        return _copied(state, backend)

    @no_autograph
    def step(
        self, params: Array, observations: Any, state: EpisodeState, key: Source = None
    ) -> tuple[dict[str, Any], EpisodeState]:
        """One step of each episode: the outputs by name, and the next state.

        | Output | Is |
        |---|---|
        | `action` | What `env_action` gives, for the environment |
        | `raw_action` | What `get_actions` gives. A Gaussian's is differentiable |
        | `log_likelihood` | `[batch]`, of `raw_action`. A deterministic policy has none |
        | The keys of `get_actions`'s `info` | The distribution's values, and any `prev_action` |
        | Each head's name | `[batch, size]` |

        The gradient of `log_likelihood` is that of a policy gradient: it holds this action, and
        the earlier ones in the state, fixed.

        Args:
            observations: A batch, as `get_actions` takes it.
            key: A JAX key, an integer or a pair, or a generator of PyTorch or NumPy. None gives
                the most likely action.
        """
        backend = _backend_for(params, observations, state, key)
        values = self._values(params, backend)
        try:
            flat = flatten_batch(self._observation_space, observations, backend)
        except NetspecError as error:
            raise NetspecError(f"bad observations: {error}") from None
        state = _checked_state(state, self._start(values, backend), flat, "observations", backend)

        named, next_state = self._signature.function(values, [flat], state, key)
        if backend is NUMPY:
            self._require_usable(flat, named)
        outputs = self._outputs(named, backend)
        if PREV_ACTION in state:
            outputs[PREV_ACTION] = state[PREV_ACTION]
            next_state[PREV_ACTION] = ops.stop_gradient(next_state[PREV_ACTION])
        next_state = {name: backend.floats(next_state[name], name) for name in state}
        return _copied(outputs, backend), _copied(next_state, backend)

    @no_autograph
    def reset(self, params: Array, state: EpisodeState, dones: Any) -> EpisodeState:
        """`state`, with a new episode started in each row where `dones`, `[batch]`, is true."""
        backend = _backend_for(params, state, dones)
        start = self._start(self._values(params, backend), backend)
        dones = backend.floats(dones if holds_tensors(dones) else to_mask(dones), "dones")
        if len(dones.shape) != 1:
            raise NetspecError(f"expected dones of shape (batch,), found {tuple(dones.shape)}")
        state = _checked_state(state, start, dones, "dones", backend)
        restarts = dones[:, None] != 0
        return {name: ops.where(restarts, start[name], entry) for name, entry in state.items()}

    @no_autograph
    def update_normalizer(self, params: Array, observations: Any) -> Array:
        """`params`, with the observations added to the running statistics.

        They have any leading axes, such as `[time, batch]`, and may be flattened.
        """
        if self._normalizer is None:
            raise NetspecError(NO_NORMALIZER)
        backend = _backend_for(params, observations)
        layout = self._graph.layout
        layout.checked(params, layout, "params", backend.floats)  # it cannot give a group's back
        values = self._values(params, backend)
        try:
            flat = flatten_all(self._observation_space, observations, backend)
        except NetspecError as error:
            raise NetspecError(f"bad observations: {error}") from None
        rows = ops.stop_gradient(self._mask.left_out_of(flat) if self._mask else flat)
        if self._normalizer not in self._graph.names or rows.shape[0] == 0:
            return whole_vector(values)

        known = self._graph.params_of(self._normalizer, values)
        if backend is NUMPY:
            require_finite_rows(rows)
            self._require_resolved(observations, flat, known)
        merged = merged_statistics(known, statistics_of(rows))
        # The policy refuses a batch that is not finite. A graph cannot, but leaves it out too.
        is_finite = ops.sum(merged["mean"] * 0 + merged["std"] * 0) == 0
        merged = {key: ops.where(is_finite, merged[key], known[key]) for key in merged}
        values = {**values, **self._graph.full_names(self._normalizer, merged)}
        updated = backend.floats(whole_vector(values), "params")
        return ops.cast(updated, params.dtype) if holds_tensors(params) else updated

    def _values(self, params: Array, backend: Backend) -> Params:
        """Each parameter by its full name.

        The caller optimizes the whole vector, so statistics and frozen weights get no gradient.
        """
        layout = self._graph.layout
        refuse_another_members_vector(layout, params, backend)
        values = layout.split(params, backend)
        for name in layout.select({"trainable": False}).names:
            values[name] = backend.stop_gradient(values[name])
        return values

    def _start(self, values: Params, backend: Backend) -> EpisodeState:
        """The state at an episode's start, with no batch axis."""
        start = self._signature.start(values)
        return {name: backend.floats(entry, name) for name, entry in start.items()}

    def _outputs(self, named: Named, backend: Backend) -> dict[str, Any]:
        """A signature's flat outputs, with the action in its space's form and each head's name."""
        signature = self._signature
        if not signature.actions:  # a critic, whose greedy choice needs no clipping
            return {**named, "raw_action": named["action"]}
        space = self._action_space
        action = nested(space, (named[name] for name in signature.actions))
        raw_action = nested(space, (named[raw_name(name)] for name in signature.actions))
        outputs = {"action": action, "raw_action": raw_action}
        if distribution := self._distribution:
            info = {key: named[key] for key in distribution.dist_info_keys}
            score = distribution.log_likelihood_sym
            if backend is NUMPY:
                score = distribution.log_likelihood
            # Through a reparameterized sample, the likelihood would not depend on the mean at all.
            outputs["log_likelihood"] = score(map_leaves(ops.stop_gradient, raw_action), info)
            outputs |= info
        return outputs | {head: named[name] for head, name in signature.heads.items()}

    # What NumPy can check, as acting does. A graph cannot raise, so there a bad value gives NaN.

    def _require_usable(self, flat: Floats, named: Named) -> None:
        if self._mask:
            self._mask.require_legal(flat)
        for name in self._signature.finite:
            if not np.isfinite(named[name]).all():
                raise NetspecError(
                    f"cannot act, because the output {show(name)} is not finite: "
                    "the observations, the state or params are not, or a layer overflowed"
                )

    def _require_resolved(self, observations: Any, flat: Floats, known: Params) -> None:
        space = self._observation_space
        exact = unrounded_rows(space, with_one_batch_axis(space, observations), flat)
        exact = self._mask.left_out_of(exact) if self._mask else exact
        known_std = known["std"] if known["count"] > 0 else 0.0
        require_float32_resolves(exact, "the observations", known_std)


def _backend_for(*arguments: Any) -> Backend:
    """The backend of the tensors among the arguments, on their device; with none, NumPy's."""
    tensors = list(tensors_in(arguments))
    return backend_of(*tensors).on_device_of(tensors)


def _checked_state(
    state: Any, start: EpisodeState, batch: Array, what: str, backend: Backend
) -> EpisodeState:
    """A caller's state in `backend`, if it has `start`'s entries for each row of `batch`.

    An error calls the batch `what`.
    """
    if state is None and not start:
        return {}
    if not isinstance(state, Mapping) or state.keys() != start.keys():
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else show(state)
        raise NetspecError(
            f"expected a state with the keys {list(start)}, as initial_state gives it; "
            f"found {found}"
        )
    checked = {}
    for name, first in start.items():
        entry = backend.floats(state[name], f"state[{name!r}]")
        wanted = (batch.shape[0], first.shape[-1])
        if not shapes_agree(tuple(entry.shape), wanted):
            raise NetspecError(
                f"expected state[{name!r}] of shape {wanted}, with a row for each of the {what}; "
                f"found shape {tuple(entry.shape)}"
            )
        checked[name] = entry
    return checked


def _copied(nest: Any, backend: Backend) -> Any:
    """Results that share no memory with the arguments or each other.

    NumPy and PyTorch write in place, so an optimizer's step would change a `log_std` that is a view
    of `params`. Joining one array copies it there, and costs nothing in JAX and TensorFlow.
    """
    return map_leaves(lambda array: backend.concat([array], 0), nest)
