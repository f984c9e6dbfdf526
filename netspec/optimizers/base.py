"""What all optimizers share: attaching a problem, and a call that succeeds or changes nothing.

`update_opt` makes a `Problem`. `optimize` makes a `Step` of that and one batch, and hands it to the
subclass's `_optimize`, which is the algorithm. The functions at the end serve regressors, which
own their optimizers.
"""

from dataclasses import replace
from typing import Annotated, Any

from netspec.copies import construction
from netspec.copies.serializable import Serializable
from netspec.core.errors import NetspecError, SpecError, at, expected, show
from netspec.core.kinds import POSITIVE, Seed, Size, Tags
from netspec.core.plain import as_call, dump_call, nested
from netspec.optimizers.blas import one_blas_thread
from netspec.optimizers.frameworks import Framework, FrameworkChoice
from netspec.optimizers.functions import Loss, MeanKL
from netspec.optimizers.problem import Problem
from netspec.optimizers.step import OptimizationResult, Rejected, Step
from netspec.params.parameterized import Parameterized
from netspec.support.seeded import Stream, reseed

LeqConstraint = tuple[MeanKL | Loss, float]
"""A constraint and its upper bound."""

_RANKS_DIFFER_BEFORE = (
    "the ranks hold different values of {}; "
    "share statistics with update_normalizer(..., comm=comm), "
    "or call update_opt again to give all ranks the first one's values"
)
_RANKS_DIFFER_AFTER = (
    "this step would leave the ranks with different values of {}; give each rank's optimizer the "
    "same settings, state and step_size"
)


class Optimizer(Serializable):
    """The base class of optimizers, which minimize a loss over a model's trainable parameters.

    ```python
    optimizer = netspec.optimizers.LbfgsOptimizer()
    optimizer.update_opt(loss=loss, target=model)
    result = optimizer.optimize(batch)
    ```

    A pickled optimizer keeps its settings and state, but not the loss or the model. Call
    `update_opt` again after unpickling it.

    Args:
        tags: Narrows which trainable parameters are optimized, as in `get_param_values`: a dict
            such as `{"value": False}`, or a list of tags.
        num_slices: Splits each batch into this many chunks, to limit memory use. The loss must be a
            mean over the batch, or a mean weighted by its `valids`.
        seed: Makes subsampling and minibatches reproducible.
        backend: The framework that computes the loss: "tensorflow", "torch" or "jax". The default
            is the first of those that is installed. A saved file or a spec that names a framework
            which is not installed falls back to that default.
    """

    # Whether it needs a constraint. If not, it refuses one.
    _constrained = False
    # If so, it gives the loss a seed, and moves the batch norms itself, at each minibatch.
    _takes_minibatches = False
    # The latest call's `Step.at_minimum`.
    _at_minimum: bool | None = None

    reseed = reseed

    def __init__(
        self,
        *,
        tags: Tags | None = None,
        num_slices: Size = 1,
        seed: Seed | None = None,
        backend: Framework | None = None,
    ) -> None:
        self._framework_choice = FrameworkChoice.of(backend)
        self._random = Stream(seed)
        self._tags = tags
        self._num_slices = num_slices
        self._attached: Problem | None = None

    def update_opt(
        self,
        loss: Loss,
        target: Parameterized,
        leq_constraint: LeqConstraint | None = None,
        *,
        tags: Tags | None = None,
        comm: Any = None,
    ) -> None:
        """Sets the loss and the model to optimize. The optimizer's state is kept.

        Args:
            loss: `loss(params, batch)` returns a scalar tensor. `params` is the model's full
                parameter vector; pass it on to the model's `*_sym` methods. TensorFlow and JAX
                trace the function, and trace it again when a Python value that it reads has
                changed.
            target: The model.
            leq_constraint: `(constraint, upper_bound)`, where the constraint is a `MeanKL` or a
                function like the loss.
            tags: Replaces the `tags` of the constructor.
            comm: An mpi4py communicator. Every rank gets the first rank's weights now. All ranks
                must then call `optimize` together, each with its own batch. Losses, gradients and
                curvature are averaged, weighted by the number of samples.
        """
        if tags is None:
            tags = self._tags
        problem = Problem(target, loss, tags, self._framework_choice, self._takes_minibatches, comm)
        self._add_constraint(problem, leq_constraint)
        self._prepare_for(problem)
        self._attached = problem
        construction.tie(loss, target, leq_constraint)
        if problem.ranks.several:
            values_of_ranks = problem.ranks.gather(target.get_param_values())
            target.set_param_values(values_of_ranks[0])

    def _add_constraint(self, problem: Problem, leq_constraint: LeqConstraint | None) -> None:
        """Gives the problem its constraint. There must be one just if this optimizer needs one."""
        name = type(self).__name__
        if self._constrained:
            if not isinstance(leq_constraint, tuple | list) or len(leq_constraint) != 2:
                raise expected(f"leq_constraint=(constraint, bound) for {name}", leq_constraint)
            problem.constrain(*leq_constraint)
        elif leq_constraint is not None:
            raise NetspecError(
                f"{name} takes no constraint; "
                "use ConjugateGradientOptimizer or PenaltyLbfgsOptimizer"
            )

    def optimize(self, batch: Any, step_size: float | None = None) -> OptimizationResult:
        """Updates the model in place to reduce the loss on `batch`.

        An exception or Ctrl-C leaves the model and the optimizer unchanged.

        Args:
            batch: Arrays with the same leading dimension, and scalars, in dicts, lists or tuples.
            step_size: Replaces the constraint's upper bound for this call.

        Returns:
            An `OptimizationResult`, which says whether the update was accepted, and why.
        """
        ranks = self._problem.ranks
        state = self._get_state()
        step = None
        try:
            with ranks.together():
                step = self._step(batch)
                if step_size is not None:
                    with at("step_size"):
                        step_size = POSITIVE.convert(step_size)
                self._require_ranks_to_agree(_RANKS_DIFFER_BEFORE)
                with one_blas_thread():
                    result = self._accept_or_reject(step, step_size)
                # The last exchange, so no rank keeps its step unless all do.
                self._require_ranks_to_agree(_RANKS_DIFFER_AFTER)
        except BaseException:  # Ctrl-C too
            if step:
                step.undo()
            self._set_state(state)
            raise
        self._at_minimum = step.at_minimum
        return result

    def _require_ranks_to_agree(self, message: str) -> None:
        """Raises `message`, with the names in it, if any parameters differ between MPI's ranks."""
        ranks = self._problem.ranks
        if not ranks.several:
            return
        if names := ranks.differing(self._problem.target.get_param_dict()):
            raise NetspecError(message.format(show(names)))

    def _accept_or_reject(self, step: Step, step_size: float | None) -> OptimizationResult:
        """Runs the algorithm. If that raises `Rejected`, the result says so."""
        # Through the cache, this runs once for as long as the traces hold.
        step.problem.traces.cached("traced ahead", lambda: self._trace_ahead(step))
        try:
            result = self._optimize(step, step_size)
            if not self._takes_minibatches:
                step.adopt_batch_statistics()
            return result
        except Rejected as rejection:
            return step.reject(str(rejection))

    def loss(self, batch: Any) -> float:
        """Returns the loss on `batch` at the model's current weights."""
        step = self._step(batch)
        return step.loss(step.theta)

    @property
    def _problem(self) -> Problem:
        if self._attached is None:
            raise NetspecError(
                "call update_opt(loss=..., target=...) first; a copy or pickle holds neither"
            )
        return self._attached

    def _step(self, batch: Any) -> Step:
        """A new step on the user's batch, from the target's present values."""
        return Step(self._problem, self._problem.checked_batch(batch), self._num_slices)

    def _optimize(self, step: Step, step_size: float | None) -> OptimizationResult:
        """The algorithm. It returns `step.accept(...)`, or raises `Rejected`."""
        raise NotImplementedError

    def _prepare_for(self, problem: Problem) -> None:
        """Lets a subclass set up for a problem that is about to be attached, or refuse it."""

    def _trace_ahead(self, step: Step) -> None:
        """Traces every function that a call may need. A subclass adds its own.

        Otherwise, a first call that ended early would leave the wait to some later one.
        """
        problem = step.problem
        problem.loss.value_and_grad.compiled(step.parts[0], step.params)
        if problem.is_constrained:  # the line search needs both values without their gradients
            problem.loss.value.compiled(step.parts[0], step.params)
            problem.constraint.value.compiled(step.constraint_parts[0], step.params)

    def _follow_changes(self, original: Any) -> None:
        """Lets this copy of `original` see later changes to the objects that that was given."""


