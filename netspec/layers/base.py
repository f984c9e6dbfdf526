"""What a layer is: options, an output shape, parameters and a forward pass."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from netspec.copies.descriptions import Description
from netspec.core import registry
from netspec.core.errors import SpecError, expected, show
from netspec.core.kinds import SIZE, Kind, Name, Tags, means_none, to_list, to_tags
from netspec.layers.initializers import ConstantInitializer, Initializer, Shape, to_initializer
from netspec.ops import Array, identity
from netspec.ops.backends.numpy import NUMPY
from netspec.ops.foreign import call_user_code, on_any_backend
from netspec.specs import limits
from netspec.support.arrays import backend_of

Params = Mapping[str, Array]
RowsShape = tuple[Any, ...]


@dataclass(frozen=True)
class Param:
    """A parameter's description. It is initialized as `blocks` matrices side by side."""

    shape: Shape
    initializer: Any
    tags: frozenset[str]
    blocks: int = 1

    def initialize(self, out: Array, rng: np.random.Generator) -> None:
        for block in np.split(out, self.blocks, -1) if self.blocks > 1 else [out]:
            own = isinstance(self.initializer, Initializer)
            block[...] = (
                self.initializer(block.shape, rng) if own else self.initializer(block.shape)
            )


class Layer(Description):
    """An immutable description of one computation, for one time step. It owns no values.

    A subclass sets `output_shape` and calls `add_param` in its constructor, and defines `forward` with `netspec.ops`.

    Args:
        incoming: The layer or layers that feed it.
        name: Unique in its graph; by default `<type>_<n>`.
        tags: Tags for all its parameters: a list to add, or a mapping such as `{"trainable": False}`.

    Attributes:
        input_shape: The first incoming layer's output shape.
        output_shape: `(None, ...)`, with None for the batch axis. By default the input's.
        broadcasts: Whether `forward` also works with no batch axis, and with parameters that have one. Such a layer
            is faster in `get_action` and in a population.
    """

    broadcasts = False
    _bound_to_its_maker = True  # a model finds its layers by their identity
    output_shape: tuple[Any, ...]
    _output_is_new = False  # never its input, a parameter or a state, so an action need not copy it
    _statistics: tuple[str, ...] = ()  # the parameters that are measured on data, not learned
    _params_last = False  # an input's statistics follow all the weights in the flat vector

    def __init__(
        self, incoming: Any, *, name: Name | None = None, tags: Tags | None = None
    ) -> None:
        self.name = name
        self.incoming: tuple[Layer, ...] = (
            tuple(incoming) if isinstance(incoming, list | tuple) else (incoming,)
        )
        if not all(isinstance(layer, Layer) for layer in self.incoming):
            raise self.error(f"expected layers as its incoming, found {show(incoming)}")
        self._tags = to_tags(tags) if tags else {}
        self._params: dict[str, Param] = {}
        if self.incoming:
            self.input_shape = self.output_shape = self.incoming[0].output_shape

    def _constructed(self) -> None:
        row = getattr(self, "output_shape", (0,))
        if row[:1] != (None,) or len(row) > 16 or not 0 < math.prod(row[1:]) <= limits.ROW_SIZE:
            raise self.error(
                f"expected an output_shape of (None, ...) within the limits on size, found {show(row)}"
            )
        super()._constructed()

    def add_param(
        self, name: str, shape: Shape, initializer: Any, *, blocks: int = 1, **tags: bool
    ) -> None:
        """Declares a parameter. It is `trainable` and `regularizable` unless `tags` says otherwise."""
        if self._sealed or name in self._params:
            raise self.error(f"the parameter {name!r} must be added once, in the constructor")
        shape, initializer = tuple(map(SIZE.convert, shape)), to_initializer(initializer)
        if isinstance(initializer, ConstantInitializer) and initializer.value.ndim:
            blocks, given = 1, initializer.value.shape
            if not broadcasts_to(given, shape):
                raise self.error(
                    f"{name} has shape {shape}, but its initial value has shape {given}"
                )
        # A layer's tags can freeze a weight, but not make a statistic trainable or a bias regularizable.
        merged = (
            {"trainable": True, "regularizable": True}
            | tags
            | self._tags
            | {t: False for t in tags if not tags[t]}
        )
        self._params[name] = Param(
            shape, initializer, frozenset(tag for tag, on in merged.items() if on), blocks
        )

    def forward(self, params: Params, /, *inputs: Any, **unused: Any) -> Array:
        """The output, `[batch, ...]`, from this layer's parameters by name and the output of each incoming layer."""
        raise NotImplementedError

    def _bound(self, params: Params, backend: Any) -> Callable[..., Array]:
        """`forward` with its parameters. A layer overrides this to look things up once, not at each action."""
        return functools.partial(self.forward, params)

    def forward_training(self, params: Params, seed: Any, /, *inputs: Any, **unused: Any) -> Array:
        """`forward` in training mode. `seed` is the source for `ops.random_*`."""
        return self.forward(params, *inputs)

    def error(self, problem: str) -> SpecError:
        """An error that names this layer."""
        return SpecError(f"{title(self)}: {problem}")

    def feature_axis(self, axis: int) -> int:
        """An axis of the input as a positive index. It may not be the batch axis."""
        rank = len(self.input_shape)
        if not 0 < abs(axis) < rank:
            raise self.error(
                f"axis {axis} is not a feature axis of the input's shape, {self.input_shape}"
            )
        return axis % rank

    @property
    def input_size(self) -> int:
        """How many numbers one row of the first input has."""
        return math.prod(self.input_shape[1:])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, output_shape={getattr(self, 'output_shape', None)})"


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(
        n in (1, m) for n, m in zip(shape[::-1], target[::-1], strict=False)
    )


