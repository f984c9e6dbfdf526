"""A loss as plain functions of a vector, for other codebases' optimizers."""

from typing import Any

import numpy as np

from netspec.copies import construction
from netspec.core.kinds import Tags
from netspec.optimizers.functions import Loss
from netspec.optimizers.step import Step, batch_for, make_problem
from netspec.optimizers.tensorflow.traced import Doubles
from netspec.params.parameterized import Parameterized, storage_of


class FlatObjective:
    """`loss(params, batch)` and its derivatives in `theta`: the model's trainable vector, narrowed by `tags`.

    The model is never changed; it gives the other entries of `params`. Results are a float and float64 arrays.
    """

    _holds = ("_model",)
    _bound_to_its_maker = True

    def __init__(self, model: Parameterized, loss: Loss, tags: Tags | None = None) -> None:
        self._model, self._problem = model, make_problem(model, loss, tags)
        construction.tie(loss)

    def value(self, theta: Any, batch: Any = None) -> float:
        """The loss."""
        return self._step(batch).loss(self._vector(theta, "theta"))

    def grad(self, theta: Any, batch: Any = None) -> Doubles:
        """Its gradient."""
        return self.value_and_grad(theta, batch)[1]

    def value_and_grad(self, theta: Any, batch: Any = None) -> tuple[float, Doubles]:
        """Both, from one pass: for `scipy.optimize.minimize(..., jac=True)`."""
        return self._step(batch).loss_and_grad(self._vector(theta, "theta"))

    def hvp(self, theta: Any, v: Any, batch: Any = None) -> Doubles:
        """The exact Hessian at `theta`, times `v`."""
        step = self._step(batch)
        vectors = (
            step.whole(self._vector(theta, "theta")),
            step.whole(self._vector(v, "v"), np.zeros_like(step.params)),
        )
        return self._problem.selection.take(
            step.mean(self._problem.loss.hvp, step.parts, *vectors)[0]
        )

    def _step(self, batch: Any) -> Step:
        return Step(self._problem, batch_for(self._problem.target, batch))

    def _vector(self, values: Any, what: str) -> Any:
        return storage_of(self._problem.target).layout.checked(
            values, self._problem.selection, what
        )
