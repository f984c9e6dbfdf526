"""The builder of a graph that starts from an environment's observation."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from netspec import ops
from netspec.core.errors import SpecError, show, unknown
from netspec.core.kinds import NAME, Flag, Name, NonNegative, Positive, tuple_of
from netspec.layers import ConcatLayer, EmbeddingLayer, InputLayer, Layer, SliceLayer
from netspec.layers.base import Params
from netspec.layers.sets import SetLayer
from netspec.layers.statistics import Clip, Standardize
from netspec.models.masks import Mask
from netspec.models.wiring import Source, Wiring, as_vector, in_shape
from netspec.networks.network import Network, NetworkLike, blueprint_of
from netspec.networks.nodes import Node
from netspec.ops import Array
from netspec.spaces import Dict, Discrete, MultiDiscrete, Space
from netspec.spaces.composite import slices_of
from netspec.spaces.discrete import choice_counts
from netspec.spaces.env_spec import EnvSpec
from netspec.spaces.partial import read_parts


@dataclass
class Observing(Wiring):
    """Normalizes and clips the flattened observation, and passes it through a trunk.

    Args:
        feature_network: A trunk before the model's own layers. Its inputs that are named after a `Dict` space's keys
            receive those parts.
        normalize_observations: Standardizes by running statistics, which only `update_normalizer` moves.
        observation_clip: Holds each number within ± this, after any normalization.
        observation_epsilon: Is added to the normalizer's variance.
        observation_keys: The only parts of a `Dict` that are read, beside the mask. The others may be of any space.
        action_mask: The part of a `Dict` that is 1 for each legal choice, and 0 for the others. It is no input of the
            network, and is not normalized.
    """

    env_spec: EnvSpec
    _: KW_ONLY
    feature_network: NetworkLike | None = None
    normalize_observations: Flag = False
    observation_clip: Positive | None = None
    observation_epsilon: NonNegative = 0.0
    observation_keys: Annotated[Sequence[str], tuple_of(NAME, 1)] | None = None
    action_mask: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        space = read_parts(self.env_spec.observation_space, self.observation_keys, self.action_mask)
        if space is not self.env_spec.observation_space:
            self.env_spec = EnvSpec(space, self.env_spec.action_space)
        if self.observation_epsilon and not self.normalize_observations:
            raise SpecError(
                "has no effect unless normalize_observations is set too", ("observation_epsilon",)
            )
        self.observation = InputLayer((None, space.flat_dim), "observations")
        self.inputs: list[Layer] = [self.observation]
        self.handed_out, self.mask = (
            False,
            None if self.action_mask is None else Mask(self.env_spec, self.action_mask),
        )
        self.seen, self._unscaled = self._without_mask(space)
        self.normalizer = None
        if self.normalize_observations:
            self.normalizer = Standardize(
                self._unscaled, epsilon=self.observation_epsilon, name="normalizer"
            )
        self.scaled: Layer = self.normalizer or self._unscaled
        if self.observation_clip is not None:
            self.scaled = Clip(self.scaled, self.observation_clip)

    def _without_mask(self, space: Any) -> tuple[Space, Layer]:
        """What the network sees."""
        if not self.mask:
            return space, self.observation
        if len(space.spaces) == 1:
            raise SpecError("the observation has no part beside the mask", ("action_mask",))
        sides = [(0, self.mask.place.start), (self.mask.place.stop, space.flat_dim)]
        layers = [SliceLayer(self.observation, *side) for side in sides if side[0] < side[1]]
        seen = Dict({key: part for key, part in space.spaces.items() if key != self.action_mask})
        return seen, ConcatLayer(layers) if len(layers) > 1 else layers[0]

    def masked(self, outputs: Sequence[Layer]) -> Sequence[Layer]:
        return self.mask.apply(outputs, self.observation) if self.mask else outputs

    @functools.cached_property
    def features(self) -> Layer:
        """The trunk's output, or else the flat observation."""
        return self.through_trunk(self.scaled)

    def through_trunk(self, layer: Layer) -> Layer:
        return (
            self.attach_to("feature_network", self.feature_network, layer)
            if self.feature_network
            else self.scaled
        )

    def with_previous_action(self) -> Layer:
        """`features`, joined with the previous action; or the trunk's output for both, if it is as wide as both."""
        self.inputs.append(
            action := InputLayer((None, self.env_spec.action_space.flat_dim), "prev_action")
        )
        both, trunk = ConcatLayer([self.scaled, action]), self.feature_network
        shapes = [node.shape for node in blueprint_of(trunk).inputs] if trunk else []
        if (
            trunk
            and len(shapes) == 1
            and shapes[0]
            and math.prod(shapes[0][1:]) == both.output_shape[1]
        ):
            return self.through_trunk(both)
        return ConcatLayer([as_vector(self.features), action])

    def attach_to(
        self,
        role: str,
        network: Network,
        features: Layer,
        size: int | None = None,
        link: object = None,
    ) -> Layer:
        return self.attach(role, network, self._source_for(network, features), size, link)

    def _source_for(self, network: Network, features: Layer) -> Source:
        """Where `features` is still the observation, a network gets it, or its named parts, in their own shapes."""
        if features is not self.scaled:
            return features
        space = whole = self.seen
        parts = space.spaces if isinstance(space, Dict) else {}
        if len(parts) == 1 and (
            self.mask or self.observation_keys
        ):  # such as the one image that is left
            [whole] = parts.values()

        def source(node: Node) -> Layer:
            name, several = node.name, len(blueprint_of(network).inputs) > 1
            is_part = name in parts and (several or name != "input")  # that is the default name
            if several and name == self.action_mask:
                raise SpecError(
                    f"the network cannot read the action mask {show(name)}; observe a copy under another key"
                )
            if several and not is_part:
                raise SpecError(
                    f"each of several inputs needs a key of a Dict observation: {unknown('key', name, parts)}"
                )
            own = parts[name] if is_part else whole
            readers = [other.cls for other in blueprint_of(network).nodes if name in other.incoming]
            # An embedding takes indices, neither normalized nor one-hot. Nor is a set's mask normalized.
            as_indices = all(issubclass(reader, EmbeddingLayer) for reader in readers) and bool(
                readers
            )
            sets = (x for x in blueprint_of(network).nodes if issubclass(x.cls, SetLayer))
            layer = (
                self._unscaled
                if as_indices or any(name in x.incoming[1:] for x in sets)
                else features
            )
            if is_part:
                layer = SliceLayer(layer, slices_of(space)[name].start, slices_of(space)[name].stop)
            if as_indices and isinstance(own, Discrete | MultiDiscrete):
                return in_shape(_Indices(layer, own), node)
            return in_shape(layer, node, _natural_shape(own))

        return source


class _Indices(Layer):
    """The indices, from 0, that a one-hot observation stands for."""

    def __init__(self, incoming: Layer, space: Discrete | MultiDiscrete) -> None:
        super().__init__(incoming)
        self._counts, self.output_shape = choice_counts(space), (None, *space.shape)

    def forward(self, params: Params, x: Array, /) -> Array:
        indices = ops.concat([ops.argmax(piece)[:, None] for piece in ops.split(x, self._counts)])
        return ops.reshape(ops.cast(indices), (-1, *self.output_shape[1:]))


def _natural_shape(space: Space) -> tuple[int, ...]:
    shape = getattr(space, "shape", ())
    return shape if shape and math.prod(shape) == space.flat_dim else (space.flat_dim,)
