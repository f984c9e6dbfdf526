"""Many parameter vectors acting at once."""

from typing import Any

from netspec.core.errors import NetspecError
from netspec.distributions.base import Info
from netspec.policies.actor import Actor
from netspec.policies.episodes import to_mask


class Population:
    """What `policy.population(thetas)` gives: member `i` acts on row `i`, and draws from the policy's random stream."""

    _holds = ("_policy",)
    _in_box_units = False  # as in a pickle of format 1 or 2

    def __init__(self, policy: Any, actor: Actor, size: int) -> None:
        self._policy = policy
        self._actor = actor
        self._size = size
        self._in_box_units = policy._rescale_actions is None

    def __len__(self) -> int:
        return self._size

    def get_actions(self, observations: Any, deterministic: bool = False) -> tuple[Any, Info]:
        """As `Policy.get_actions`, with one observation for each member."""
        if self._in_box_units != (self._policy._rescale_actions is None):
            raise NetspecError(
                "a restore has changed the policy's rescale_actions; make the population again"
            )
        flat = self._policy._flat_rows(observations)
        self._require_size(len(flat), "observations")
        return self._actor.step(flat, deterministic)

    def env_action(self, actions: Any) -> Any:
        """As `Policy.env_action`."""
        return self._policy.env_action(actions)

    def reset(self, dones: Any = None) -> None:
        """Starts a new episode for the members where `dones` is true; by default, for all."""
        if dones is not None:
            self._require_size(len(to_mask(dones)), "dones")
        self._actor.reset(dones)

    def _require_size(self, found: int, what: str) -> None:
        if found != self._size:
            raise NetspecError(f"this population has {self._size} members, but got {found} {what}")
