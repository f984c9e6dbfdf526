"""The builder of a graph that starts from an environment's observation.

The first layers of every policy and critic are these, each only if an option asks for it:

    observation -> less the mask -> history -> normalizer -> clip -> feature_network
                                  (`_unscaled`)            (`scaled`)  (`features`)

The observation is always one flat vector. A nested network that reads it gets it back in its own
shape, or gets the parts of a Dict that its inputs are named after. With a history, the vector is
that of a stacked observation, in which each array has a first axis for the frames.
"""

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
from netspec.layers.history import History, StandardizeFrames
from netspec.layers.sets import SetLayer
from netspec.layers.statistics import Clip, Standardize
from netspec.models.masks import Mask
from netspec.models.stacking import flat_stack, in_stacked_shape
from netspec.models.wiring import Source, Wiring, as_vector, in_shape
from netspec.networks.blueprint import Blueprint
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
        feature_network: A feature extractor that comes before the model's own layers: a network,
            its spec, or a list of layer specs. With a `Dict` observation, an input layer that is
            named after a key receives that entry.
        normalize_observations: Standardizes observations by a running mean and standard deviation,
            which change only when you call `update_normalizer`.
        observation_clip: Clips each entry of the observation to ± this, after any normalization.
        observation_epsilon: Added to the normalizer's variance.
        observation_std_epsilon: Added to the normalizer's standard deviation, as in rsl_rl.
        observation_keys: The keys of a `Dict` observation that the model reads, besides the action
            mask. The other entries are ignored, and may be of any space.
        action_mask: The key of a `Dict` observation that holds 1 for each legal action and 0 for
            the others. The mask is not fed to the network, and is not normalized.
    """

    env_spec: EnvSpec
    history_length: int = 1  # only policies offer this, as `history`
    _: KW_ONLY
    feature_network: NetworkLike | None = None
    normalize_observations: Flag = False
    observation_clip: Positive | None = None
    observation_epsilon: NonNegative = 0.0
    observation_std_epsilon: NonNegative = 0.0
    observation_keys: Annotated[Sequence[str], tuple_of(NAME, 1)] | None = None
    action_mask: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        space = read_parts(self.env_spec.observation_space, self.observation_keys, self.action_mask)
        if space is not self.env_spec.observation_space:
            self.env_spec = EnvSpec(space, self.env_spec.action_space)
        for option in ("observation_epsilon", "observation_std_epsilon"):
            if getattr(self, option) and not self.normalize_observations:
                raise SpecError("has no effect unless normalize_observations is set too", (option,))
        self.observation = InputLayer((None, space.flat_dim), "observations")
        self.inputs: list[Layer] = [self.observation]
        self.handed_out = False  # whether `Observer._features` has been called

        self.mask = None if self.action_mask is None else Mask(self.env_spec, self.action_mask)
        self._seen: Space = space  # what the networks see
        self._unscaled: Layer = self.observation
        if self.mask:
            self._leave_out(self.mask, space)

        self.history = None
        if self.history_length > 1:
            is_clipped = self.observation_clip is not None
            self.history = History(self._unscaled, self.history_length, takes_infinity=is_clipped)
            self._unscaled = self.history

        self.normalizer = None
        if self.normalize_observations:
            self.normalizer = (StandardizeFrames if self.history else Standardize)(
                self._unscaled,
                epsilon=self.observation_epsilon,
                std_epsilon=self.observation_std_epsilon,
                name="normalizer",
            )
        self.scaled: Layer = self.normalizer or self._unscaled
        if self.observation_clip is not None:
            self.scaled = Clip(self.scaled, self.observation_clip)
        if self.history:
            self._unscaled = flat_stack(self._unscaled, self._seen)
            self.scaled = flat_stack(self.scaled, self._seen)

    def _leave_out(self, mask: Mask, space: Any) -> None:
        """Takes the mask out of what the networks see. `space` is the observation's Dict."""
        others = {key: part for key, part in space.spaces.items() if key != mask.key}
        if not others:
            raise SpecError("the observation has no part beside the mask", ("action_mask",))
        self._seen = Dict(others)
        sides = [(0, mask.place.start), (mask.place.stop, space.flat_dim)]
        layers = [
            SliceLayer(self.observation, start, stop) for start, stop in sides if start < stop
        ]
        self._unscaled = ConcatLayer(layers) if len(layers) > 1 else layers[0]

    def masked(self, outputs: Sequence[Layer]) -> Sequence[Layer]:
        """The model's outputs with the illegal choices ruled out, if it has an action mask."""
        return self.mask.apply(outputs, self.observation) if self.mask else outputs

    @functools.cached_property
    def features(self) -> Layer:
        """The trunk's output, or else the flat observation."""
        if not self.feature_network:
            return self.scaled
        return self.attach_to("feature_network", self.feature_network, self.scaled)

    def with_previous_action(self) -> Layer:
        """Adds the previous action as an input, and gives the features joined with it.

        A trunk whose one input is as wide as the observation and the action together gets both.
        """
        action = InputLayer((None, self.env_spec.action_space.flat_dim), "prev_action")
        self.inputs.append(action)
        both = ConcatLayer([self.scaled, action])
        if self.feature_network and _declared_width(self.feature_network) == both.output_shape[1]:
            return self.attach("feature_network", self.feature_network, both)
        return ConcatLayer([as_vector(self.features), action])

    def attach_to(
        self,
        role: str,
        network: Network,
        features: Layer,
        size: int | None = None,
        link: object = None,
    ) -> Layer:
        """As `attach`. But if `features` is still the observation, each input gets its own part."""
        source: Source = features
        if features is self.scaled:
            source = functools.partial(self._observed_by, blueprint_of(network))
        return self.attach(role, network, source, size, link)

    def _observed_by(self, blueprint: Blueprint, node: Node) -> Layer:
        """The observation, or a part of it, in the form that a network's input `node` needs."""
        # An embedding takes indices, neither normalized nor one-hot. A set's mask stays raw too.
        takes_indices = _feeds_only_embeddings(blueprint, node)
        is_raw = takes_indices or _is_mask_of_a_set(blueprint, node)
        layer = self._unscaled if is_raw else self.scaled

        frames = self.history_length
        space = self._seen
        parts = space.spaces if isinstance(space, Dict) else {}
        if self._names_a_part(blueprint, node, parts):
            place = slices_of(space)[node.name]
            layer = SliceLayer(layer, frames * place.start, frames * place.stop)
            space = parts[node.name]
        elif len(parts) == 1 and (self.mask or self.observation_keys):
            [space] = parts.values()  # such as the one image that is left

        if takes_indices and isinstance(space, Discrete | MultiDiscrete):
            return in_shape(_Indices(layer, space, frames), node)
        if self.history and not slices_of(space):
            return in_stacked_shape(layer, blueprint, node, (frames, *_natural_shape(space)))
        if self.history:  # its parts lie end to end, so it has no axis for the frames
            return in_shape(layer, node)
        return in_shape(layer, node, _natural_shape(space))

    def _names_a_part(self, blueprint: Blueprint, node: Node, parts: dict[str, Space]) -> bool:
        """Whether an input is named after one of a Dict's `parts`, as each of several must be."""
        if len(blueprint.inputs) == 1:
            return node.name in parts and node.name != "input"  # that is the default name
        if node.name == self.action_mask:
            raise SpecError(
                f"the network cannot read the action mask {show(node.name)}; "
                "observe a copy under another key"
            )
        if node.name not in parts:
            raise SpecError(
                "each of several inputs needs a key of a Dict observation: "
                f"{unknown('key', node.name, parts)}"
            )
        return True