def own_copy(
    optimizer: Optimizer | None,
    default: type[Optimizer],
    seed: int | None,
    framework: FrameworkChoice,
) -> Optimizer:
    """A model's private copy of the optimizer that it was given, or else a new `default`.

    The copy must take a constraint just if the default does. It gets the model's `seed` if it has
    none of its own, and the model's `framework` if that names one.
    """
    copy = default() if optimizer is None else optimizer.clone()
    if copy._constrained != default._constrained:
        if default._constrained:
            fault = "takes no constraint; set use_trust_region to false"
        else:
            fault = "needs a trust region"
        raise SpecError(f"{type(copy).__name__} {fault}, or use {default.__name__}")
    if optimizer is not None:
        copy._follow_changes(optimizer)
        copy._framework_choice = optimizer._framework_choice
    if framework.name:
        if copy._framework_choice.name not in (None, framework.name):
            raise SpecError(
                f"this optimizer has backend={copy._framework_choice.name!r}, but its model has "
                f"backend={framework.name!r}; leave one of them out"
            )
        copy._framework_choice = framework
    if not copy._random.seeded:
        copy.reseed(seed)
    return copy


def trace_ahead(optimizer: Optimizer, batch: Any) -> None:
    """Does the tracing for batches like this one now, and takes no step."""
    optimizer._trace_ahead(optimizer._step(batch))


def at_minimum(optimizer: Optimizer) -> bool | None:
    """Whether the optimizer's latest call ran out of descent. None if it could not tell.

    A regressor's `converged` comes from this. It is asked of the optimizer, since the call goes
    through `optimize`, which a user's subclass may override, and whose result has no such field.
    """
    return optimizer._at_minimum


def has_loss(optimizer: Optimizer) -> bool:
    """Whether `update_opt` was called on this very object. A copy or a pickle has no loss."""
    return optimizer._attached is not None


OPTIMIZER = nested(Optimizer, "an optimizer")
OptimizerLike = Annotated[Any, replace(OPTIMIZER, dump=dump_call, record=as_call)]
"""Annotates an argument that is an optimizer or its spec. Only its settings are recorded."""
