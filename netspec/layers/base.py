"""What a layer is: its options, its output shape, its parameters and its forward pass.

A layer only describes. The engine orders a graph of layers, keeps their values in one flat vector,
and calls each `forward` with that layer's own parameters. It reads a layer's private attributes
only through the functions that follow the class.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

import numpy as np

from netspec.copies.descriptions import Description
from netspec.core import registry
from netspec.core.errors import SpecError, expected, show
from netspec.core.kinds import SIZE, Kind, Name, Tags, means_none, publish_kinds, to_list, to_tags
from netspec.layers.initializers import (
    ConstantInitializer,
    ForeignInitializer,
    Init,
    Initializer,
    Shape,
    to_initializer,
)
from netspec.ops import Array, identity
from netspec.ops.backends.base import Backend, Source
from netspec.ops.backends.numpy import NUMPY
from netspec.ops.foreign import call_user_code, on_any_backend
from netspec.specs import limits
from netspec.support.arrays import backend_of

Params = Mapping[str, Array]
"""A layer's parameters by their short names, such as `W` and `b`."""

OutputShape = tuple[Any, ...]
"""None for the batch axis, and then the shape of one row."""

Activation = Callable[[Array], Array]

_MOST_AXES = 16


class Param(NamedTuple):
    """A parameter's description.

    Attributes:
        blocks: How many matrices lie side by side in it, as a cell's gates do. Each is drawn as a
            matrix of its own, so that, say, each is orthogonal.
        stacked: Whether its first axis is an ensemble's members. Each is drawn on its own.
    """

    shape: Shape
    initializer: Initializer | ForeignInitializer
    tags: frozenset[str]
    blocks: int = 1
    stacked: bool = False

    def initialize(self, out: Array, rng: np.random.Generator) -> None:
        """Draws the first values into `out`."""
        for one in out if self.stacked else [out]:
            self._draw(one, rng)
        is_foreign = not isinstance(self.initializer, Initializer)
        if self.stacked and is_foreign and _repeats_a_draw(out):
            raise SpecError(
                f"the initializer {show(self.initializer)} gives each member the same values; "
                "use one of netspec's, or an array if they are to be the same",
                ("ensemble",),
            )

    def _draw(self, out: Array, rng: np.random.Generator) -> None:
        blocks = np.split(out, self.blocks, -1) if self.blocks > 1 else [out]
        for block in blocks:
            if isinstance(self.initializer, Initializer):
                block[...] = self.initializer(block.shape, rng)
            else:
                block[...] = self.initializer(block.shape)


def _repeats_a_draw(members: Array) -> bool:
    """Whether the first two are equal, and no constant. Keras's initializers draw only once."""
    return len(members) > 1 and np.array_equal(*members[:2]) and np.ptp(members[0]) > 0


class Measured(NamedTuple):
    """Values for some of a layer's parameters, which were measured on a batch of its inputs.

    Attributes:
        for_this_batch: What the layer runs with, to give the later layers their inputs.
        to_store: What the model keeps.
    """

    for_this_batch: Params
    to_store: Params


