"""A model of an environment's observations: what policies and critics share."""

import math
from typing import Any

import numpy as np

from netspec.core.errors import NetspecError, SpecError, unknown
from netspec.core.kinds import Flag, Forwarded, Positive
from netspec.core.layout import as_floats, non_finite_word
from netspec.layers import InputLayer, Layer, SliceLayer
from netspec.layers.statistics import Clip, Standardize, merged_statistics
from netspec.networks.assembled import Assembled, Source, in_shape
from netspec.networks.blueprint import Node
from netspec.networks.network import Network, NetworkLike
from netspec.spaces import Box, Dict, Space
from netspec.spaces.env_spec import EnvSpec, EnvSpecLike


class Observer(Assembled):
    """Normalizes and clips the flattened observation, and passes it through a trunk.

    Args:
        env_spec: An `EnvSpec`, its mapping, a Gymnasium id, or an environment. Only the spaces are kept.
        feature_network: A trunk before the model's own layers. Its inputs that are named after a `Dict` space's keys
            receive those parts.
        normalize_observations: Standardizes by running statistics, which only `update_normalizer` moves.
        observation_clip: Holds each number within ± this, after any normalization.
    """

    def __init__(
        self,
        env_spec: EnvSpecLike,
        *,
        feature_network: NetworkLike | None = None,
        normalize_observations: Flag = False,
        observation_clip: Positive | None = None,
        **options: Forwarded,
    ) -> None:
        super().__init__(**options)
        self.env_spec: EnvSpec = env_spec
        self.observation_space, self.action_space = env_spec.observation_space, env_spec.action_space
        self._l_observation = InputLayer((None, self.observation_space.flat_dim), "observations")
        self._l_normalizer = Standardize(self._l_observation, name="normalizer") if normalize_observations else None
        self._l_scaled: Layer = self._l_normalizer or self._l_observation
        if observation_clip is not None:
            self._l_scaled = Clip(self._l_scaled, observation_clip)
        self._trunk: Network | None = feature_network

    def _features(self, both: Layer | None = None) -> Layer:
        """The trunk's output, or the flat observation. Call it once; `both` feeds the trunk in its place."""
        trunk, self._trunk = self._trunk, None
        if trunk is None:
            return self._l_scaled
        return self._attach("feature_network", trunk, both or self._source_for(trunk, self._l_scaled))

    def _attach_to(self, role: str, network: Network, features: Layer, size: int, link: Any = None) -> Layer:
        return self._attach(role, network, self._source_for(network, features), size, link)

    def _source_for(self, network: Network, features: Layer) -> Source:
        """Where `features` is still the observation, a network gets it, or its named parts, in their own shapes."""
        if features is not self._l_scaled:
            return features
        space = self.observation_space
        parts = space.spaces if isinstance(space, Dict) else {}

        def source(node: Node) -> Layer:
            name, several = node["name"], len(network._blueprint.inputs) > 1
            if isinstance(space, Dict) and name in parts and (several or name != "input"):  # that is the default name
                part = SliceLayer(features, space._slices[name].start, space._slices[name].stop)
                return in_shape(part, node, _natural_shape(parts[name]))
            if several:
                raise SpecError(
                    f"each of several inputs needs a key of a Dict observation: {unknown('key', name, parts)}"
                )
            return in_shape(features, node, _natural_shape(space))

        return source

    def update_normalizer(self, observations: Any) -> None:
        """Adds observations to the running statistics: a batch of them, or flattened as `[..., flat_dim]`."""
        if self._l_normalizer is None:
            raise NetspecError("this model has no normalizer; build it with normalize_observations=True")
        rows = self._flat_observations(observations).reshape(-1, self.observation_space.flat_dim)
        if not np.isfinite(rows).all():
            raise NetspecError(f"the observations hold {non_finite_word(rows)}; the statistics are unchanged")
        if len(rows):
            stored = self._graph.params_of(self._l_normalizer, self._param_layout.views(self._read_params()))
            statistics = self._graph.full_names(self._l_normalizer, merged_statistics(rows, stored))
            self.set_param_dict(statistics, strict=False)

    def _flat_observations(self, observations: Any) -> Any:
        """`[..., flat_dim]`, from that or from a batch of observations as the environment gives them."""
        space = self.observation_space
        try:
            return space.flatten_n(observations)
        except NetspecError as error:
            try:
                flat = as_floats(observations, "observations")
            except NetspecError:
                flat = np.empty(0, np.float32)
            if flat.shape[-1:] != (space.flat_dim,) or (flat.ndim < 2 and not isinstance(space, Box)):
                raise NetspecError(f"bad observations: {error}") from None
            return flat


def _natural_shape(space: Space) -> tuple[int, ...]:
    shape = getattr(space, "shape", ())
    return shape if shape and math.prod(shape) == space.flat_dim else (space.flat_dim,)
