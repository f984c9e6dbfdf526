"""Observation and action spaces. Gymnasium's and gymnax's are taken wherever these are."""

# These two modules register spaces that have no public name, but that a spec may hold.
from netspec.spaces import partial as partial
from netspec.spaces import unit as unit
from netspec.spaces.base import Space
from netspec.spaces.box import Box
from netspec.spaces.composite import Dict, Product, Tuple
from netspec.spaces.discrete import Discrete, MultiBinary, MultiDiscrete

__all__ = ["Box", "Dict", "Discrete", "MultiBinary", "MultiDiscrete", "Product", "Space", "Tuple"]