class Layer(Description):
    """The base class of layers: an immutable description of one computation, for one time step.

    The model that contains a layer stores its weights. To write a layer, set `output_shape` and
    call `add_param` in the constructor, and define `forward` with `netspec.ops`.

    Args:
        incoming: The layer, or list of layers, whose outputs are this layer's inputs.
        name: A name that is unique in the network; by default `<type>_<n>`.
        tags: Tags for all its parameters: a list to add, or a mapping such as
            `{"trainable": False}`.

    Attributes:
        input_shape: The first incoming layer's output shape.
        output_shape: `(None, ...)`, with None for the batch axis. By default it is `input_shape`.
        broadcasts: Set it to True if `forward` also works with no batch axis, and with parameters
            that have one. Such a layer is faster in `get_action` and in a population.
    """

    broadcasts = False
    output_shape: OutputShape
    _bound_to_its_maker = True  # for copies: a model finds its layers by their identity
    _output_is_new = False  # see `gives_new_array`
    _statistic_names: tuple[str, ...] = ()  # see `statistic_names`
    _params_last = False  # see `holds_statistics`

    def __init__(
        self, incoming: Any, *, name: Name | None = None, tags: Tags | None = None
    ) -> None:
        self.name = name
        is_several = isinstance(incoming, list | tuple)
        self.incoming: tuple[Layer, ...] = tuple(incoming) if is_several else (incoming,)
        if not all(isinstance(layer, Layer) for layer in self.incoming):
            raise self.error(f"expected layers as its incoming, found {show(incoming)}")
        self._tags = to_tags(tags) if tags else {}
        self._params: dict[str, Param] = {}
        if self.incoming:
            self.input_shape = self.incoming[0].output_shape
            self.output_shape = self.input_shape

    def _constructed(self) -> None:
        """Checks the output shape that the constructor left, and then makes the layer immutable."""
        shape = getattr(self, "output_shape", (0,))  # a missing shape fails the check below
        is_well_formed = shape[:1] == (None,) and len(shape) <= _MOST_AXES
        if not is_well_formed or not 0 < math.prod(shape[1:]) <= limits.ROW_SIZE:
            raise self.error(
                "expected an output_shape of (None, ...) within the limits on size, "
                f"found {show(shape)}"
            )
        super()._constructed()

    def add_param(
        self, name: str, shape: Shape, initializer: Init, *, blocks: int = 1, **tags: bool
    ) -> None:
        """Declares a parameter, in the constructor. `forward` receives it as `params[name]`.

        Args:
            initializer: An `Initializer`, its name or spec, a number or an array.
            blocks: Initializes this many equal parts of the last axis separately, as for gates.
            **tags: The tags `trainable` and `regularizable` are on unless you pass False.
        """
        if self._sealed or name in self._params:
            raise self.error(f"the parameter {name!r} must be added once, in the constructor")
        shape = tuple(map(SIZE.convert, shape))
        initializer = to_initializer(initializer)
        if isinstance(initializer, ConstantInitializer) and initializer.value.ndim:
            blocks = 1  # an array of values is for the whole parameter
            given = initializer.value.shape
            if not broadcasts_to(given, shape):
                raise self.error(
                    f"{name} has shape {shape}, but its initial value has shape {given}"
                )
        self._params[name] = Param(shape, initializer, _tags_of_param(tags, self._tags), blocks)

    def forward(self, params: Params, /, *inputs: Any, **unused: Any) -> Array:
        """Computes the output, `[batch, ...]`, from `params` and one array per incoming layer."""
        raise NotImplementedError

    def forward_training(
        self, params: Params, seed: Source, /, *inputs: Any, **unused: Any
    ) -> Array:
        """Replaces `forward` in training mode. Pass `seed` to `ops.random_*` to sample noise."""
        return self.forward(params, *inputs)

    def _bound(self, params: Params, backend: Backend) -> Callable[..., Array]:
        """`forward` as a function of the inputs alone.

        A layer may override this for speed, to do its look-ups once and not at each action.
        """
        return functools.partial(self.forward, params)

    def error(self, problem: str) -> SpecError:
        """Returns a `SpecError` for you to raise, with this layer's name in front of `problem`."""
        return SpecError(f"{title(self)}: {problem}")

    def feature_axis(self, axis: int) -> int:
        """Converts an axis of the input to a positive index. The batch axis raises an error."""
        rank = len(self.input_shape)
        if not 0 < abs(axis) < rank:
            raise self.error(
                f"axis {axis} is not a feature axis of the input's shape, {self.input_shape}"
            )
        return axis % rank

    @property
    def input_size(self) -> int:
        """The size of the first input when it is flattened, not counting the batch axis."""
        return math.prod(self.input_shape[1:])

    def __repr__(self) -> str:
        shape = getattr(self, "output_shape", None)  # the constructor may not have set it yet
        return f"{type(self).__name__}(name={self.name!r}, output_shape={shape})"


def _tags_of_param(
    declared: Mapping[str, bool], of_layer: Mapping[str, bool | None]
) -> frozenset[str]:
    """The tags that are on, from those of `add_param` and those that the user gave the layer.

    A tag that `add_param` turned off stays off. So a user can freeze a weight, but cannot make a
    statistic trainable or a bias regularizable.
    """
    wanted = {"trainable": True, "regularizable": True, **declared, **of_layer}
    return frozenset(tag for tag, is_on in wanted.items() if is_on and declared.get(tag, True))


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    """Whether NumPy can broadcast an array of `shape` to `target`."""
    from_the_last = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, wanted) for n, wanted in from_the_last)


# What the engine asks about a layer


def type_name(cls: type) -> str:
    """What a spec calls the class, such as `dense`; an unregistered `GainLayer` is `gain`."""
    name = registry.name_of(cls) or cls.__name__
    return name.strip("_").removesuffix("Layer").lower() or "layer"


def title(layer: Layer) -> str:
    """How a message names the layer, as in `dense layer 'hidden_0'`."""
    kind = f"{type_name(type(layer))} layer"
    return f"{kind} {show(layer.name)}" if layer.name else kind


def declared_params(layer: Layer) -> dict[str, Param]:
    """The layer's parameters by their short names, such as `W`, in the flat vector's order."""
    return layer._params


def size_of(layer: Layer) -> int:
    """How many numbers the layer's parameters hold."""
    return sum(math.prod(param.shape) for param in layer._params.values())


