"""Checks a user's loss, constraint or `dist_info`, and calls it while a graph is being traced."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from netspec.core.errors import NetspecError, show
from netspec.core.imports import tf
from netspec.engine.training import Report, TracedLoss
from netspec.ops import Array
from netspec.optimizers.batch import valids_in
from netspec.optimizers.tensorflow.padding import valids_for


class UserFunction:
    """A user's `function(params, batch)`.

    Args:
        what: Its name in messages, such as "the loss".
        may_take_seed: Whether it gets a seed, if it has a later argument of that name.

    Attributes:
        function: The Python function. A `tf.function` around it is taken off, since that would keep
            its own traces, with old values in them.
        takes_seed: If so, this object is called with a pair of the user's batch and the seed.
    """

    def __init__(
        self, function: Callable[..., Any], what: str, may_take_seed: bool = False
    ) -> None:
        expectation = f"expected {what} to be a function of (params, batch)"
        if not callable(function):
            raise NetspecError(f"{expectation}, found {show(function)}")
        self.function = getattr(function, "python_function", function)
        signature = inspect.signature(function)
        self.takes_seed = may_take_seed and "seed" in list(signature.parameters)[2:]
        keywords = {"seed": 0} if self.takes_seed else {}
        try:
            signature.bind("params", "batch", **keywords)
        except TypeError:
            name = getattr(function, "__name__", "")
            raise NetspecError(f"{expectation}, found {name}{signature}") from None

    def __call__(self, params: Array, batch: Any, report: Report | None = None) -> Any:
        """Calls the function on symbolic tensors. Batch norms in it send `report` their moments."""
        keywords = {}
        if self.takes_seed:
            batch, seed = batch
            keywords["seed"] = seed
        try:
            with _context(batch, report, own_functions=0).active():
                return self.function(params, batch, **keywords)
        except tf.errors.OperatorNotAllowedInGraphError:
            # It branches or loops on a tensor. That needs AutoGraph, which is slow to try first.
            with _context(batch, report, own_functions=1).active():
                return tf.function(self.function)(params, batch, **keywords)


def _context(batch: Any, report: Report | None, own_functions: int) -> TracedLoss:
    """What a batch norm in training mode is to know about this call of the user's function."""
    valids: Array = valids_in(batch)
    if not tf.is_tensor(valids) or not valids.shape.rank:
        return TracedLoss(None, report)
    return TracedLoss(functools.partial(valids_for, valids, own_functions), report)
