"""The forms in which a policy's networks see its history.

They see what they would if the environment stacked the frames, as Gymnasium's
`FrameStackObservation` does: each array of shape `s` is `(frames, *s)`. Layers for images have no
axis for that, so they get the frames as channels.
"""

import math

from netspec.layers import (
    AvgPool2DLayer,
    ConcatLayer,
    Conv1DLayer,
    Conv2DLayer,
    DenseLayer,
    DimshuffleLayer,
    FlattenLayer,
    Layer,
    MaxPool2DLayer,
    ReshapeLayer,
    SliceLayer,
    SpatialSoftmaxLayer,
    TransposedConv2DLayer,
)
from netspec.layers.sets import SetLayer
from netspec.models.wiring import in_shape
from netspec.networks.blueprint import Blueprint
from netspec.networks.nodes import Node
from netspec.spaces import Space
from netspec.spaces.composite import array_parts

_TAKE_IMAGES = (
    *(Conv2DLayer, TransposedConv2DLayer),
    *(AvgPool2DLayer, MaxPool2DLayer, SpatialSoftmaxLayer),
)
# After one of these, an image is the network's own making.
_SET_THE_AXES = (Conv1DLayer, DenseLayer, DimshuffleLayer, ReshapeLayer, SetLayer)


def flat_stack(frames: Layer, space: Space) -> Layer:
    """Flat elements of `space`, `[frames, size]`, as one vector: each array's frames in turn."""
    parts = array_parts(space).values()
    if len(parts) == 1:
        return FlattenLayer(frames)
    stacks = []
    start = 0
    for part in parts:
        stacks.append(FlattenLayer(SliceLayer(frames, start, start + part.flat_dim)))
        start += part.flat_dim
    return ConcatLayer(stacks)


def in_stacked_shape(
    stack: Layer, blueprint: Blueprint, node: Node, shape: tuple[int, ...]
) -> Layer:
    """One array's flat `stack` for the input `node`: as `shape`, `(frames, *s)`, or as an image.

    An image is `(height, width, frames * channels)`, with the oldest frame's channels first.
    """
    if len(shape) not in (3, 4):
        return in_shape(stack, node, shape)
    frames, height, width = shape[:3]
    channels = math.prod(shape[3:])
    image = (height, width, frames * channels)
    declared = node.shape[1:] if node.shape else None
    if image == shape or not declared:  # the shape alone does not tell which is meant
        wants_image = declared in (None, image) and _is_read_as_an_image(blueprint, node)
    else:
        wants_image = declared == image
    if not wants_image:
        return in_shape(stack, node, shape)
    by_frame = ReshapeLayer(stack, (frames, height * width, channels))
    by_pixel = DimshuffleLayer(by_frame, (0, 2, 1, 3))
    return ReshapeLayer(by_pixel, image)


def _is_read_as_an_image(blueprint: Blueprint, node: Node) -> bool:
    """Whether the input reaches a layer for images with its axes as they came."""
    readers: dict[str, list[Node]] = {}
    for other in blueprint.nodes:
        for source in other.incoming:
            readers.setdefault(source, []).append(other)
    to_visit = readers.pop(node.name, [])
    while to_visit:
        reader = to_visit.pop()
        if issubclass(reader.cls, _TAKE_IMAGES):
            return True
        if not issubclass(reader.cls, _SET_THE_AXES):
            to_visit += readers.pop(reader.name, [])
    return False
