"""One layer's weights, used at a second place in a graph."""

from collections.abc import Sequence

from netspec.core.kinds import Forwarded
from netspec.core.registry import register
from netspec.layers.base import Layer, Params, bind_forward, declared_params, statistic_names, title
from netspec.layers.recurrent import Cell
from netspec.ops import Array
from netspec.support.arrays import backend_of


@register("tied")
class TiedLayer(Layer):
    """Applies an existing layer to another input, with shared weights.

    `{type: tied, incoming: [encoder, goal]}` applies the layer `encoder` to the output of `goal`.
    The weights are stored once, and their gradient is the sum over both uses.

    Args:
        incoming: The layer to reuse, followed by its new inputs, which must have the shapes of its
            original inputs. It cannot be a recurrent layer or a batch normalization.

    Attributes:
        original: The layer that owns the weights.
    """

    def __init__(self, incoming: Sequence[Layer], **options: Forwarded) -> None:
        super().__init__(incoming, **options)
        if not self.incoming:
            raise self.error("needs a layer, and then what to apply it to")
        self.original, *inputs = self.incoming
        has_state = isinstance(self.original, Cell) or statistic_names(self.original)
        if has_state or not declared_params(self.original):
            raise self.error(
                "expected a layer with weights, and with no state or statistics; "
                f"found the {title(self.original)}"
            )
        wanted = [layer.output_shape for layer in self.original.incoming]
        found = [layer.output_shape for layer in inputs]
        if found != wanted:
            raise self.error(f"the {title(self.original)} takes the shapes {wanted}, found {found}")

    def forward(self, params: Params, _: Array, /, *inputs: Array) -> Array:
        return bind_forward(self.original, params, backend_of(*inputs))(*inputs)
