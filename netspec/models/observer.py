"""The base class of policies and critics: a model of an environment's observations.

It gives a subclass's constructor the builder, `Observing`, and then owns what follows from the
observation's space: the forms in which methods take observations, the running normalizer, and the
order of a Dict's keys in clones.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from netspec import ops
from netspec.copies.serializable import Serializable
from netspec.copies.stateful import State, held
from netspec.core.errors import NetspecError, SpecError, at, show
from netspec.core.formats import is_reading
from netspec.core.kinds import Forwarded
from netspec.engine.meanings import meanings_of
from netspec.engine.powered import LayersPowered, graph_of
from netspec.engine.signatures import Port, Signature, of_graph
from netspec.layers import Layer
from netspec.layers.base import Params
from netspec.layers.statistics import merged_statistics, statistics_of
from netspec.models.masks import Mask
from netspec.models.observing import Observing
from netspec.models.precision import require_float32_resolves, unrounded_rows
from netspec.ops import Array
from netspec.ops.backends.base import Backend
from netspec.ops.backends.numpy import NUMPY
from netspec.params.parameterized import same_layout, storage_of
from netspec.params.transfer import Meanings
from netspec.spaces import Box, Space
from netspec.spaces.composite import in_order_of, part_sizes, places
from netspec.spaces.env_spec import EnvSpec, EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import Floats, as_floats, non_finite_word
from netspec.support.ranks import Ranks

NO_NORMALIZER = "this model has no normalizer; build it with normalize_observations=True"


class Observer(LayersPowered, Serializable):
    """A subclass's constructor makes its layers with `_wiring`, and hands them to `_finish` once.

    Args:
        env_spec: A Gymnasium id, an environment, an `EnvSpec`, or a dict with the two spaces. Only
            the observation space and the action space are kept.
    """

    _length_of_history = 1  # a policy sets its own before it calls this constructor
    _precise: Mapping[str, Params] = {}  # by layer's name: its statistics in float64
    _last_reading: NDArray[Any] | None = None  # the normalizer's latest row, if it was not float32

    def __init__(self, env_spec: EnvSpecLike, **options: Annotated[Forwarded, Observing]) -> None:
        self._wiring = Observing(env_spec, self._length_of_history, **options)
        self.env_spec: EnvSpec = self._wiring.env_spec  # with only the parts that are read
        self.observation_space: Any = self.env_spec.observation_space
        self.action_space: Any = env_spec.action_space
        self.name = self._wiring.name
        self._l_observation = self._wiring.observation
        self._l_normalizer = self._wiring.normalizer

    # For a subclass's constructor

    def _require_actions(self, *kinds: type, instead: str) -> None:
        require_actions(self, *kinds, instead=instead)

    def _features(self) -> Layer:
        """The trunk's output, or else the flat observation. A constructor asks for it once."""
        wiring = self._wiring
        # With no trunk, a stored class that asks twice still gets what it was stored with.
        if wiring.handed_out and (wiring.feature_network or not is_reading()):
            raise NetspecError(
                f"{type(self).__name__} calls _features() a second time; "
                "keep the layer from the first call, and feed every output from it"
            )
        wiring.handed_out = True
        return wiring.features

    def _linear(self, incoming: Layer, size: int, name: str, **options: Any) -> Layer:
        """A dense layer with the model's initializers for outputs."""
        return self._wiring.linear(incoming, size, name, **options)

    def _finish(self, outputs: Sequence[Layer]) -> None:
        """Makes the graph that ends in `outputs`, and its vector."""
        self._power(*self._wiring.finish(outputs))
        self._wiring.feature_network = None  # the graph has its own copy
        # No output depends on the normalizer if, say, only an embedding reads the observation.
        if self._l_normalizer not in self._graph.names:
            self._l_normalizer = None

    # For exports

    def _signatures(self) -> dict[str, Signature]:
        return {"predict": of_graph(self)}

    def _observations_port(self) -> Port:
        space = self.observation_space
        mask = self._wiring.mask
        if mask:  # then the normalizer's statistics are not those of the whole input
            return Port("observations", (space.flat_dim,), space, mask=mask.place)
        statistics = self._l_normalizer.name if self._l_normalizer else None
        return Port("observations", (space.flat_dim,), space, statistics)

    # The running normalizer

    def update_normalizer(self, observations: Any, comm: Any = None) -> None:
        """Adds observations to the running mean and standard deviation of the normalizer.

        The model must have `normalize_observations=True`. Acting never updates the statistics.

        Args:
            observations: A batch of observations, or flattened ones as `[..., flat_dim]`.
            comm: An mpi4py communicator. All ranks must then call this together, and each adds the
                observations of all ranks.
        """
        if self._wiring.normalizer is None:
            raise NetspecError(NO_NORMALIZER)
        ranks = Ranks(comm)
        with ranks.together():
            of_each_rank = ranks.gather(self._statistics_of(observations))
        additions = [statistics for statistics in of_each_rank if statistics]
        if self._l_normalizer is None or not additions:
            return
        known = running_statistics(self, self._l_normalizer)
        if ranks.several:
            known = _agreed_on(known, ranks)
        statistics = functools.reduce(merged_statistics, additions, known)
        set_running_statistics(self, self._l_normalizer, statistics, {})

    def _statistics_of(self, observations: Any) -> Params | None:
        """The statistics of the columns that are normalized; None if there is nothing to add."""
        space = self.observation_space
        rows = self._flat_observations(observations).reshape(-1, space.flat_dim)
        exact = unrounded_rows(space, observations, rows)
        if self._wiring.mask:
            rows = self._wiring.mask.left_out_of(rows)
            exact = self._wiring.mask.left_out_of(exact)
        require_finite_rows(rows)
        if self._l_normalizer is None or not len(rows):
            return None
        self._require_resolved(exact, running_statistics(self, self._l_normalizer))
        return statistics_of(rows)

    def _require_resolved(self, exact: NDArray[Any], known: Params) -> None:
        """Raises if float32 would blur how the unrounded rows vary, given the `known` statistics.

        Rows may come one at a time, and one row shows no variation. So the last row of each call is
        kept, and joins those of the next.
        """
        has_history = known["count"] > 0
        has_more_digits = exact.dtype != np.float32
        if has_more_digits and has_history and self._last_reading is not None:
            exact = np.concatenate([self._last_reading, exact])
        known_std = known["std"] if has_history else 0.0
        require_float32_resolves(exact, "the observations", known_std)
        self._last_reading = exact[-1:].copy() if has_more_digits else None

    def _get_state(self) -> State:
        return super()._get_state() | ({"statistics": self._precise} if self._precise else {})

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._precise = state.get("statistics", {})

    # Copies between models: the weights depend on the order of a Dict's keys

    def _overrides_for_clone(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """A new `env_spec` whose Dict has the same keys as this model's takes their order too."""
        if overrides.get("env_spec") is None:
            return overrides
        with at("env_spec"):
            env_spec = EnvSpec.convert(overrides["env_spec"])
        in_order = in_order_of(self.observation_space, env_spec.observation_space)
        if in_order == env_spec.observation_space:
            return overrides
        return overrides | {"env_spec": EnvSpec(in_order, env_spec.action_space)}

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        moved = _moved_parts(source.observation_space, self.observation_space)
        if moved and same_layout(self, source):
            raise SpecError(
                f"the part {show(moved[0])} of the observation would move, while the weights that "
                f"read it stay; give the keys in the order of {source.observation_space!r}",
                ("env_spec", "observation_space"),
            )
        return super()._state_for_clone(source, overridden)

    @functools.cached_property
    def _param_meanings(self) -> Meanings:
        """Which parts of a Dict observation each weight reads, for `copy_params_from`."""
        has_dict = bool(places(self.observation_space))
        parts = part_sizes(self.observation_space) if has_dict else {}
        return meanings_of(self._graph, self._l_observation, parts)

    # The forms in which methods take observations

    def _flat_observations(self, observations: Any) -> Floats:
        """`[..., flat_dim]` in NumPy, from a batch as the environment gives it, or a flat one."""
        observations = as_flattened_by(self.observation_space, observations)
        try:
            return self.observation_space.flatten_n(observations)
        except NetspecError as error:
            flat = self._if_flat_already(observations)
            if flat is None:
                raise NetspecError(f"bad observations: {error}") from None
            return flat

    def _if_flat_already(self, observations: Any) -> Floats | None:
        """`observations` as `[..., flat_dim]`, if they are an array of flattened ones."""
        space = self.observation_space
        try:
            array = as_floats(observations, "observations")
        except NetspecError:
            return None
        flat = self._flat_input(array)
        # Outside a Box, one axis is more likely a batch of bad choices than one flattened element.
        is_ambiguous = flat.ndim < 2 and not isinstance(space, Box)
        if flat.shape[-1:] != (space.flat_dim,) or is_ambiguous:
            return None
        return flat

    def _flat_input(self, observations: Array) -> Array:
        """Flattens a batch of images, or of any Box with several axes, in any framework.

        Anything else is taken to be flattened already.
        """
        space = self.observation_space
        if not isinstance(space, Box) or len(space.shape) < 2:
            return observations
        rank = len(space.shape)
        leading_axes = 2 if self.recurrent else 1
        shape = tuple(getattr(observations, "shape", ()))
        if len(shape) >= leading_axes + rank and shape[-rank:] == space.shape:
            return ops.flatten(observations, rank)
        return observations

    def _feeds(self, inputs: Any) -> dict[Layer, Any]:
        """Puts the parts of flattened Dict observations into this model's order."""
        feeds = super()._feeds(inputs)
        if self._l_observation in feeds:
            observations = feeds[self._l_observation]
            feeds[self._l_observation] = as_flattened_by(self.observation_space, observations)
        return feeds

    def _data_feeds(self, inputs: Any, backend: Backend) -> dict[Layer, Any]:
        """`inputs` are observations, or a batch that has them under `observations`."""
        if isinstance(inputs, Mapping) and "observations" in inputs:
            inputs = inputs["observations"]
        flatten = self._flat_observations if backend is NUMPY else self._flat_input
        return {self._l_observation: flatten(inputs)}


def mask_of(model: object) -> Mask | None:
    return model._wiring.mask if isinstance(model, Observer) else None


def normalizer_of(model: Observer) -> Layer | None:
    """The layer that `normalize_observations` made. The graph lacks it if no output reads it."""
    return model._wiring.normalizer


def require_finite_rows(rows: Floats) -> None:
    """Refuses observations that would spoil a normalizer's statistics for good."""
    if not np.isfinite(rows).all():
        raise NetspecError(
            f"the observations hold {non_finite_word(rows)}; the statistics are unchanged"
        )


def require_actions(model: Observer, *kinds: type, instead: str) -> None:
    """Refuses an action space that is none of `kinds`. `instead` is the error's advice."""
    if not isinstance(model.action_space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise SpecError(
            f"{type(model).__name__} needs a {names} action space, "
            f"found {model.action_space!r}; {instead}",
            ("env_spec", "action_space"),
        )


def running_statistics(model: Observer, layer: Layer) -> Params:
    """The `mean`, `std` and `count` that one of the model's layers has gathered.

    The vector's float32 would round small updates away, so the model keeps a float64 copy. That
    copy counts while it still rounds to the vector's values: until someone sets those to others.
    """
    graph = graph_of(model)
    storage = storage_of(model)
    stored = graph.params_of(layer, storage.layout.views(storage.read()))
    precise = model._precise.get(graph.names[layer], stored)
    is_current = all(np.array_equal(np.float32(precise[key]), stored[key]) for key in stored)
    return precise if is_current else stored


def set_running_statistics(
    model: Observer, layer: Layer, statistics: Params, others: Params
) -> None:
    """Stores a layer's `statistics`, and any `others` of the model's parameters, in one write."""
    graph = graph_of(model)
    with held([model]):
        model.set_param_dict({**others, **graph.full_names(layer, statistics)}, strict=False)
        model._precise = {**model._precise, graph.names[layer]: statistics}


def _agreed_on(statistics: Params, ranks: Ranks) -> Params:
    """The first rank's float64 statistics, if those of all ranks are the same in float32."""
    if ranks.differing({key: np.asarray(value, np.float32) for key, value in statistics.items()}):
        raise NetspecError(
            "the ranks' statistics differ already; pass comm= to every update_normalizer, or "
            "give all ranks the first one's values with update_opt(..., comm=comm)"
        )
    return ranks.gather(statistics)[0]


def _moved_parts(old: Space, new: Space) -> list[str]:
    """The keys that both spaces have, but at different places of a flattened element."""
    old_places = places(old)
    new_places = places(new)
    shared = old_places.keys() & new_places.keys()
    return sorted(key for key in shared if old_places[key] != new_places[key])
