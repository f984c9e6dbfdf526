"""One implementation of fitting for every regressor."""

import copy
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from netspec import ops
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import set_state, state_of
from netspec.core.errors import NetspecError, SpecError, at
from netspec.core.kinds import Flag, Forwarded, Function, Size, Sizes, SomeSizes, to_tags
from netspec.core.plain import as_call
from netspec.engine.overrides import overrides
from netspec.engine.powered import LayersPowered
from netspec.engine.signatures import Named, Port, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import InputLayer, Layer
from netspec.layers.base import Params, declared_params
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import STATISTIC, Standardize, Unstandardize, standardized
from netspec.models.rescaling import move_input_statistics, move_output_statistics
from netspec.models.wiring import Wiring
from netspec.networks import MLP, Network
from netspec.ops import Array
from netspec.optimizers import FirstOrderOptimizer, OptimizationResult, Optimizer
from netspec.optimizers.base import OptimizerLike, at_minimum, has_loss, own_copy
from netspec.optimizers.batch import Batch
from netspec.optimizers.blas import one_blas_thread
from netspec.regressors.data import Data, require_finite, require_resolved
from netspec.regressors.result import FitResult, report
from netspec.support.arrays import Floats, as_floats


class Regressor(LayersPowered, Serializable):
    """Fits `ys` to `xs`, and predicts in NumPy.

    Args:
        input_shape: The shape of one input.
        output_dim: The number of outputs, or of classes.
        optimizer: An optimizer or its spec. The regressor works with its own copy.
        normalize_inputs: Standardizes the inputs by the statistics of the latest fit.
    """

    _inner_models = ("_optimizer", "_tr_optimizer")
    _l_outputs: Sequence[Layer]  # the network's outputs, in standardized units

    def __init__(
        self,
        input_shape: SomeSizes,
        output_dim: Size,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.tanh,
        optimizer: OptimizerLike | None = None,
        normalize_inputs: Flag = True,
        **options: Annotated[Forwarded, Wiring],
    ) -> None:
        self._wiring = Wiring(**options)
        self.name = self._wiring.name
        self.input_shape, self.output_dim = tuple(input_shape), output_dim
        self._mlp = {"hidden_sizes": hidden_sizes, "hidden_nonlinearity": hidden_nonlinearity}
        self._l_input = InputLayer((None, *input_shape), "xs")
        self._l_normalizer = (
            Standardize(self._l_input, name="input_normalizer") if normalize_inputs else None
        )
        self._l_features: Layer = self._l_normalizer or self._l_input
        self._l_scaler: Layer | None = None
        self._subsample_factor = 1.0
        self._given_optimizer: Any = optimizer

    def _network(
        self, role: str, network: Network | None, link: Any = None, **options: Any
    ) -> Layer:
        network = network or self._wiring.stack(MLP, self.output_dim, **self._mlp, **options)
        return self._wiring.attach(role, network, self._l_features, self.output_dim, link)

    def _own(self, role: str, optimizer: Optimizer | None, default: type[Optimizer]) -> Optimizer:
        with at(role):
            return own_copy(optimizer, default, self._wiring.seed)

    def _complete(
        self, outputs: Sequence[Layer], raw: Sequence[Layer] | None, default: type[Optimizer]
    ) -> None:
        """With `raw`, the layers whose offsets are the mean and log std, the outputs are standardized."""
        self._optimizer, self._given_optimizer = (
            self._own("optimizer", self._given_optimizer, default),
            None,
        )
        self._l_outputs, self._l_raw = outputs, raw or ()
        self._l_scaler = Unstandardize(outputs, name="output_normalizer") if raw else None
        self._l_counter = self._l_scaler or self._l_normalizer or _RowCount(outputs[0])
        first = self._l_counter if isinstance(self._l_counter, _RowCount) else outputs[0]
        self._power(
            *self._wiring.finish([self._l_scaler] if self._l_scaler else [first, *outputs[1:]])
        )
        if self.recurrent:
            raise SpecError("a regressor's network cannot be recurrent")

    def fit(self, xs: Any, ys: Any, sample_weight: Any = None) -> FitResult:
        """Fits `[n, *input_shape]` inputs to their targets. Bad data, an error or Ctrl-C changes nothing.

        `sample_weight`, `[n]`, says how much each row counts in the loss, the KL and the statistics; only its ratios
        matter. The result's losses are in the targets' own units.
        """
        inputs, targets = self._data(xs, ys)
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

    def _undoer(self) -> Callable[[], object]:
        """What brings back the present state of this regressor and its optimizers."""
        models = [self, *(value for value in vars(self).values() if isinstance(value, Optimizer))]
        states = copy.deepcopy([state_of(model) for model in models])

        def undo() -> None:
            for model, state in zip(models, states, strict=True):
                set_state(model, state)

        return undo

    def _fit(self, data: Data) -> FitResult:
        first, before = not self._has_been_fitted(), self._predictions(data.xs)
        if first:
            self._start_from_scale_of(data)
        result, after = self._improve(data, self._predictions(data.xs) if first else before, first)
        loss_before, loss_after = (
            float(data.mean(self._losses(outputs, data.ys))) for outputs in (before, after)
        )
        if first and not result.accepted and loss_after < loss_before:
            result = replace(
                result,
                accepted=True,
                reason=f"started from the data's scale, where {result.reason}",
            )
        if not result.accepted:
            after, loss_after = before, loss_before
        result = replace(result, loss_before=loss_before, loss_after=loss_after)
        return report(
            result,
            data,
            self._expected(before),
            self._expected(after),
            self._converged(result, first),
        )

    def _converged(self, result: OptimizationResult, first: bool) -> bool | None:
        """None if only the predictions can tell."""
        return at_minimum(self._optimizer)

    def _improve(
        self, data: Data, before: list[Array], first: bool
    ) -> tuple[OptimizationResult, list[Array]]:
        """Moves the statistics and the weights. Gives the result and the new predictions."""
        if not first:
            self._move_statistics(*data)
        return self._optimize(self._optimizer, data), self._predictions(data.xs)

    def _optimize(
        self, optimizer: Optimizer, data: Data, constraint: Any = None, **more: Any
    ) -> OptimizationResult:
        batch = self._batch_for(optimizer, data, constraint, **more)
        if self._subsample_factor < 1:
            batch = Batch.of(batch).subsample(self._subsample_factor, self._random.generator).nest()
        return optimizer.optimize(batch)

    def _batch_for(
        self, optimizer: Optimizer, data: Data, constraint: Any, **more: Any
    ) -> dict[str, Any]:
        """The optimizer gets its loss too, if it has none yet."""
        if not has_loss(optimizer):
            self._attach_loss(optimizer, constraint)
        batch = {
            "xs": self.get_output(self._l_features, data.xs),
            "ys": self._standardized([data.ys])[0],
            **more,
        }
        # Optimizers weight their slices and the KL by `valids`. To divide by a minibatch's own weight would bias it.
        batch["weights" if isinstance(optimizer, FirstOrderOptimizer) else "valids"] = data.weights
        return batch

    def _attach_loss(self, optimizer: Optimizer, constraint: Any) -> None:
        """Minibatch descent runs in training mode. The others need a loss that stays the same between evaluations."""

        def loss(params: Array, batch: Any, **mode: Any) -> Array:
            weights = (
                batch["weights"]
                if "weights" in batch
                else batch["valids"] / ops.mean(batch["valids"])
            )
            return ops.mean(
                weights * self._objective(self._batch_outputs(params, batch, **mode), batch)
            )

        if isinstance(optimizer, FirstOrderOptimizer):
            optimizer.update_opt(
                lambda params, batch, seed: loss(params, batch, training=True, seed=seed), self
            )
        else:
            optimizer.update_opt(loss, self, constraint)

    def _batch_outputs(self, params: Array, batch: Any, **mode: Any) -> list[Array]:
        return self.get_output_sym(self._l_outputs, {self._l_features: batch["xs"]}, params, **mode)

    def _losses(self, outputs: list[Array], ys: Array) -> Array:
        """Each row's loss, in NumPy or TensorFlow."""
        raise NotImplementedError

    def _objective(self, outputs: list[Array], batch: Any) -> Array:
        """What the optimizer minimizes, for each row."""
        return self._losses(outputs, batch["ys"])

    def _expected(self, outputs: list[Array]) -> Array:
        """The targets' predicted mean."""
        return outputs[0]

    def _predictions(self, xs: Any) -> list[Array]:
        """The network's outputs in the targets' units."""
        return self._per_output(self.get_output(self._graph.outputs, self._inputs(xs)))

    def _predictions_sym(self, xs: Any, params: Array | None, mode: Any) -> list[Array]:
        return self._per_output(self.get_output_sym(self._graph.outputs, xs, params, **mode))

    def _per_output(self, outputs: list[Array]) -> list[Array]:
        return (
            ops.split(outputs[0], [self.output_dim] * len(self._l_outputs))
            if self._l_scaler
            else outputs
        )

    def _named(self, outputs: list[Array]) -> Named:
        """The `prediction`, and any other values that the outputs stand for."""
        return {"prediction": outputs[0]}

    def _signatures(self) -> dict[str, Signature]:
        graph, keys = (
            self._graph,
            self.distribution.dist_info_keys if hasattr(self, "distribution") else [],
        )

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            own: Any = self
            if keys and overrides(self, "dist_info_sym"):
                info = own.dist_info_sym(inputs[0], whole_vector(params))
                return {"prediction": own._like_targets(own._family.mode(info)), **info}, {}
            if not keys and overrides(self, "predict_sym"):
                return {"prediction": own.predict_sym(inputs[0], whole_vector(params))}, {}
            outputs = step(graph.program(graph.outputs, graph.inputs), params, inputs, state)[0]
            return self._named(self._per_output(outputs)), {}

        port = Port(
            "xs", self.input_shape, None, self._l_normalizer.name if self._l_normalizer else None
        )
        headline = (keys[0], keys[0]) if keys else ("prediction", "output")
        return {
            "predict": Signature(
                [port], predict, headline, follows=["dist_info" if keys else "predict"]
            )
        }

    def _standardized(self, outputs: list[Array]) -> list[Array]:
        if self._l_scaler is None:
            return outputs
        return standardized(
            self._graph.params_of(self._l_scaler, self.get_param_dict()),
            [np.float64(y) for y in outputs],
        )

    def _kept_by_clone(self, source: Any, overridden: Collection[str]) -> dict[str, str]:
        """With any new weights, the next fit is a first one, which no trust region holds back."""
        pairs = super()._kept_by_clone(source, overridden)
        if not pairs.keys() >= set(self._param_layout.trainable().names):
            pairs.pop(f"{self._graph.names[self._l_counter]}/count", None)
        return pairs

    def _has_been_fitted(self) -> bool:
        return bool(self._graph.params_of(self._l_counter, self.get_param_dict())["count"] > 0)

    def _scalers(self) -> list[Layer]:
        return [layer for layer in (self._l_normalizer, self._l_scaler) if layer]

    def _statistics(self, layer: Layer, values: Params, data: Data, share: float = 1.0) -> Params:
        """A `share` of the way to the data's. A column that does not vary keeps its scale."""
        old = self._graph.params_of(layer, values)
        new = data.statistics(
            data.ys if layer is self._l_scaler else data.xs, constant_std=old["std"]
        )
        return {
            name: (1 - share) * old[name].astype(np.float64) + share * new[name] for name in new
        }

    def _start_from_scale_of(self, data: Data) -> None:
        values = self.get_param_dict()
        values |= self._graph.full_names(self._l_counter, {"count": np.array([len(data.xs)])})
        for layer in self._scalers():
            values |= self._graph.full_names(layer, self._statistics(layer, values, data))
        self.set_param_dict(values)
        if (
            self._l_scaler
            and is_affine(last := self._l_raw[0])
            and is_linear(last)
            and self._is_trained(last)
        ):
            # The best straight line from each output to its target: near flat for random weights, whose noise would
            # take many bounded steps to undo, and near the identity for weights that were trained.
            outputs, targets = (
                np.float64(self.get_output(last, data.xs)),
                self._standardized([data.ys])[0],
            )
            center, goal = data.mean(outputs), data.mean(targets)
            slope = data.mean((outputs - center) * (targets - goal)) / (
                data.mean((outputs - center) ** 2) + 1e-12
            )
            own = self._graph.params_of(last, values)
            own["W"][...], own["b"][...] = slope * own["W"], slope * (own["b"] - center) + goal
            self.set_param_dict(values)

    def _is_trained(self, layer: Layer) -> bool:
        """Whether the optimizer may move all its parameters."""
        tags = to_tags(as_call(self._optimizer).get("tags") or {})
        trained = {record.name for record in self._param_layout.trainable(tags).records}
        return trained.issuperset(self._graph.full_names(layer, declared_params(layer)))

    def _move_statistics(
        self, xs: Floats, ys: Array, weights: Any = None, share: float = 1.0
    ) -> None:
        graph, values, data = self._graph, self.get_param_dict(), Data.of(xs, ys, weights)
        if layer := self._l_normalizer:
            move_input_statistics(
                graph, values, layer, self._statistics(layer, values, data, share)
            )
        if scaler := self._l_scaler:
            move_output_statistics(
                graph, values, scaler, self._statistics(scaler, values, data, share), self._l_raw
            )
        self.set_param_dict(values)

    def _inputs(self, xs: Any) -> Floats:
        xs = as_floats(xs, "xs")
        if (
            len(self.input_shape) > 1
            and xs.shape[1:] == (math.prod(self.input_shape),)
            and xs.shape != self.input_shape
        ):
            return xs.reshape(len(xs), *self.input_shape)
        return xs[:, None] if xs.ndim == 1 and self.input_shape == (1,) else xs

    def _data(self, xs: Any, ys: Any) -> tuple[Floats, Array]:
        xs = self._inputs(xs)
        if xs.shape[1:] != self.input_shape or not len(xs):
            raise NetspecError(
                f"expected xs as one or more rows of shape {self.input_shape}, found shape {xs.shape}"
            )
        require_finite(xs, "xs")
        require_finite(narrow := as_floats(ys, "ys"), "ys")
        if narrow.shape[:1] != (len(xs),):
            raise NetspecError(f"xs has {len(xs)} rows, but ys has shape {narrow.shape}")
        return xs, self._targets(np.asarray(ys, np.float64))

    def _targets(self, ys: Array) -> Array:
        """`[n, output_dim]`, from targets as people have them."""
        rows = ys.reshape(len(ys), -1)
        if ys.ndim > 2 or rows.shape[1] != self.output_dim:
            raise NetspecError(
                f"expected ys of shape ({len(ys)}, {self.output_dim}), found shape {ys.shape}"
            )
        return rows

    def predict(self, xs: Any) -> Array:
        """`[n, output_dim]` for `[n, *input_shape]`."""
        return self._named(self._predictions(xs))["prediction"]


class _RowCount(Layer):
    """Passes its input on. With no statistics to tell, a regressor knows by this count that it was fitted."""

    _params_last = True

    def __init__(self, incoming: Layer) -> None:
        super().__init__(incoming, name="first_fit")
        self.add_param("count", (1,), 0, **STATISTIC)

    def forward(self, params: Params, x: Array, /) -> Array:
        return x
