"""The layers of an ensemble: each runs one described layer for all the members at once.

Between these layers an array is `[batch, members, ...]`. Each parameter has the members as its
first axis, so `W[i]` is what member i would have alone. No spec names these layers: a critic with
`ensemble` has `Ensemble` put them in place of its own.
"""

import functools
from collections.abc import Callable, Sequence

from netspec import ops
from netspec.core.kinds import Forwarded
from netspec.core.registry import is_builtin
from netspec.layers.base import (
    Layer,
    Measured,
    Params,
    bind_forward,
    declared_params,
    method_on,
    nonlinearity_of,
    statistic_names,
)
from netspec.layers.dense import DenseLayer
from netspec.layers.normalization import BatchNormLayer, LayerNormLayer, RMSNormLayer
from netspec.ops import Array
from netspec.ops.arrays import swap_leading
from netspec.ops.backends.base import Source
from netspec.support.arrays import backend_of

_NORMS = (BatchNormLayer, LayerNormLayer, RMSNormLayer)


class Spread(Layer):
    """Gives each of `count` members the same input."""

    passes_infinity = True

    def __init__(self, incoming: Layer, count: int, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self.output_shape = (None, count, *self.input_shape[1:])

    def forward(self, params: Params, x: Array, /) -> Array:
        return backend_of(x).spread_to_members(x, self.output_shape[1])


class Members(Layer):
    """`member` for each member of an ensemble, with parameters and noise of its own.

    Dense layers, norms and layers without parameters take one pass for all members. Any other,
    such as a convolution or a user's own, runs once for each.
    """

    def __init__(self, incoming: Sequence[Layer], member: Layer, **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        self._member_layer = member
        self._count = self.input_shape[1]
        self.output_shape = (None, self._count, *member.output_shape[1:])
        self._statistic_names = statistic_names(member)
        for name, param in declared_params(member).items():
            self._params[name] = param._replace(shape=(self._count, *param.shape), stacked=True)
        # A user's layer may mix its rows, so it must not see those of several members.
        self._keeps_rows_apart = type(member).__module__.startswith("netspec.")

    def forward(self, params: Params, /, *inputs: Array) -> Array:
        member = self._member_layer
        backend = backend_of(*inputs)
        if type(member) is DenseLayer and "W" in params and len(member.output_shape) == 2:
            return _batched_dense(member, params, *inputs)
        if type(member) in _NORMS and is_builtin(nonlinearity_of(member)):
            per_channel = (self._count, *[1] * (len(member.input_shape) - 2), -1)
            aligned = {name: ops.reshape(value, per_channel) for name, value in params.items()}
            return member.forward(aligned, *inputs)
        return self._run_members(lambda own, _: bind_forward(member, own, backend), params, inputs)

    def forward_training(self, params: Params, seed: Source, /, *inputs: Array) -> Array:
        backend = backend_of(*inputs)
        forward = method_on(backend, self._member_layer, "forward_training")

        def bind(own: Params, index: int) -> Callable[..., Array]:
            own_seed = None if seed is None else backend.fold_in(seed, index)
            return functools.partial(forward, own, own_seed)

        return self._run_members(bind, params, inputs)

    def _run_members(
        self,
        bind: Callable[[Params, int], Callable[..., Array]],
        params: Params,
        inputs: Sequence[Array],
    ) -> Array:
        """`bind` takes a member's parameters and its index, and gives its function of rows."""
        if not params and self._keeps_rows_apart:
            return _as_more_rows(bind({}, 0), *inputs)
        outputs = []
        for index in range(self._count):
            call = bind(_of_member(params, index), index)
            outputs.append(call(*(x[:, index] for x in inputs))[:, None])
        return ops.concat(outputs, 1)


def _of_member(params: Params, index: int) -> Params:
    return {name: value[index] for name, value in params.items()}


def _batched_dense(member: Layer, params: Params, x: Array) -> Array:
    x = ops.flatten(x, len(member.input_shape) - 1)
    backend = backend_of(x, params["W"])
    activate = nonlinearity_of(member)
    if activate is ops.relu:
        return backend.relu_dense_by_member(x, params["W"], params.get("b"))
    y = backend.dense_by_member(x, params["W"], params.get("b"))
    return activate(y) if is_builtin(activate) else _as_more_rows(activate, y)


def _as_more_rows(function: Callable[..., Array], *inputs: Array) -> Array:
    """A `function` of rows, on `[batch, members, ...]`: each member's entry is a row of its own."""
    count = inputs[0].shape[1]
    # A batched product leaves each member's rows together in memory, so that order needs no copy.
    # But a trace must keep the batch axis first.
    members_first = not backend_of(*inputs).traces
    arrays = map(swap_leading, inputs) if members_first else inputs
    y = function(*(ops.reshape(x, (-1, *x.shape[2:])) for x in arrays))
    if members_first:
        return swap_leading(ops.reshape(y, (count, -1, *y.shape[1:])))
    return ops.reshape(y, (-1, count, *y.shape[1:]))


def measured_by_member(
    rule: Callable[[Layer, Params, Array], Measured], layer: Members, params: Params, x: Array
) -> Measured:
    """What `rule` measures for each member on that member's inputs, stacked."""
    results = [
        rule(layer._member_layer, _of_member(params, index), x[:, index])
        for index in range(layer._count)
    ]
    return Measured(*map(_stacked, zip(*results, strict=True)))


def _stacked(of_each: Sequence[Params]) -> Params:
    return {name: ops.concat([own[name][None] for own in of_each], 0) for name in of_each[0]}
