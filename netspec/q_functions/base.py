"""What the critics share.

A subclass's constructor makes the layers up to the raw output, and `_complete` adds the rest, each
only if an option asks for it:

    raw output -> output normalizer -> split into quantiles -> action mask -> mean of the quantiles
"""

from typing import Any, NamedTuple, TypeVar

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Function, Size, Sizes
from netspec.engine.powered import graph_of
from netspec.layers import BatchNormLayer, DenseLayer, DuelingLayer, Layer, ReshapeLayer
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import Unstandardize, nonzero_std
from netspec.models.observer import Observer, running_statistics, set_running_statistics
from netspec.models.rescaling import move_output_statistics
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.q_functions.quantiles import QuantileDueling, QuantileMean
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import framework_of

Q = TypeVar("Q", bound="QFunction")


class QFunction(Observer):
    """Takes observations flattened or as the environment gives them.

    It takes actions as `get_action` gives them.

    Args:
        normalize_outputs: Gives the values a stored mean and scale, for `rl.PopArt` to move.
        num_quantiles: Gives this many quantiles of the return for each action. A value is then
            their mean.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Function | None = ops.relu,
        normalize_outputs: Flag = False,
        num_quantiles: Size | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._sizes = hidden_sizes
        self._nonlinearity = hidden_nonlinearity
        self._normalize_outputs = normalize_outputs
        self.num_quantiles = num_quantiles

    def _hidden(self, layer: Layer, indices: range, bn: bool = False) -> Layer:
        """Puts the hidden layers at these `indices` of `hidden_sizes` on top of `layer`."""
        W = self._wiring.hidden_W_init
        b = self._wiring.hidden_b_init
        for i in indices:
            size = self._sizes[i]
            name = f"h{i + 1}"
            if bn:  # which brings the bias and the nonlinearity
                layer = DenseLayer(layer, size, nonlinearity=None, W=W, b=None, name=name)
                layer = BatchNormLayer(layer, nonlinearity=self._nonlinearity, name=f"{name}_bn")
            else:
                layer = DenseLayer(layer, size, self._nonlinearity, W, b, name=name)
        return layer

    def _complete(self, output: Layer) -> None:
        """Ends a constructor. `output` has the values, or each action's quantiles in turn."""
        is_dueling = isinstance(output, DuelingLayer | QuantileDueling)
        self._l_linear = output.incoming if is_dueling else (output,)  # those that Pop-Art rewrites
        if self._normalize_outputs:
            if not all(is_linear(layer) and is_affine(layer) for layer in self._l_linear):
                raise SpecError(
                    "needs a linear output, so no output_nonlinearity; "
                    "a q_network must end in a plain dense layer",
                    ("normalize_outputs",),
                )
            output = Unstandardize([output], name="output_normalizer", shape=(1,))
        self._l_scaled = output
        if self.num_quantiles:
            output = ReshapeLayer(output, (-1, self.num_quantiles), name="quantiles")
        [output] = self._wiring.masked([output])
        if self.num_quantiles:
            self._l_quantiles = output
            output = QuantileMean(output, name="mean_of_quantiles")
        self._l_output = output
        self._finish([output])
        if self.recurrent:
            in_q_network = str(self._graph.cells[0].name).startswith("q_network/")
            role = "q_network" if in_q_network else "feature_network"
            raise SpecError("a critic's network cannot be recurrent", (role,))

    def _output_layers(self) -> dict[str, Layer]:
        """The layers that an export gives, by the names of its outputs."""
        if self.num_quantiles:
            return {"q": self._l_output, "quantiles": self._l_quantiles}
        return {"q": self._l_output}

    def _quantile_layer(self) -> Layer:
        """`(None, n, quantiles)`, where n is 1 if the action is an input."""
        if not self.num_quantiles:
            raise NetspecError("this critic has no quantiles; build it with num_quantiles")
        return self._l_quantiles

    def get_qval(self, observations: Any, actions: Any) -> Array:
        """The value of each action in its state, `[batch]`."""
        return self._qval(self._flat_observations(observations), actions, NUMPY)

    def compile(self: Q) -> Q:
        """Makes its values come from generated C, as `Policy.compile` does. It returns `self`."""
        from netspec.ship.native.subgraphs import compile_outputs

        compile_outputs(self, *([layer] for layer in self._output_layers().values()))
        return self

    @no_autograph
    def get_qval_sym(
        self, observations: Any, actions: Any, params: Array | None = None, **mode: Any
    ) -> Array:
        """`get_qval` on tensors, for flattened observations.

        For the other arguments, see `get_output_sym`.
        """
        backend = framework_of(observations, actions, params, mode)
        return self._qval(observations, actions, backend, params=params, **mode)

    @no_autograph
    def output_scale_sym(self, params: Array | None = None) -> Array:
        """The stored scale of the values, as a scalar tensor; 1 without `normalize_outputs`."""
        backend = framework_of(params)
        if not self._normalize_outputs:
            return backend.floats(1.0)
        statistics = self._graph.params_of(self._l_scaled, self._values(backend, params))
        return ops.stop_gradient(nonzero_std(statistics["std"])[0])

    def _qval(self, observations: Array, actions: Array, backend: Backend, **mode: Any) -> Array:
        """`get_qval` in the framework of `backend`."""
        raise NotImplementedError


class OutputStatistics(NamedTuple):
    """What a critic with `normalize_outputs` scales its values by."""

    mean: float
    std: float
    updates: float  # how many have moved them; the parameter is called `count`


def output_statistics(critic: QFunction) -> OutputStatistics:
    if not critic._normalize_outputs:
        raise NetspecError(
            "this critic has no output statistics; build it with normalize_outputs=True"
        )
    statistics = running_statistics(critic, critic._l_scaled)
    return OutputStatistics(*(float(statistics[name][0]) for name in ("mean", "std", "count")))


def set_output_statistics(critic: QFunction, statistics: OutputStatistics) -> None:
    """Stores new statistics, and rewrites the last layer so that the critic's values stay."""
    new = {
        "mean": np.array([statistics.mean]),
        "std": np.array([statistics.std]),
        "count": np.array([statistics.updates]),
    }
    values = critic.get_param_dict()
    value, *advantages = critic._l_linear
    move_output_statistics(graph_of(critic), values, critic._l_scaled, new, [value], advantages)
    set_running_statistics(critic, critic._l_scaled, new, values)