def _declared_width(network: Network) -> int | None:
    """The size of a row of the network's input, if it has one input and declares its shape."""
    inputs = blueprint_of(network).inputs
    if len(inputs) != 1 or not inputs[0].shape:
        return None
    return math.prod(inputs[0].shape[1:])


def _feeds_only_embeddings(blueprint: Blueprint, node: Node) -> bool:
    readers = [other for other in blueprint.nodes if node.name in other.incoming]
    return bool(readers) and all(issubclass(reader.cls, EmbeddingLayer) for reader in readers)


def _is_mask_of_a_set(blueprint: Blueprint, node: Node) -> bool:
    """A set layer takes its entities first, and then their mask."""
    set_layers = [other for other in blueprint.nodes if issubclass(other.cls, SetLayer)]
    return any(node.name in layer.incoming[1:] for layer in set_layers)


def _natural_shape(space: Space) -> tuple[int, ...]:
    """The shape of an element, if flattening only reshapes it; else that of the flat vector."""
    shape = getattr(space, "shape", ())
    return shape if shape and math.prod(shape) == space.flat_dim else (space.flat_dim,)


class _Indices(Layer):
    """The indices, from 0, that a one-hot observation, or several `frames` of one, stands for."""

    def __init__(self, incoming: Layer, space: Discrete | MultiDiscrete, frames: int = 1) -> None:
        super().__init__(incoming)
        self._counts = frames * list(choice_counts(space))
        self.output_shape = (None, frames, *space.shape) if frames > 1 else (None, *space.shape)

    def forward(self, params: Params, x: Array, /) -> Array:
        indices = ops.concat([ops.argmax(piece)[:, None] for piece in ops.split(x, self._counts)])
        return ops.reshape(ops.cast(indices), (-1, *self.output_shape[1:]))