def type_name(cls: type) -> str:
    return (registry.name_of(cls) or cls.__name__).strip("_").removesuffix(
        "Layer"
    ).lower() or "layer"


def title(layer: Layer) -> str:
    return f"{type_name(type(layer))} layer{f' {show(layer.name)}' if layer.name else ''}"


def declared_params(layer: Layer) -> dict[str, Param]:
    return layer._params


def size_of(layer: Layer) -> int:
    return sum(math.prod(param.shape) for param in layer._params.values())


def holds_statistics(layer: Layer) -> bool:
    return layer._params_last


def statistic_names(layer: Layer) -> tuple[str, ...]:
    return layer._statistics


def gives_new_array(layer: Layer) -> bool:
    return layer._output_is_new


def nonlinearity_of(layer: Layer) -> Any:
    return getattr(layer, "_activate", identity)


def method_on(backend: Any, layer: Layer, name: str) -> Callable[..., Any]:
    """A layer's method. A user's own is refused by name in a framework that it was not written for."""
    method = getattr(layer, name)
    if backend is NUMPY or method.__module__.startswith("netspec."):
        return method
    return functools.partial(call_user_code, backend, f"the {title(layer)}", method)


def bound(layer: Layer, params: Params, backend: Any) -> Callable[..., Array]:
    """`layer.forward` with its parameters. A user's layer is held to its `output_shape`, and may use TensorFlow."""
    if layer.forward.__module__.startswith("netspec."):
        return layer._bound(params, backend)
    forward = method_on(backend, layer, "forward")
    convert = functools.partial(np.asarray, dtype=np.float32) if backend is NUMPY else identity
    return lambda *inputs: convert(checked_output(layer, forward(params, *inputs)))


def activation(nonlinearity: Any) -> Callable[[Array], Array]:
    """A nonlinearity for every backend. A user's own always sees a batch axis."""
    if nonlinearity is None or registry.is_builtin(nonlinearity):
        return nonlinearity or identity
    function = on_any_backend(nonlinearity)
    return lambda x: function(x) if len(x.shape) > 1 else function(x[None])[0]


def checked_output(layer: Layer, y: Array) -> Array:
    """`y`, which a user's code made, if it has the shape that `layer` declares."""
    row = layer.output_shape[1:]
    found = tuple(y.shape)[len(y.shape) - len(row) :]
    if len(y.shape) - len(row) not in (0, 1) or any(
        n not in (None, m) for n, m in zip(found, row, strict=True)
    ):
        raise layer.error(
            f"declares the output_shape {layer.output_shape}, but gave shape {tuple(y.shape)}"
        )
    return backend_of(y).ensure_shape(y, layer.output_shape) if None in found else y


def _to_one(value: Any) -> Layer:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, Layer):
        raise expected("one layer", value, "join several with a concat or sum layer")
    return value


def _to_input_shape(value: Any) -> tuple[Any, ...]:
    items = to_list(value)
    if not items or not (means_none(items[0]) or items[0] in (-1, "-1")):
        raise expected(
            "a shape that starts with null (None) for the batch axis, such as [null, 17]", value
        )
    return (None, *map(SIZE.convert, items[1:]))


BatchShape = Annotated[Any, Kind(_to_input_shape, {"type": "array"})]
Incoming = Annotated[Layer, Kind(_to_one, {})]


@registry.register("input")
class InputLayer(Layer):
    """Where data enters. `shape` is `(None, ...)`; a nested network may leave it to its owner."""

    def __init__(
        self,
        shape: BatchShape | None = None,
        name: Name | None = None,
    ) -> None:
        super().__init__((), name=name)
        if shape is None:
            raise self.error("needs a shape, such as (None, 17)")
        self.shape = self.output_shape = shape
