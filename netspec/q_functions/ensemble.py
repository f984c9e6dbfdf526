"""Turns the layers of one critic into those of an ensemble.

A constructor describes one critic. `Ensemble` then replaces each layer after the trunk by a
`Members` layer of the same name, so every option means for a member what it means for a critic.
"""

from netspec.core.errors import SpecError
from netspec.engine.graph import post_order
from netspec.layers import Cell, DimshuffleLayer, Layer, TiedLayer
from netspec.layers.base import declared_params, has_training_mode, title
from netspec.layers.members import Members, Spread
from netspec.layers.statistics import Unstandardize


class Ensemble:
    """`count` members over the shared layer `features`.

    Attributes:
        replaced: For each layer that the members do not share, the one that stands in its place.
    """

    def __init__(self, count: int, features: Layer) -> None:
        self._count = count
        self._shared = set(_behind(features))
        self.replaced: dict[Layer, Layer] = {}

    def output_of(self, output: Layer) -> Layer:
        """The layer that gives `output` for each member, along a new last axis."""
        for layer in _behind(output):
            if layer in self._shared or layer in self.replaced:
                continue
            if self._is_the_same_for_all(layer):
                self._shared.add(layer)
            else:
                self.replaced[layer] = self._for_each_member(layer)
        row_axes = range(2, len(output.output_shape) + 1)
        return DimshuffleLayer(self._by_member(output), (0, *row_axes, 1))

    def _is_the_same_for_all(self, layer: Layer) -> bool:
        """Whether it only computes with what is shared, with no parameters and no noise."""
        is_plain = not declared_params(layer) and not has_training_mode(layer)
        return is_plain and not isinstance(layer, Cell) and self._shared.issuperset(layer.incoming)

    def _by_member(self, layer: Layer) -> Layer:
        """The output of `layer`, as `[batch, members, ...]`."""
        return self.replaced.get(layer) or Spread(layer, self._count)

    def _for_each_member(self, layer: Layer) -> Layer:
        if isinstance(layer, Cell):
            raise SpecError(
                f"a member cannot be recurrent, and has the {title(layer)}; "
                "only an MLPValueFunction's feature_network may have cells",
                ("ensemble",),
            )
        incoming = [self._by_member(source) for source in layer.incoming]
        if isinstance(layer, Unstandardize):  # the members learn the same targets, on one scale
            return Unstandardize(incoming, name=layer.name, shape=(1,))
        if isinstance(layer, TiedLayer):
            return TiedLayer(incoming, name=layer.name)
        return Members(incoming, layer, name=layer.name)


def _behind(output: Layer) -> list[Layer]:
    return post_order([output], lambda layer: layer.incoming)
