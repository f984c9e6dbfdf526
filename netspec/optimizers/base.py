"""What all optimizers share."""

from dataclasses import replace
from typing import Annotated, Any

from netspec.copies import construction
from netspec.copies.serializable import Serializable
from netspec.core.errors import NetspecError, SpecError, at, expected, show
from netspec.core.kinds import POSITIVE, Seed, Size, Tags
from netspec.core.plain import as_call, dump_call, nested
from netspec.optimizers.blas import one_blas_thread
from netspec.optimizers.functions import Loss, MeanKL, constraint_function
from netspec.optimizers.step import (
    OptimizationResult,
    Problem,
    Rejected,
    Step,
    batch_for,
    make_problem,
)
from netspec.params.parameterized import Parameterized
from netspec.support.ranks import Ranks
from netspec.support.seeded import Stream, reseed

_DIFFER_BEFORE = (
    "the ranks hold different values of {}; share statistics with update_normalizer(..., comm=comm), "
    "or call update_opt again to give all ranks the first one's values"
)
_DIFFER_AFTER = (
    "this step would leave the ranks with different values of {}; give each rank's optimizer the "
    "same settings, state and step_size"
)


class Optimizer(Serializable):
    """Minimizes `loss(params, batch)` over a model's trainable parameters.

    A pickle holds the settings and the state, but not the loss or the target: `update_opt` attaches those again.

    Args:
        tags: Narrows the trainable parameters, as in `get_param_values`: `{"value": False}`, or a list of tags.
        num_slices: Computes over a whole batch in this many stretches of rows, to bound memory. The loss must be a
            mean over rows, or over `valids`.
        seed: Makes subsamples and minibatches repeatable.
    """

    _constrained = False
    _takes_minibatches = False  # then it seeds the loss, and moves the batch norms at each of them
    _at_minimum: bool | None = None  # that of the latest step

    reseed = reseed

    def __init__(
        self, *, tags: Tags | None = None, num_slices: Size = 1, seed: Seed | None = None
    ) -> None:
        self._random = Stream(seed)
        self._tags, self._num_slices = tags, num_slices
        self._attached: Problem | None = None

    def update_opt(
        self,
        loss: Loss,
        target: Parameterized,
        leq_constraint: tuple[MeanKL | Loss, float] | None = None,
        *,
        tags: Tags | None = None,
        comm: Any = None,
    ) -> None:
        """Attaches the problem, and keeps the optimizer's state.

        Args:
            loss: `loss(params, batch)` gives a scalar tensor; `params` is the target's whole vector. It is traced,
                and traced again when a Python value that it reads has changed.
            target: The model.
            leq_constraint: A `MeanKL`, or a function like the loss, and its upper bound.
            tags: Takes the place of the constructor's.
            comm: An mpi4py communicator. Every rank takes the first one's values now, and must then call `optimize`
                together, each on its own batch. Losses, gradients and curvature are averaged by sample count.
        """
        problem = make_problem(
            target, loss, self._tags if tags is None else tags, self._takes_minibatches
        )
        problem.ranks = Ranks(comm)
        self._attach(problem, leq_constraint)
        construction.tie(loss, target, leq_constraint)
        if problem.ranks.several:
            target.set_param_values(problem.ranks.gather(target.get_param_values())[0])

    def _attach(self, problem: Problem, leq_constraint: Any) -> None:
        if self._constrained:
            if not isinstance(leq_constraint, tuple | list) or len(leq_constraint) != 2:
                raise expected(
                    f"leq_constraint=(constraint, bound) for {type(self).__name__}", leq_constraint
                )
            problem.constraint = constraint_function(leq_constraint[0], problem.traces)
            with at("leq_constraint", 1):
                problem.bound = POSITIVE.convert(leq_constraint[1])
        elif leq_constraint is not None:
            raise NetspecError(
                f"{type(self).__name__} takes no constraint; use ConjugateGradientOptimizer or PenaltyLbfgsOptimizer"
            )
        self._attached = problem

    def optimize(self, batch: Any, step_size: float | None = None) -> OptimizationResult:
        """Moves the target, or says why not. `step_size` takes the place of the constraint's bound for this call.

        `batch` is a nest of arrays with one leading axis, and scalars. An error or Ctrl-C changes nothing.
        """
        ranks = self._problem.ranks
        state = self._get_state()
        step = None
        try:
            with ranks.together():
                step = self._step(batch)
                with at("step_size"):
                    step_size = None if step_size is None else POSITIVE.convert(step_size)
                self._require_agreement(_DIFFER_BEFORE)
                with one_blas_thread():
                    result = self._attempt(step, step_size)
                self._require_agreement(_DIFFER_AFTER)  # so no rank keeps its step unless all do
        except BaseException:  # Ctrl-C too
            if step:
                step.undo()
            self._set_state(state)
            raise
        self._at_minimum = step.at_minimum
        return result

    def _require_agreement(self, message: str) -> None:
        ranks = self._problem.ranks
        if ranks.several and (names := ranks.differing(self._problem.target.get_param_dict())):
            raise NetspecError(message.format(show(names)))

    def _attempt(self, step: Step, step_size: float | None) -> OptimizationResult:
        step.problem.traces.cached("ahead", lambda: self._trace_ahead(step))
        try:
            result = self._optimize(step, step_size)
            if not self._takes_minibatches:
                step.adopt_batch_statistics()
            return result
        except Rejected as rejection:
            step.undo()
            return step.reject(str(rejection))

    def _trace_ahead(self, step: Step) -> None:
        """Traces what any call may need, so that none traces later because an earlier one ended early."""
        loss, constraint = step.problem.loss, step.problem.constraint
        loss.value_and_grad.graph(step.parts[0], step.params)
        if constraint:
            loss.value.graph(step.parts[0], step.params)
            constraint.value.graph(step.constraint_parts[0], step.params)

    def loss(self, batch: Any) -> float:
        """The loss at the target's present values."""
        step = self._step(batch)
        return step.loss(step.theta)

    @property
    def _problem(self) -> Problem:
        if self._attached is None:
            raise NetspecError(
                "call update_opt(loss=..., target=...) first; a copy or pickle holds neither"
            )
        return self._attached

    def _follow(self, original: Any) -> None:
        """Lets a model's copy see later changes to the objects that `original` was given."""

    def _step(self, batch: Any) -> Step:
        return Step(self._problem, batch_for(self._problem.target, batch), self._num_slices)

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        raise NotImplementedError


def own_copy(optimizer: Optimizer | None, default: type[Optimizer], seed: int | None) -> Optimizer:
    """A model's copy of an optimizer, which must take a constraint just if the default does."""
    own = default() if optimizer is None else optimizer.clone()
    if own._constrained != default._constrained:
        need = (
            "takes no constraint; set use_trust_region to false"
            if default._constrained
            else "needs a trust region"
        )
        raise SpecError(f"{type(own).__name__} {need}, or use {default.__name__}")
    if optimizer is not None:
        own._follow(optimizer)
    if not own._random.seeded:
        own.reseed(seed)
    return own


def trace_ahead(optimizer: Optimizer, batch: Any) -> None:
    """Does the tracing for batches like this one now, and takes no step."""
    optimizer._trace_ahead(optimizer._step(batch))


def at_minimum(optimizer: Optimizer) -> bool | None:
    return optimizer._at_minimum


def has_loss(optimizer: Optimizer) -> bool:
    return optimizer._attached is not None


OPTIMIZER = nested(Optimizer, "an optimizer")
OptimizerLike = Annotated[Any, replace(OPTIMIZER, dump=dump_call, record=as_call)]
