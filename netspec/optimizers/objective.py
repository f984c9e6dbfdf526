"""A loss as plain functions of a vector, for other codebases' optimizers, such as scipy's."""

import functools
from typing import Any

from netspec.copies import arrival, construction
from netspec.core.errors import at
from netspec.core.kinds import Tags, to_tags
from netspec.optimizers.frameworks import FRAMEWORK, FrameworkChoice
from netspec.optimizers.functions import Loss
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import Doubles, Step
from netspec.params.parameterized import Parameterized, storage_of


class FlatObjective:
    """Turns a loss into NumPy functions of a flat vector, for optimizers such as SciPy's.

    ```python
    objective = netspec.FlatObjective(model, loss)
    theta = model.get_param_values(trainable=True)
    result = scipy.optimize.minimize(objective.value_and_grad, theta, args=(batch,), jac=True)
    model.set_param_values(result.x, trainable=True)
    ```

    Each method takes `theta`, the vector of trainable parameters, and returns a float or a float64
    array. The model is never changed.

    Args:
        model: Supplies the parameters that are not in `theta`.
        loss: `loss(params, batch)` returns a scalar tensor. `params` is the full parameter vector.
        tags: Narrows which of the trainable parameters are in `theta`.
        backend: The framework that computes the loss, as for an `Optimizer`.
    """

    _holds = ("_model",)  # where copies and files look for models
    _bound_to_its_maker = True  # a copy of a model that holds it gets a new one, by its constructor

    def __init__(
        self,
        model: Parameterized,
        loss: Loss,
        tags: Tags | None = None,
        *,
        backend: str | None = None,
    ) -> None:
        with at("backend"):
            framework = FrameworkChoice.of(None if backend is None else FRAMEWORK.convert(backend))
        self._model = model
        self._problem = Problem(model, loss, tags, framework)  # now, to check the arguments
        self._framework_name = self._problem.transforms.framework
        self._loss_function = loss
        self._wanted_tags = to_tags(tags or {})
        construction.tie(loss)

    def value(self, theta: Any, batch: Any = None) -> float:
        """Returns the loss at `theta`."""
        return self._step(batch).loss(self._checked_vector(theta, "theta"))

    def grad(self, theta: Any, batch: Any = None) -> Doubles:
        """Returns the gradient of the loss at `theta`."""
        _, grad = self.value_and_grad(theta, batch)
        return grad

    def value_and_grad(self, theta: Any, batch: Any = None) -> tuple[float, Doubles]:
        """Returns `(loss, gradient)` from one pass, for SciPy's `minimize(..., jac=True)`."""
        return self._step(batch).loss_and_grad(self._checked_vector(theta, "theta"))

    def hvp(self, theta: Any, v: Any, batch: Any = None) -> Doubles:
        """Returns the exact product of the Hessian at `theta` with the vector `v`."""
        step = self._step(batch)
        theta = self._checked_vector(theta, "theta")
        v = self._checked_vector(v, "v")
        return step.hvp(self._problem.loss, step.parts, theta, v)

    def _step(self, batch: Any) -> Step:
        return Step(self._problem, self._problem.checked_batch(batch))

    def _checked_vector(self, vector: Any, name: str) -> Doubles:
        """`vector` as an array. It raises, and calls it `name`, unless it has theta's length."""
        layout = storage_of(self._problem.target).layout
        return layout.checked(vector, self._problem.selection, name)

    @functools.cached_property
    def _problem(self) -> Problem:
        """A copy makes this at its first use, when its model and loss have arrived whole."""
        framework = FrameworkChoice(self._framework_name)
        return Problem(self._model, self._loss_function, self._wanted_tags, framework)

    def __getstate__(self) -> dict[str, Any]:
        """All attributes except the problem, which holds closures and traces."""
        return {name: value for name, value in vars(self).items() if name != "_problem"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_problem" in state:  # only formats 1 and 2 stored that
            state = arrival.attributes_from_old_format(self, state)
        vars(self).update(state)
