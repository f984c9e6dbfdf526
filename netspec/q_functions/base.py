"""The base of the critics that value an action."""

from typing import Any

from netspec.core.imports import no_autograph
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.critic import Critic
from netspec.support.arrays import framework_of


class QFunction(Critic):
    """The base class of Q-functions. Pass it actions as `get_action` returns them."""

    def get_qval(self, observations: Any, actions: Any) -> Array:
        """The value of each action in its state, `[batch]`, or `[batch, ensemble]`."""
        return self._qval(self._flat_observations(observations), actions, NUMPY)

    @no_autograph
    def get_qval_sym(
        self, observations: Any, actions: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_qval` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        backend = framework_of(observations, actions, params, mode)
        return self._qval(observations, actions, backend, params=params, **mode)

    def _qval(self, observations: Array, actions: Array, backend: Backend, **mode: Any) -> Array:
        """`get_qval` in the framework of `backend`."""
        raise NotImplementedError