def holds_statistics(layer: Layer) -> bool:
    """Whether the layer is a model's normalizer, whose statistics come last in the flat vector."""
    return layer._params_last


def statistic_names(layer: Layer) -> tuple[str, ...]:
    """The parameters that are measured on data, not learned, and so get no gradient."""
    return layer._statistic_names


def one_member(layer: Layer) -> Layer:
    """What each member computes, if `layer` is an ensemble's. Any other layer is its own."""
    return getattr(layer, "_member_layer", layer)


def has_training_mode(layer: Layer) -> bool:
    """Whether the layer computes otherwise in training mode, as dropout does."""
    return type(one_member(layer)).forward_training is not Layer.forward_training


def gives_new_array(layer: Layer) -> bool:
    """Whether the layer's output is always a new array, which a caller can get without a copy."""
    return layer._output_is_new


def nonlinearity_of(layer: Layer) -> Activation:
    """The layer's nonlinearity, or `identity` if it has none."""
    return getattr(layer, "_activate", identity)


# Running a layer, which may be a user's


def method_on(backend: Backend, layer: Layer, name: str) -> Callable[..., Any]:
    """The layer's method `name`, ready to call on the backend's arrays.

    If a user wrote the method for another framework, the call raises an error that says so.
    """
    method = getattr(layer, name)
    if backend is NUMPY or method.__module__.startswith("netspec."):
        return method
    return functools.partial(call_user_code, backend, f"the {title(layer)}", method)


def bind_forward(layer: Layer, params: Params, backend: Backend) -> Callable[..., Array]:
    """The layer as a function from its inputs to its output, with these parameters.

    The output of a user's `forward` is checked against its `output_shape`. While acting it is also
    converted to NumPy, since that code may compute in TensorFlow.
    """
    if layer.forward.__module__.startswith("netspec."):
        return layer._bound(params, backend)
    forward = method_on(backend, layer, "forward")

    def run(*inputs: Array) -> Array:
        output = checked_output(layer, forward(params, *inputs))
        return np.asarray(output, np.float32) if backend is NUMPY else output

    return run


def activation(nonlinearity: Any) -> Activation:
    """A layer's `nonlinearity` option as a function for every backend. None is `identity`."""
    if nonlinearity is None:
        return identity
    if registry.is_builtin(nonlinearity):
        return nonlinearity
    function = on_any_backend(nonlinearity)

    def with_batch_axis(x: Array) -> Array:
        """Adds the batch axis that `get_action` leaves out, since a user's function may need it."""
        return function(x) if len(x.shape) > 1 else function(x[None])[0]

    return with_batch_axis


def checked_output(layer: Layer, y: Array) -> Array:
    """Gives `y`, which a user's code made, if its rows have the shape that `layer` declares.

    Raises otherwise. `y` may lack the batch axis. In a TensorFlow graph, a length of `y` may be
    unknown (None); it is then filled in from the declared shape.
    """
    declared = layer.output_shape[1:]
    batch_axes = len(y.shape) - len(declared)
    row = tuple(y.shape)[batch_axes:]
    if batch_axes not in (0, 1) or any(
        length not in (None, wanted) for length, wanted in zip(row, declared, strict=True)
    ):
        raise layer.error(
            f"declares the output_shape {layer.output_shape}, but gave shape {tuple(y.shape)}"
        )
    return backend_of(y).ensure_shape(y, layer.output_shape) if None in row else y


# The kinds of a layer's options. Stored pickles name `_to_one`.


def _to_one(value: Any) -> Layer:
    """The one incoming layer, which may be given in a list of one."""
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Layer):
        raise expected("one layer", value, "join several with a concat or sum layer")
    return value


def _to_input_shape(value: Any) -> OutputShape:
    """`(None, *sizes)`. The batch axis may be written as None or as -1."""
    items = to_list(value)
    if not items or not (means_none(items[0]) or items[0] in (-1, "-1")):
        raise expected(
            "a shape that starts with null (None) for the batch axis, such as [null, 17]", value
        )
    return (None, *map(SIZE.convert, items[1:]))


Incoming = Annotated[Layer, Kind(_to_one, {})]
"""Annotates the `incoming` of a layer that takes exactly one."""

BatchShape = Annotated[Any, Kind(_to_input_shape, {"type": "array"})]
"""Annotates an option that is an `OutputShape`."""

publish_kinds(__name__)


@registry.register("input")
class InputLayer(Layer):
    """The input of a network.

    Args:
        shape: `(None, ...)`, with None for the batch axis. The spec of a network inside a model
            may leave it out, since the model supplies it.
    """

    def __init__(self, shape: BatchShape | None = None, name: Name | None = None) -> None:
        super().__init__((), name=name)
        if shape is None:
            raise self.error("needs a shape, such as (None, 17)")
        self.shape = shape
        self.output_shape = shape
