"""A loss as plain functions of a vector, for other codebases' optimizers, such as scipy's."""

from typing import Any

from netspec.copies import construction
from netspec.core.kinds import Tags
from netspec.optimizers.functions import Loss
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import Doubles, Step
from netspec.params.parameterized import Parameterized, storage_of


class FlatObjective:
    """`loss(params, batch)` and its derivatives in `theta`, the model's trainable vector.

    `tags` narrows `theta`. The model is never changed; it gives the other entries of `params`.
    Results are a float and float64 arrays.
    """

    _holds = ("_model",)
    _bound_to_its_maker = True

    def __init__(self, model: Parameterized, loss: Loss, tags: Tags | None = None) -> None:
        self._model = model
        self._problem = Problem(model, loss, tags)
        construction.tie(loss)

    def value(self, theta: Any, batch: Any = None) -> float:
        """The loss."""
        return self._step(batch).loss(self._checked(theta, "theta"))

    def grad(self, theta: Any, batch: Any = None) -> Doubles:
        """Its gradient."""
        _, grad = self.value_and_grad(theta, batch)
        return grad

    def value_and_grad(self, theta: Any, batch: Any = None) -> tuple[float, Doubles]:
        """Both, from one pass: for `scipy.optimize.minimize(..., jac=True)`."""
        return self._step(batch).loss_and_grad(self._checked(theta, "theta"))

    def hvp(self, theta: Any, v: Any, batch: Any = None) -> Doubles:
        """The exact Hessian at `theta`, times `v`."""
        step = self._step(batch)
        theta = self._checked(theta, "theta")
        v = self._checked(v, "v")
        return step.hvp(self._problem.loss, step.parts, theta, v)

    def _step(self, batch: Any) -> Step:
        return Step(self._problem, self._problem.checked_batch(batch))

    def _checked(self, vector: Any, name: str) -> Doubles:
        """The argument of this name as an array. It raises unless that has theta's length."""
        layout = storage_of(self._problem.target).layout
        return layout.checked(vector, self._problem.selection, name)
