"""Acting through generated C, for `Policy.compile`, which imports this module at its first call.

A compiled actor stands in for a NumPy `Actor`, and shares its vector, episodes and random stream.
It hands a step back to that actor if NumPy is faster for the batch, or if one of the kernel's
checks fails. Nothing has changed by then, so NumPy raises its usual error.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from netspec.distributions.base import Info
from netspec.engine.episode_state import PREV_ACTION
from netspec.engine.signatures import Signature, raw_name
from netspec.params.layout import Layout
from netspec.policies.actions import AnyActions
from netspec.policies.actor import Actor
from netspec.policies.episodes import Episodes
from netspec.ship.native.calls import Group, Step, bind
from netspec.ship.native.kernel import Kernel
from netspec.spaces.composite import nested, slices_of
from netspec.support.arrays import Floats

Kernels = Callable[[int], Kernel]
"""The kernel for vectors of a length. A member's population has others than its group."""


def policy_kernels(
    signatures: Mapping[str, Signature], layout: Layout, info_keys: list[str]
) -> Kernels:
    """Compiles a policy's `act` and `sample`, for its actions, raw and clipped, and `info_keys`."""
    act = signatures["act"]
    output_names = [*act.actions, *map(raw_name, act.actions), *info_keys]

    @functools.cache
    def kernel(length: int) -> Kernel:
        return Kernel(act, layout, output_names, sampler=signatures["sample"], length=length)

    return kernel


class CompiledActor:
    """Gives what `actor.step` does, computed by a kernel from `policy_kernels`.

    Args:
        takes_flat: Whether an observation needs no flattening.

    Attributes:
        whole_step, whole_steps: If Python has nothing to add, as it has for a state, these are all
            of `get_action` and of `get_actions`. Each is a `Step`.
    """

    def __init__(
        self,
        actor: Actor,
        kernels: Kernels,
        actions: AnyActions,
        info_keys: list[str],
        takes_flat: bool = False,
    ) -> None:
        self._actor = actor
        self._kernels = kernels
        self._kernel = kernel = kernels(actor.vector.shape[-1])
        self._actions = actions
        self._info_keys = info_keys
        self._is_nested = bool(slices_of(actions.space))
        names = self._action_names()
        action = _slots(kernel, names) if self._is_nested else kernel.outputs[names[0]]
        results = [action, _slots(kernel, info_keys)]
        self._on_one = bind(kernel, actor.vector, [*results, kernel.next_state], batched=False)
        self._on_rows = bind(kernel, actor.vector, [*results, kernel.next_state], batched=True)

        self.whole_step: Step | None = None
        self.whole_steps: Step | None = None
        if takes_flat and not actor.has_state and not self._is_nested:
            wanted = self._whole_results(results)
            self.whole_step = bind(kernel, actor.vector, wanted, batched=False)
            self.whole_steps = bind(kernel, actor.vector, wanted, batched=True)

    def for_vector(self, vector: Floats, episodes: Episodes) -> "CompiledActor":
        """As `Actor.for_vector`."""
        actor = self._actor.for_vector(vector, episodes)
        return CompiledActor(actor, self._kernels, self._actions, self._info_keys)

    def step(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        """As `Actor.step`."""
        actor = self._actor
        leading = flat.shape[:-1]
        inputs = [flat]
        if actor.has_state:
            state = actor.episodes.current(leading)
            inputs += map(state.__getitem__, self._kernel.state)
        take_step = self._on_rows if leading else self._on_one
        noise = None if deterministic else actor.random.bits
        result = take_step(*map(np.ascontiguousarray, inputs), noise)
        if result is None:
            return self._step_in_numpy(flat, deterministic)

        action, info, next_state = result
        if actor.has_state:
            if actor.takes_prev_action:
                info[PREV_ACTION] = state[PREV_ACTION].copy()
            actor.episodes.advance(leading, next_state)
        if self._is_nested:
            action = nested(self._actions.space, iter(action.values()))
        return action, info

    def _action_names(self) -> list[str]:
        return [raw_name(name) for name in self._actions.names]

    def _whole_results(self, action_and_info: list[Group]) -> list[Group]:
        return action_and_info

    def _step_in_numpy(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        return self._actor.step(flat, deterministic)


class CompiledEnvActor(CompiledActor):
    """For `Policy.act`. Its action is the environment's, and `whole_step` gives no `info`."""

    def _action_names(self) -> list[str]:
        return list(self._actions.names)

    def _whole_results(self, action_and_info: list[Group]) -> list[Group]:
        return action_and_info[:1]

    def _step_in_numpy(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        raw_action, _ = self._actor.step(flat, deterministic)
        return self._actions.checked(raw_action), {}


def _slots(kernel: Kernel, names: list[str]) -> Group:
    return {name: kernel.outputs[name] for name in names}
