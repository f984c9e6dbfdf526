"""What every regressor shares: its graph, its predictions, and one implementation of `fit`.

A fit checks the rows (`data.py`), moves the statistics to theirs (`scaling.py`), hands a batch in
standardized units to the optimizer, and reports what that did (`result.py`).

A subclass's constructor wires a network and calls `_complete`, and its `_losses` says what is
fitted. `probabilistic.py` adds a distribution and a trust region.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np

from netspec import ops
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import set_state, state_of
from netspec.core.errors import NetspecError, SpecError, at
from netspec.core.kinds import (
    Flag,
    Forwarded,
    Function,
    Nonlinearity,
    Size,
    Sizes,
    SomeSizes,
    to_tags,
)
from netspec.core.plain import as_call
from netspec.engine.overrides import overrides
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named, Port, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import InputLayer, Layer
from netspec.layers.base import Params, declared_params
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import Standardize
from netspec.models.wiring import Wiring
from netspec.networks import MLP, Network
from netspec.ops import Array
from netspec.optimizers import OptimizationResult, Optimizer
from netspec.optimizers.base import OptimizerLike, at_minimum, has_loss, own_copy
from netspec.optimizers.batch import Batch
from netspec.optimizers.blas import one_blas_thread
from netspec.optimizers.frameworks import Framework, FrameworkChoice
from netspec.regressors.data import Data, as_inputs, checked_rows, require_resolved
from netspec.regressors.objective import Outputs, Rows, TrustRegion, attach_loss, weights_key
from netspec.regressors.result import FitResult, report
from netspec.regressors.scaling import Scaling, fit_line
from netspec.support.arrays import Floats

R = TypeVar("R", bound="Regressor")


class Regressor(LayersPowered, Serializable):
    """The base class of regressors: networks that you train on examples with `fit(xs, ys)`.

    `predict` runs in NumPy.

    Args:
        input_shape: The shape of one input, without the batch dimension.
        output_dim: The number of outputs, or of classes.
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers.
        optimizer: An optimizer or its spec. The regressor works with a copy of it.
        normalize_inputs: Standardizes the inputs by their mean and std in the latest fit.
        backend: The framework that `fit` computes in, as for an `Optimizer`.
    """

    _inner_models = ("_optimizer", "_tr_optimizer")

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Nonlinearity | None = ops.tanh,
        optimizer: OptimizerLike | None = None,
        normalize_inputs: Flag = True,
        backend: Framework | None = None,
        **options: Annotated[Forwarded, Wiring],
    ) -> None:
        self._wiring = Wiring(**options)
        self.name = self._wiring.name
        self.input_shape = tuple(input_shape)
        self.output_dim = output_dim
        self._mlp = {"hidden_sizes": hidden_sizes, "hidden_nonlinearity": hidden_nonlinearity}
        self._given_optimizer = optimizer
        self._framework_choice = FrameworkChoice.of(backend)
        self._subsample_factor = 1.0
        xs = InputLayer((None, *input_shape), "xs")
        self._l_normalizer = Standardize(xs, name="input_normalizer") if normalize_inputs else None
        self._l_features: Layer = self._l_normalizer or xs

    def _network(
        self, role: str, network: Network | None, link: Function | None = None, **options: Any
    ) -> Layer:
        """Wires the argument called `role`, or else an MLP with `options`; see `Wiring.attach`."""
        network = network or self._wiring.stack(MLP, self.output_dim, **self._mlp, **options)
        return self._wiring.attach(role, network, self._l_features, self.output_dim, link)

    def _own_optimizer(
        self, role: str, optimizer: Optimizer | None, default: type[Optimizer]
    ) -> Optimizer:
        """This regressor's copy of the argument called `role`, or else a new `default`."""
        with at(role):
            return own_copy(optimizer, default, self._wiring.seed, self._framework_choice)

    def _complete(
        self, outputs: Sequence[Layer], offsets: Sequence[Layer], default: type[Optimizer]
    ) -> None:
        """Ends a constructor. With `offsets`, as `Scaling` takes them, targets are standardized."""
        self._optimizer = self._own_optimizer("optimizer", self._given_optimizer, default)
        self._given_optimizer = None
        self._l_outputs = outputs
        self._data_scaling = Scaling(self._l_normalizer, outputs, offsets)
        self._power(*self._wiring.finish(self._data_scaling.graph_outputs))
        if self.recurrent:
            raise SpecError("a regressor's network cannot be recurrent")

    # Fitting

    def fit(self, xs: Any, ys: Any, sample_weight: Any = None) -> FitResult:
        """Fits the regressor to inputs `xs`, `[n, *input_shape]`, and their targets `ys`.

        Invalid data, an exception or Ctrl-C leaves the regressor unchanged.

        Args:
            sample_weight: `[n]`. How much each example counts in the loss, the KL divergence and
                the normalization statistics. Only the ratios matter.

        Returns:
            A `FitResult`. Its losses are in the units of the targets.
        """
        inputs, targets = self._checked_data(xs, ys)
        data = Data.of(inputs, targets, sample_weight)
        require_resolved(xs, "xs", sample_weight)
        require_resolved(targets, "ys", sample_weight)
        undo = self._undoer()
        try:
            with one_blas_thread():
                result = self._fit(data)
        except BaseException:
            undo()
            raise
        if not result.accepted:
            undo()
        return result

    def _checked_data(self, xs: Any, ys: Any) -> tuple[Floats, Array]:
        xs, ys = checked_rows(xs, ys, self.input_shape)
        return xs, self._targets(ys)

    def _targets(self, ys: Array) -> Array:
        """`[n, output_dim]`, from targets in any form that this regressor takes."""
        rows = ys.reshape(len(ys), -1)
        if ys.ndim > 2 or rows.shape[1] != self.output_dim:
            raise NetspecError(
                f"expected ys of shape ({len(ys)}, {self.output_dim}), found shape {ys.shape}"
            )
        return rows

    def _undoer(self) -> Callable[[], None]:
        """A function that brings back the present state of this regressor and its optimizers."""
        models = [self, *(value for value in vars(self).values() if isinstance(value, Optimizer))]
        states = copy.deepcopy([state_of(model) for model in models])

        def undo() -> None:
            for model, state in zip(models, states, strict=True):
                set_state(model, state)

        return undo

    def _fit(self, data: Data) -> FitResult:
        """Fits checked data. If the result is not accepted, the caller undoes every change."""
        is_first = not self._data_scaling.has_been_fitted(self._graph, self.get_param_dict())
        before = start = self._predictions(data.xs)
        if is_first:
            self._start_from_scale_of(data)
            start = self._predictions(data.xs)
        result, after = self._improve(data, start, is_first)

        loss_before = float(data.mean(self._losses(before, data.ys)))
        loss_after = float(data.mean(self._losses(after, data.ys)))
        if is_first and not result.accepted and loss_after < loss_before:
            reason = f"started from the data's scale, where {result.reason}"
            result = replace(result, accepted=True, reason=reason)
        if not result.accepted:
            after = before
            loss_after = loss_before
        result = replace(result, loss_before=loss_before, loss_after=loss_after)
        converged = self._converged(result, is_first)
        return report(result, data, self._expected(before), self._expected(after), converged)

    def _start_from_scale_of(self, data: Data) -> None:
        """Gives a first fit the data's statistics, and scales a linear output to the targets."""
        values = self.get_param_dict()
        self._data_scaling.start(self._graph, values, data)
        self.set_param_dict(values)
        if not self._data_scaling.scaler:
            return
        last = self._data_scaling.offsets[0]
        if is_affine(last) and is_linear(last) and self._is_trained(last):
            outputs = np.float64(self.get_output(last, data.xs))
            [targets] = self._standardized([data.ys])
            fit_line(self._graph.params_of(last, values), outputs, targets, data)
            self.set_param_dict(values)

    def _is_trained(self, layer: Layer) -> bool:
        """Whether the optimizer may move all the parameters of `layer`."""
        trained = set(self._param_layout.trainable(self._optimizer_tags()).names)
        return trained.issuperset(self._graph.full_names(layer, declared_params(layer)))

    def _optimizer_tags(self) -> dict[str, bool | None]:
        """The tags that narrow which parameters the optimizer moves."""
        return to_tags(as_call(self._optimizer).get("tags") or {})

    def _improve(
        self, data: Data, start: Outputs, is_first: bool
    ) -> tuple[OptimizationResult, Outputs]:
        """Moves the statistics and the weights on from the predictions `start`.

        It gives the optimizer's result and the new predictions.
        """
        if not is_first:
            self._move_statistics(data.xs, data.ys, data.weights)
        result = self._optimize(self._optimizer, data)
        return result, self._predictions(data.xs)

    def _move_statistics(
        self, xs: Floats, ys: Array, weights: Array | None = None, share: float = 1.0
    ) -> None:
        values = self.get_param_dict()
        self._data_scaling.move(self._graph, values, Data.of(xs, ys, weights), share)
        self.set_param_dict(values)

    def _optimize(
        self, optimizer: Optimizer, data: Data, region: TrustRegion | None = None
    ) -> OptimizationResult:
        """Moves the weights. Here that is one solve; a subclass may take several."""
        return self._run_optimizer(optimizer, data, region)

    def _run_optimizer(
        self, optimizer: Optimizer, data: Data, region: TrustRegion | None, **entries: Any
    ) -> OptimizationResult:
        """Runs `optimizer` once. `entries` go into the batch, for `_objective` to read."""
        batch = self._attach_and_batch(optimizer, data, region, **entries)
        if self._subsample_factor < 1:
            batch = Batch.of(batch).subsample(self._subsample_factor, self._random.generator).nest()
        return optimizer.optimize(batch)

    def _attach_and_batch(
        self, optimizer: Optimizer, data: Data, region: TrustRegion | None, **entries: Any
    ) -> Rows:
        """Gives `optimizer` its loss, if it has none yet, and returns the batch for it."""
        if not has_loss(optimizer):
            attach_loss(optimizer, self, self._row_objectives, region)
        [ys] = self._standardized([data.ys])
        batch = {"xs": self.get_output(self._l_features, data.xs), "ys": ys, **entries}
        if region:
            batch["old"] = region.center
        batch[weights_key(optimizer)] = data.weights
        return batch

    def _row_objectives(self, params: Array, batch: Rows, **mode: Any) -> Array:
        return self._objective(self._batch_outputs(params, batch, **mode), batch)

    def _batch_outputs(self, params: Array, batch: Rows, **mode: Any) -> Outputs:
        """The network's outputs for an optimizer's batch, in standardized units."""
        return self.get_output_sym(self._l_outputs, {self._l_features: batch["xs"]}, params, **mode)

    def _objective(self, outputs: Outputs, batch: Rows) -> Array:
        """What the optimizer minimizes, for each row."""
        return self._losses(outputs, batch["ys"])

    def _losses(self, outputs: Outputs, ys: Array) -> Array:
        """Each row's loss, in any framework."""
        raise NotImplementedError

    def _expected(self, outputs: Outputs) -> Array:
        """The mean that `outputs` predict for the targets."""
        return outputs[0]

    def _converged(self, result: OptimizationResult, is_first: bool) -> bool | None:
        """Whether fitting has stopped gaining; None if only the predictions can tell."""
        return at_minimum(self._optimizer)

    def _standardized(self, outputs: Outputs) -> Outputs:
        return self._data_scaling.standardized(self._graph, self.get_param_dict(), outputs)

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """With any new weights, the next fit is a first one, which no trust region holds back."""
        kept = super()._kept_by_clone(source, overridden)
        if not kept.keys() >= set(self._param_layout.trainable().names):
            kept.pop(f"{self._graph.names[self._data_scaling.counter]}/count", None)
        return kept

    # Predicting

    def predict(self, xs: Any) -> Array:
        """Returns the predictions, `[n, output_dim]`, for inputs of `[n, *input_shape]`."""
        return self._named(self._predictions(xs))["prediction"]

    def compile(self: R) -> R:
        """Makes predictions run in generated C, as `Policy.compile` does, and returns `self`."""
        from netspec.ship.native.subgraphs import compile_outputs

        compile_outputs(self, self._graph.outputs)
        return self

    def _predictions(self, xs: Any) -> Outputs:
        """The network's outputs in the targets' units."""
        inputs = as_inputs(xs, self.input_shape)
        return self._per_output(self.get_output(self._graph.outputs, inputs))

    def _predictions_sym(self, xs: Any, params: Array | None, mode: dict[str, Any]) -> Outputs:
        return self._per_output(self.get_output_sym(self._graph.outputs, xs, params, **mode))

    def _per_output(self, graph_outputs: list[Array]) -> Outputs:
        """Takes apart the outputs that a scaler gives side by side."""
        if not self._data_scaling.scaler:
            return graph_outputs
        return ops.split(graph_outputs[0], [self.output_dim] * len(self._l_outputs))

    def _named(self, outputs: Outputs) -> Named:
        """The `prediction`, and any other values that the outputs stand for."""
        return {"prediction": outputs[0]}

    def _signatures(self) -> dict[str, Signature]:
        return self._predict_signature(("prediction", "output"), method="predict")

    def _predict_signature(self, headline: tuple[str, str], method: str) -> dict[str, Signature]:
        """The pure function for exports. It calls a user's own `_sym` form of `method`."""
        graph = self._graph

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            if overrides(self, f"{method}_sym"):
                result = getattr(self, f"{method}_sym")(inputs[0], whole_vector(params))
                return self._named_result(result), {}
            outputs, _ = step(graph.subgraph(graph.outputs, graph.inputs), params, inputs, state)
            return self._named(self._per_output(outputs)), {}

        statistics = self._l_normalizer.name if self._l_normalizer else None
        port = Port("xs", self.input_shape, statistics=statistics)
        return {"predict": Signature([port], predict, headline, follows=[method])}

    def _named_result(self, result: Any) -> Named:
        """As `_named`, from the result of the method that the signature follows."""
        return {"prediction": result}
