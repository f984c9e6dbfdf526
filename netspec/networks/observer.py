"""A model of an environment's observations: what policies and critics share."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from netspec import ops
from netspec.core.errors import NetspecError, SpecError, at, show, unknown
from netspec.core.imports import is_tracing
from netspec.core.kinds import Flag, Forwarded, Positive
from netspec.core.layout import as_floats, non_finite_word
from netspec.core.stateful import State, held
from netspec.layers import EmbeddingLayer, InputLayer, Layer, SliceLayer
from netspec.layers.base import Params
from netspec.layers.statistics import Clip, Standardize, merged_statistics
from netspec.networks.assembled import Assembled, Source, in_shape
from netspec.networks.blueprint import Node
from netspec.networks.network import Network, NetworkLike
from netspec.ops import Array
from netspec.spaces import Box, Dict, Discrete, MultiDiscrete, Space
from netspec.spaces.composite import in_order_of, places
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

    _precise: Mapping[str, Params] = {}  # by layer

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
            is_part = name in parts and (several or name != "input")  # that is the default name
            if several and not is_part:
                raise SpecError(
                    f"each of several inputs needs a key of a Dict observation: {unknown('key', name, parts)}"
                )
            own = parts[name] if is_part else space
            readers = [other["type"] for other in network._blueprint.nodes if name in other.get("incoming", ())]
            # An embedding takes indices, which must be neither normalized nor one-hot.
            as_indices = all(issubclass(reader, EmbeddingLayer) for reader in readers) and bool(readers)
            layer = self._l_observation if as_indices else features
            if is_part and isinstance(space, Dict):
                layer = SliceLayer(layer, space._slices[name].start, space._slices[name].stop)
            if as_indices and isinstance(own, Discrete | MultiDiscrete):
                return in_shape(_Indices(layer, own), node)
            return in_shape(layer, node, _natural_shape(own))

        return source

    def _require_actions(self, *kinds: type, instead: str) -> None:
        if not isinstance(self.action_space, kinds):
            names = " or ".join(kind.__name__ for kind in kinds)
            problem = f"{type(self).__name__} needs a {names} action space, found {self.action_space!r}; {instead}"
            raise SpecError(problem, ("env_spec", "action_space"))

    def update_normalizer(self, observations: Any) -> None:
        """Adds observations to the running statistics: a batch of them, or flattened as `[..., flat_dim]`."""
        if self._l_normalizer is None:
            raise NetspecError("this model has no normalizer; build it with normalize_observations=True")
        rows = self._flat_observations(observations).reshape(-1, self.observation_space.flat_dim)
        if not np.isfinite(rows).all():
            raise NetspecError(f"the observations hold {non_finite_word(rows)}; the statistics are unchanged")
        if len(rows):
            statistics = merged_statistics(rows, self._running_statistics(self._l_normalizer))
            self._set_running_statistics(self._l_normalizer, statistics, {})

    def _running_statistics(self, layer: Layer) -> Params:
        """In float64, where small updates are not rounded away, unless the vector's have been set to others since."""
        stored = self._graph.params_of(layer, self._param_layout.views(self._read_params()))
        precise = self._precise.get(self._graph.names[layer], stored)
        return precise if all(np.array_equal(np.float32(precise[key]), stored[key]) for key in stored) else stored

    def _set_running_statistics(self, layer: Layer, statistics: Params, others: Params) -> None:
        with held([self]):
            self.set_param_dict({**others, **self._graph.full_names(layer, statistics)}, strict=False)
            self._precise = {**self._precise, self._graph.names[layer]: statistics}

    def _get_state(self) -> State:
        return super()._get_state() | ({"statistics": self._precise} if self._precise else {})

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._precise = state.get("statistics", {})

    def _overrides_for_clone(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """A Dict with the same keys takes this one's order, which the weights depend on."""
        if overrides.get("env_spec") is None:
            return overrides
        with at("env_spec"):
            env_spec = EnvSpec.convert(overrides["env_spec"])
        observed = in_order_of(self.observation_space, env_spec.observation_space)
        changed = observed != env_spec.observation_space
        return overrides | {"env_spec": EnvSpec(observed, env_spec.action_space)} if changed else overrides

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        state = super()._state_for_clone(source, overridden)
        were, are = places(source.observation_space), places(self.observation_space)
        for key in sorted(key for key in were.keys() & are.keys() if "params" in state and were[key] != are[key]):
            raise SpecError(
                f"the part {show(key)} of the observation would move, while the weights that read it stay; "
                f"give the keys in the order of {source.observation_space!r}",
                ("env_spec", "observation_space"),
            )
        return state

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
            flat = self._flat_input(flat)
            if flat.shape[-1:] != (space.flat_dim,) or (flat.ndim < 2 and not isinstance(space, Box)):
                raise NetspecError(f"bad observations: {error}") from None
            return flat

    def _flat_input(self, observations: Any) -> Any:
        """Flattened observations, in NumPy or TensorFlow; a Box's may also come in their own shape."""
        shape = self.observation_space.shape if isinstance(self.observation_space, Box) else (0,)
        found = tuple(getattr(observations, "shape", ()))
        in_own_shape = len(found) > len(shape) + self.recurrent and found[len(found) - len(shape) :] == shape
        return ops.flatten(observations, len(shape)) if in_own_shape and len(shape) > 1 else observations

    def _data_feeds(self, inputs: Any) -> dict[Layer, Any]:
        observations = inputs["observations"] if isinstance(inputs, Mapping) and "observations" in inputs else inputs
        return {
            self._l_observation: self._flat_input(observations)
            if is_tracing()
            else self._flat_observations(observations)
        }


class _Indices(Layer):
    """The indices, from 0, that a one-hot observation stands for."""

    def __init__(self, incoming: Layer, space: Discrete | MultiDiscrete) -> None:
        super().__init__(incoming)
        self._counts, self.output_shape = space._counts.ravel().tolist(), (None, *space.shape)

    def forward(self, params: Params, x: Array, /) -> Array:
        indices = ops.concat([ops.argmax(piece)[:, None] for piece in ops.split(x, self._counts)])
        return ops.reshape(ops.cast(indices), (-1, *self.output_shape[1:]))


def _natural_shape(space: Space) -> tuple[int, ...]:
    shape = getattr(space, "shape", ())
    return shape if shape and math.prod(shape) == space.flat_dim else (space.flat_dim,)
