"""Acting through generated C, for `Policy.compile`, which imports this module at its first call.

A compiled actor stands in for a NumPy `Actor`, and shares its vector, episodes and random stream.
It hands a step back to that actor if NumPy is faster for the batch, or if one of the kernel's
checks fails. Nothing has changed by then, so NumPy raises its usual error.
"""

from collections.abc import Mapping
from typing import Any

from netspec.distributions.base import Info
from netspec.engine.episode_state import PREV_ACTION
from netspec.engine.signatures import Signature, raw_name
from netspec.params.layout import Layout
from netspec.policies.actions import AnyActions
from netspec.policies.actor import Actor
from netspec.policies.episodes import Episodes
from netspec.ship.native.buffers import BoundKernel
from netspec.ship.native.kernel import Kernel
from netspec.spaces.composite import nested, slices_of
from netspec.support.arrays import Floats


def policy_kernel(
    signatures: Mapping[str, Signature], layout: Layout, info_keys: list[str]
) -> Kernel:
    """Compiles a policy's `act` and `sample`, for its actions, raw and clipped, and `info_keys`."""
    act = signatures["act"]
    output_names = [*act.actions, *map(raw_name, act.actions), *info_keys]
    return Kernel(act, layout, output_names, sampler=signatures["sample"])


class CompiledActor:
    """Gives what `actor.step` does, computed by a kernel from `policy_kernel`."""

    def __init__(
        self, actor: Actor, kernel: Kernel, actions: AnyActions, info_keys: list[str]
    ) -> None:
        self._actor = actor
        self._kernel = kernel
        self._actions = actions
        self._bound = BoundKernel(kernel, actor.vector)
        self._is_nested = bool(slices_of(actions.space))
        # What a step returns:
        self._action_names = [raw_name(name) for name in actions.names]
        self._info_keys = info_keys
        self._gives_prev_action = actor.takes_prev_action

    def for_vector(self, vector: Floats, episodes: Episodes) -> "CompiledActor":
        """As `Actor.for_vector`. It uses the same kernel."""
        actor = self._actor.for_vector(vector, episodes)
        return CompiledActor(actor, self._kernel, self._actions, self._info_keys)

    def step(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        """As `Actor.step`."""
        # All of this takes 2 microseconds. A helper, or a comprehension, would add a Python call.
        actor = self._actor
        buffers = self._bound.buffers[flat.shape]
        if buffers is None:
            return self._step_in_numpy(flat, deterministic)

        buffers.inputs[0][...] = flat
        if actor.has_state:
            for name, entry in actor.episodes.current(flat.shape[:-1]).items():
                buffers.state[name][...] = entry
        if buffers.run():  # a check failed
            return self._step_in_numpy(flat, deterministic)
        if not deterministic:
            for draw in buffers.draws:
                draw(actor.random.generator)
            buffers.sample()

        readers = buffers.readers
        info = {}
        for key in self._info_keys:
            info[key] = readers[key]()
        if actor.has_state:
            if self._gives_prev_action:
                info[PREV_ACTION] = buffers.state[PREV_ACTION].copy()
            next_state = {}
            for name, buffer in buffers.next_state.items():
                next_state[name] = buffer.copy()
            actor.episodes.advance(flat.shape[:-1], next_state)
        if self._is_nested:
            parts = (readers[name]() for name in self._action_names)
            return nested(self._actions.space, parts), info
        return readers[self._action_names[0]](), info

    def _step_in_numpy(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        return self._actor.step(flat, deterministic)


class CompiledEnvActor(CompiledActor):
    """For `Policy.act`: a step gives the action that the environment takes, and an empty `info`."""

    def __init__(self, actor: Actor, kernel: Kernel, actions: AnyActions) -> None:
        super().__init__(actor, kernel, actions, info_keys=[])
        self._action_names = list(actions.names)
        self._gives_prev_action = False

    def _step_in_numpy(self, flat: Floats, deterministic: bool) -> tuple[Any, Info]:
        raw_action, _ = self._actor.step(flat, deterministic)
        return self._actions.checked(raw_action), {}
