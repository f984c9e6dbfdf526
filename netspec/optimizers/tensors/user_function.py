"""Checks a user's loss, constraint or `dist_info`, and calls it on an optimizer's tensors."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.engine.training import Report, TracedLoss
from netspec.ops import Array
from netspec.optimizers.batch import valids_in
from netspec.optimizers.tensors.padding import valids_for
from netspec.optimizers.watching.traces import Traces
from netspec.params.joint import members_of
from netspec.params.parameterized import storage_of
from netspec.support.arrays import default_backend


def require_signature(function: Callable[..., Any], what: str, **keywords: object) -> None:
    """Raises unless `function(params, batch, **keywords)` is a valid call. `what` names it."""
    expectation = f"expected {what} to be a function of (params, batch)"
    if not callable(function):
        raise NetspecError(f"{expectation}, found {show(function)}")
    signature = inspect.signature(function)
    try:
        signature.bind("params", "batch", **keywords)
    except TypeError:
        name = getattr(function, "__name__", "")
        raise NetspecError(f"{expectation}, found {name}{signature}") from None


class UserFunction:
    """A user's `function(params, batch)`.

    Args:
        what: Its name in messages, such as "the loss".
        traces: Those of its problem, which know the target and the framework.
        may_take_seed: Whether it gets a seed, if it has a later argument of that name.

    Attributes:
        function: The Python function. A `tf.function` around it is taken off, since that would keep
            its own traces, with old values in them.
        takes_seed: If so, this object is called with a pair of the user's batch and the seed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        what: str,
        traces: Traces,
        may_take_seed: bool = False,
    ) -> None:
        self.takes_seed = may_take_seed and _has_seed_argument(function)
        require_signature(function, what, **({"seed": 0} if self.takes_seed else {}))
        self.function = getattr(function, "python_function", function)
        self._transforms = traces.transforms
        self._target = traces.target

    def __call__(self, params: Array, batch: Any, report: Report | None = None) -> Any:
        """Calls the function on tensors. Batch norms in it send `report` their moments."""
        function = self.function
        if self.takes_seed:
            batch, seed = batch
            function = functools.partial(function, seed=seed)
        with default_backend(self._transforms.backend), self._context(batch, report).active():
            return self._transforms.call(function, params, batch)

    def _context(self, batch: Any, report: Report | None) -> TracedLoss:
        """What the models are to know about this call of the user's function."""
        transforms = self._transforms
        trained = [storage_of(model).layout for model in members_of(self._target)]
        valids: Array = valids_in(batch)
        if not transforms.is_tensor(valids) or not valids.ndim:
            return TracedLoss(transforms.backend, trained, None, report)
        in_shape = functools.partial(valids_for, transforms, valids)
        return TracedLoss(transforms.backend, trained, in_shape, report)


def _has_seed_argument(function: object) -> bool:
    """Whether an argument after `params` and `batch` is called `seed`."""
    return callable(function) and "seed" in list(inspect.signature(function).parameters)[2:]
