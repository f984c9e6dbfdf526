"""Layers and initializers. By custom: `import netspec.layers as L`."""

from netspec.layers.base import InputLayer, Layer
from netspec.layers.dense import DenseLayer, NonlinearityLayer, ParamLayer
from netspec.layers.initializers import (
    ConstantInitializer,
    HeUniformInitializer,
    Initializer,
    NormalInitializer,
    OrthogonalInitializer,
    UniformInitializer,
    XavierUniformInitializer,
)
from netspec.layers.merge import ConcatLayer, ElemwiseSumLayer
from netspec.layers.powered import LayersPowered
from netspec.layers.recurrent import Cell, GRULayer, LSTMLayer
from netspec.layers.shape import ReshapeLayer, SliceLayer

__all__ = [
    "Cell",
    "ConcatLayer",
    "ConstantInitializer",
    "DenseLayer",
    "ElemwiseSumLayer",
    "GRULayer",
    "HeUniformInitializer",
    "Initializer",
    "InputLayer",
    "LSTMLayer",
    "Layer",
    "LayersPowered",
    "NonlinearityLayer",
    "NormalInitializer",
    "OrthogonalInitializer",
    "ParamLayer",
    "ReshapeLayer",
    "SliceLayer",
    "UniformInitializer",
    "XavierUniformInitializer",
]
