"""What the critics share.

A subclass's constructor makes the layers up to the raw output, and `_complete` adds the rest, each
only if an option asks for it:

    raw output -> output normalizer -> split into quantiles -> action mask -> mean of the quantiles

All that describes one critic. With `ensemble`, `Ensemble` then makes the members of it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from netspec import ops
from netspec.copies import cloning
from netspec.copies.stateful import State
from netspec.core.errors import NetspecError, SpecError
from netspec.core.imports import no_autograph
from netspec.core.kinds import Flag, Forwarded, Nonlinearity, Size, Sizes
from netspec.engine.overrides import overrides
from netspec.engine.powered import graph_of
from netspec.engine.signatures import Named, Port, Signature, whole_vector
from netspec.engine.stepping import step
from netspec.layers import BatchNormLayer, DenseLayer, DuelingLayer, Layer, ReshapeLayer
from netspec.layers.base import Params
from netspec.layers.dense import is_affine, is_linear
from netspec.layers.statistics import Unstandardize, nonzero_std
from netspec.models.observer import Observer, running_statistics, set_running_statistics
from netspec.models.rescaling import move_output_statistics
from netspec.ops import Array
from netspec.params.parameterized import given_by
from netspec.q_functions.ensemble import Ensemble
from netspec.q_functions.quantiles import QuantileDueling, QuantileMean
from netspec.spaces.env_spec import EnvSpecLike
from netspec.support.arrays import framework_of

Q = TypeVar("Q", bound="Critic")


class Critic(Observer):
    """The base class of Q-functions and value functions.

    Its NumPy methods accept observations either flattened or as the environment returns them.

    Args:
        hidden_sizes: The width of each hidden layer.
        hidden_nonlinearity: The activation function of the hidden layers, or its name.
        normalize_outputs: Scales and shifts the output by stored statistics, which `rl.PopArt`
            updates.
        num_quantiles: Predicts this many quantiles of the return for each action, as in QR-DQN. The
            value is then their mean.
        ensemble: Makes this many independently initialized critics, which share one
            `feature_network`. Values and quantiles get a last dimension of this size.
    """

    _values_actions = True  # rather than a state alone
    _output_name = "q"  # in exports

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        hidden_sizes: Sizes = (32, 32),
        hidden_nonlinearity: Nonlinearity | None = ops.relu,
        normalize_outputs: Flag = False,
        num_quantiles: Size | None = None,
        ensemble: Size | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(env_spec, **options)
        self._sizes = hidden_sizes
        self._nonlinearity = hidden_nonlinearity
        self._normalize_outputs = normalize_outputs
        self.num_quantiles = num_quantiles
        self._member_count = ensemble
        self._replaced_layers: Mapping[Layer, Layer] = {}  # see `Ensemble.replaced`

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
                    "a q_network or value_network must end in a plain dense layer",
                    ("normalize_outputs",),
                )
            output = Unstandardize([output], name="output_normalizer", shape=(1,))
        self._l_scaled = output
        if self.num_quantiles:
            output = ReshapeLayer(output, (-1, self.num_quantiles), name="quantiles")
        if self._values_actions:
            [output] = self._wiring.masked([output])
        if self.num_quantiles:
            self._l_quantiles = output
            output = QuantileMean(output, name="mean_of_quantiles")
        self._l_output = output
        if self._member_count:
            self._make_members(self._member_count)
        self._finish([self._l_output])
        if self.recurrent and self._values_actions:
            in_q_network = str(self._graph.cells[0].name).startswith("q_network/")
            role = "q_network" if in_q_network else "feature_network"
            raise SpecError("a critic's network cannot be recurrent", (role,))

    def _make_members(self, count: int) -> None:
        """Puts an ensemble's layers in the place of those of one critic."""
        ensemble = Ensemble(count, self._wiring.features)
        if self.num_quantiles:
            self._l_quantiles = ensemble.output_of(self._l_quantiles)
            self._l_output = QuantileMean(self._l_quantiles, name="mean_of_quantiles")
        else:
            self._l_output = ensemble.output_of(self._l_output)
        self._replaced_layers = ensemble.replaced
        if self._normalize_outputs:
            self._l_scaled = ensemble.replaced[self._l_scaled]
            self._l_linear = tuple(ensemble.replaced[layer] for layer in self._l_linear)

    def _power(
        self,
        outputs: Sequence[Layer],
        seed: int | None,
        own_seeds: Mapping[Layer, int],
        given: Mapping[str, Params],
        *others: Any,
    ) -> None:
        """The members of a network that has a seed draw from it. One that has values is refused."""
        for role in ("q_network", "value_network"):
            if self._member_count and role in given:
                raise SpecError(
                    "has values, with which all members of the ensemble would start alike; "
                    "pass its to_spec()",
                    (role,),
                )
        replaced = self._replaced_layers
        own_seeds = {replaced.get(layer, layer): own for layer, own in own_seeds.items()}
        super()._power(outputs, seed, own_seeds, given, *others)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        """With another `ensemble`, it keeps the first members. A lone critic counts as one."""
        if "ensemble" not in overridden or self._member_count == source._member_count:
            return super()._state_for_clone(source, overridden)
        others = {name: x for name, x in self._init_arguments.items() if name in overridden}
        others.pop("ensemble", None)
        if others:  # first all other changes, so that only the number of members is left
            source = cloning.clone(source, others)
        state = super()._state_for_clone(source, overridden)
        ours = self._param_layout.views(state["params"])
        given = given_by(self, overridden)
        for name, theirs in source.get_param_dict().items():
            if ours[name].shape != theirs.shape and name not in given:
                members = ours[name] if self._member_count else ours[name][None]
                kept = (theirs if source._member_count else theirs[None])[: len(members)]
                members[: len(kept)] = kept
        return state

    def _output_layers(self) -> dict[str, Layer]:
        """The layers that an export gives, by the names of its outputs."""
        if self.num_quantiles:
            return {self._output_name: self._l_output, "quantiles": self._l_quantiles}
        return {self._output_name: self._l_output}

    def _quantile_layer(self) -> Layer:
        """`(None, n, quantiles)`, for n actions or else 1, and then any axis of members."""
        if not self.num_quantiles:
            raise NetspecError("this critic has no quantiles; build it with num_quantiles")
        return self._l_quantiles

    def compile(self: Q) -> Q:
        """Makes its values come from generated C, as `Policy.compile` does. It returns `self`."""
        from netspec.ship.native.subgraphs import compile_outputs

        compile_outputs(self, *([layer] for layer in self._output_layers().values()))
        return self

    @no_autograph
    def output_scale_sym(self, params: Array | None = None) -> Array:
        """The stored scale of the values, as a scalar tensor; 1 without `normalize_outputs`."""
        backend = framework_of(params)
        if not self._normalize_outputs:
            return backend.floats(1.0)
        statistics = self._graph.params_of(self._l_scaled, self._values(backend, params))
        return ops.stop_gradient(nonzero_std(statistics["std"])[0])

    def _signatures_of_one_value(
        self, ports: Mapping[Layer, Port], label: str, method: str
    ) -> dict[str, Signature]:
        """For a critic with one value for each row, which `method` gives.

        Each output comes from the graph, or from the `_sym` method if a user overrides that.
        """
        layers = self._output_layers()
        methods = dict(zip(layers, (method, "get_quantiles"), strict=False))
        subgraph = self._graph.subgraph(list(layers.values()), list(ports))
        overridden = {key: name for key, name in methods.items() if overrides(self, f"{name}_sym")}
        if self.recurrent:  # its methods take whole sequences, so no export can follow them
            overridden = {}

        def predict(
            params: Params, inputs: Sequence[Array], state: Params, noise: Any
        ) -> tuple[Named, Named]:
            from_user = {
                key: getattr(self, f"{name}_sym")(*inputs, whole_vector(params))
                for key, name in overridden.items()
            }
            if len(from_user) == len(methods):
                return from_user, {}
            outputs, next_state = step(subgraph, params, inputs, state)
            from_graph = {key: output[:, 0] for key, output in zip(layers, outputs, strict=True)}
            return from_graph | from_user, next_state

        has_several = (self._member_count or 1) > 1
        signature = Signature(
            list(ports.values()),
            predict,
            headline=(self._output_name, f"{label}, by member" if has_several else label),
            start=self._graph.initial_state,
            sequences=self.recurrent,
            follows=[] if self.recurrent else list(methods.values()),
        )
        return {"predict": signature}


def only_value(layer: Layer, output: Array) -> Array:
    """The `output` of a layer of `(None, 1, ...)`, without that axis of length 1."""
    later_axes = len(layer.output_shape) - 2
    return output[(..., 0, *[slice(None)] * later_axes)]


def mean_of_members(critic: Critic, values: Array) -> Array:
    """The one opinion that an ensemble acts on. A lone critic's `values` stay as they are."""
    return ops.mean(values, -1) if critic._member_count else values


class OutputStatistics(NamedTuple):
    """What a critic with `normalize_outputs` scales its values by."""

    mean: float
    std: float
    updates: float  # how many have moved them; the parameter is called `count`


def output_statistics(critic: Critic) -> OutputStatistics:
    if not critic._normalize_outputs:
        raise NetspecError(
            "this critic has no output statistics; build it with normalize_outputs=True"
        )
    statistics = running_statistics(critic, critic._l_scaled)
    return OutputStatistics(*(float(statistics[name][0]) for name in ("mean", "std", "count")))


def set_output_statistics(critic: Critic, statistics: OutputStatistics) -> None:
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
