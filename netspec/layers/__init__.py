"""Layers and initializers. By custom: `import netspec.layers as L`."""

from typing import TYPE_CHECKING

from netspec.core.registry import register_later
from netspec.layers.base import InputLayer, Layer
from netspec.layers.conv import (
    AvgPool2DLayer,
    Conv1DLayer,
    Conv2DLayer,
    MaxPool2DLayer,
    SpatialSoftmaxLayer,
    TransposedConv2DLayer,
)
from netspec.layers.dense import DenseLayer, NonlinearityLayer, ParamLayer
from netspec.layers.frames import FrameMaskLayer
from netspec.layers.initializers import (
    ConstantInitializer,
    HeUniformInitializer,
    Initializer,
    NormalInitializer,
    OrthogonalInitializer,
    UniformInitializer,
    XavierUniformInitializer,
)
from netspec.layers.merge import ConcatLayer, DuelingLayer, ElemwiseProductLayer, ElemwiseSumLayer
from netspec.layers.noise import DropoutLayer, GumbelSoftmaxLayer, SDEStdLayer
from netspec.layers.normalization import (
    BatchNormLayer,
    GroupNormLayer,
    LayerNormLayer,
    RMSNormLayer,
)
from netspec.layers.op import OpLayer
from netspec.layers.recurrent import Cell, GRULayer, LSTMLayer
from netspec.layers.sets import AttentionLayer, ReduceLayer
from netspec.layers.shape import DimshuffleLayer, FlattenLayer, ReshapeLayer, SliceLayer, TakeLayer
from netspec.layers.special import ClipLayer, EmbeddingLayer, RescaleLayer
from netspec.layers.steps import GRUStepsLayer, LSTMStepsLayer
from netspec.layers.tied import TiedLayer

if TYPE_CHECKING:  # `netspec` puts it here
    from netspec import LayersPowered

register_later("netspec.layers.discovery")  # specs find a layer that is not imported above, too

__all__ = [
    "AttentionLayer",
    "AvgPool2DLayer",
    "BatchNormLayer",
    "Cell",
    "ClipLayer",
    "ConcatLayer",
    "ConstantInitializer",
    "Conv1DLayer",
    "Conv2DLayer",
    "DenseLayer",
    "DimshuffleLayer",
    "DropoutLayer",
    "DuelingLayer",
    "ElemwiseProductLayer",
    "ElemwiseSumLayer",
    "EmbeddingLayer",
    "FlattenLayer",
    "FrameMaskLayer",
    "GRULayer",
    "GRUStepsLayer",
    "GroupNormLayer",
    "GumbelSoftmaxLayer",
    "HeUniformInitializer",
    "Initializer",
    "InputLayer",
    "LSTMLayer",
    "LSTMStepsLayer",
    "Layer",
    "LayerNormLayer",
    "LayersPowered",
    "MaxPool2DLayer",
    "NonlinearityLayer",
    "NormalInitializer",
    "OpLayer",
    "OrthogonalInitializer",
    "ParamLayer",
    "RMSNormLayer",
    "ReduceLayer",
    "RescaleLayer",
    "ReshapeLayer",
    "SDEStdLayer",
    "SliceLayer",
    "SpatialSoftmaxLayer",
    "TakeLayer",
    "TiedLayer",
    "TransposedConv2DLayer",
    "UniformInitializer",
    "XavierUniformInitializer",
]
