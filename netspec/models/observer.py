"""A model of an environment's observations: what policies and critics share."""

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
from netspec.layers.statistics import merged, statistics_of
from netspec.models.masks import Mask
from netspec.models.observing import Observing
from netspec.models.precision import require_float32_resolves, unrounded
from netspec.ops.backends.numpy import NUMPY
from netspec.params.parameterized import same_layout, storage_of
from netspec.params.transfer import Meanings
from netspec.spaces import Box, Space
from netspec.spaces.composite import boxes_of, in_order_of, part_sizes, places
from netspec.spaces.env_spec import EnvSpec, EnvSpecLike
from netspec.spaces.flattened import as_flattened_by
from netspec.support.arrays import Floats, as_floats, non_finite_word
from netspec.support.ranks import Ranks


class Observer(LayersPowered, Serializable):
    """A subclass's constructor makes its layers with `_wiring`, and hands them over once.

    Args:
        env_spec: An `EnvSpec`, its mapping, a Gymnasium id, or an environment. Only the spaces are kept.
    """

    _precise: Mapping[str, Params] = {}  # by layer
    _last_reading: NDArray[Any] | None = None  # the normalizer's latest row, if it was not float32

    def __init__(self, env_spec: EnvSpecLike, **options: Annotated[Forwarded, Observing]) -> None:
        self._wiring = wiring = Observing(env_spec, **options)
        self.env_spec: EnvSpec = wiring.env_spec
        self.observation_space: Any = wiring.env_spec.observation_space
        self.action_space: Any = env_spec.action_space
        self.name, self._l_observation, self._l_normalizer = (
            wiring.name,
            wiring.observation,
            wiring.normalizer,
        )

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
        """An output layer."""
        return self._wiring.linear(incoming, size, name, **options)

    def _finish(self, outputs: Sequence[Layer]) -> None:
        self._power(*self._wiring.finish(outputs))
        self._wiring.feature_network = None
        if (
            self._l_normalizer not in self._graph.names
        ):  # an embedding takes its indices as they are
            self._l_normalizer = None

    def _signatures(self) -> dict[str, Signature]:
        return {"predict": of_graph(self)}

    def _observations_port(self) -> Port:
        mask = self._wiring.mask
        statistics = self._l_normalizer.name if self._l_normalizer and not mask else None
        return Port(
            "observations",
            (self.observation_space.flat_dim,),
            self.observation_space,
            statistics,
            mask.place if mask else None,
        )

    def _require_actions(self, *kinds: type, instead: str) -> None:
        require_actions(self, *kinds, instead=instead)

    def update_normalizer(self, observations: Any, comm: Any = None) -> None:
        """Adds observations to the running statistics: a batch of them, or flattened as `[..., flat_dim]`.

        With `comm`, an mpi4py communicator, all ranks call this together, and each adds the
        observations of all.
        """
        if self._wiring.normalizer is None:
            raise NetspecError(
                "this model has no normalizer; build it with normalize_observations=True"
            )
        ranks = Ranks(comm)
        with ranks.together():
            found = ranks.gather(self._statistics_of(observations))
        if self._l_normalizer is None or not any(found):
            return
        own = running_statistics(self, self._l_normalizer)
        if ranks.several and ranks.differing(
            {key: np.asarray(value, np.float32) for key, value in own.items()}
        ):
            raise NetspecError(
                "the ranks' statistics differ already; pass comm= to every update_normalizer, or "
                "give all ranks the first one's values with update_opt(..., comm=comm)"
            )
        statistics = functools.reduce(merged, filter(None, found), ranks.gather(own)[0])
        set_running_statistics(self, self._l_normalizer, statistics, {})

    def _statistics_of(self, observations: Any) -> Params | None:
        """Those of the columns that are normalized; None if there is nothing to add."""
        space = self.observation_space
        rows = self._flat_observations(observations).reshape(-1, space.flat_dim)
        exact = _unrounded_rows(space, observations, rows)
        if self._wiring.mask:
            rows = np.delete(rows, self._wiring.mask.place, 1)
            exact = np.delete(exact, self._wiring.mask.place, 1)
        if not np.isfinite(rows).all():
            raise NetspecError(
                f"the observations hold {non_finite_word(rows)}; the statistics are unchanged"
            )
        if self._l_normalizer is None or not len(rows):
            return None
        known = running_statistics(self, self._l_normalizer)
        is_wide = exact.dtype != np.float32
        if (
            is_wide and known["count"] > 0 and self._last_reading is not None
        ):  # they may come one at a time
            exact = np.concatenate([self._last_reading, exact])
        require_float32_resolves(exact, "the observations", known["std"] * (known["count"] > 0))
        self._last_reading = exact[-1:].copy() if is_wide else None
        return statistics_of(rows)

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
        return (
            overrides | {"env_spec": EnvSpec(observed, env_spec.action_space)}
            if changed
            else overrides
        )

    @functools.cached_property
    def _meanings(self) -> Meanings:
        parts = part_sizes(self.observation_space) if places(self.observation_space) else {}
        return meanings_of(self._graph, self._l_observation, parts)

    def _state_for_clone(self, source: Any, overridden: Collection[str]) -> State:
        moved = _moved_parts(source.observation_space, self.observation_space)
        if moved and same_layout(self, source):
            raise SpecError(
                f"the part {show(moved[0])} of the observation would move, while the weights that read it stay; "
                f"give the keys in the order of {source.observation_space!r}",
                ("env_spec", "observation_space"),
            )
        return super()._state_for_clone(source, overridden)

    def _flat_observations(self, observations: Any) -> Any:
        """`[..., flat_dim]`, from that or from a batch of observations as the environment gives them."""
        space = self.observation_space
        observations = as_flattened_by(space, observations)
        try:
            return space.flatten_n(observations)
        except NetspecError as error:
            try:
                flat = as_floats(observations, "observations")
            except NetspecError:
                flat = np.empty(0, np.float32)
            flat = self._flat_input(flat)
            if flat.shape[-1:] != (space.flat_dim,) or (
                flat.ndim < 2 and not isinstance(space, Box)
            ):
                raise NetspecError(f"bad observations: {error}") from None
            return flat

    def _flat_input(self, observations: Any) -> Any:
        """Flattened observations, in any framework; a Box's may also come in their own shape."""
        shape = self.observation_space.shape if isinstance(self.observation_space, Box) else (0,)
        found = tuple(getattr(observations, "shape", ()))
        in_own_shape = (
            len(found) > len(shape) + self.recurrent and found[len(found) - len(shape) :] == shape
        )
        return (
            ops.flatten(observations, len(shape))
            if in_own_shape and len(shape) > 1
            else observations
        )

    def _feeds(self, inputs: Any) -> dict[Layer, Any]:
        feeds = super()._feeds(inputs)
        if self._l_observation in feeds:
            feeds[self._l_observation] = as_flattened_by(
                self.observation_space, feeds[self._l_observation]
            )
        return feeds

    def _data_feeds(self, inputs: Any, backend: Any) -> dict[Layer, Any]:
        observations = (
            inputs["observations"]
            if isinstance(inputs, Mapping) and "observations" in inputs
            else inputs
        )
        return {
            self._l_observation: (
                self._flat_observations if backend is NUMPY else self._flat_input
            )(observations)
        }


def _unrounded_rows(space: Space, observations: Any, rows: Floats) -> NDArray[Any]:
    """The flattened `rows`, with the digits that `observations` had before they became float32."""
    try:
        space.flatten_n(observations)
        parts = list(boxes_of(space, observations))
    except NetspecError:  # they came flattened
        parts = [(slice(None), observations)]
    exact = rows
    for place, part in parts:
        if (wide := unrounded(part)) is not None:
            exact = exact.astype(np.float64, copy=False)
            exact[:, place] = wide.reshape(exact[:, place].shape)
    return exact


def _moved_parts(old: Space, new: Space) -> list[str]:
    were, are = places(old), places(new)
    return sorted(key for key in were.keys() & are.keys() if were[key] != are[key])


def mask_of(model: Any) -> Mask | None:
    return model._wiring.mask if isinstance(model, Observer) else None


def require_actions(model: Observer, *kinds: type, instead: str) -> None:
    if not isinstance(model.action_space, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        problem = f"{type(model).__name__} needs a {names} action space, found {model.action_space!r}; {instead}"
        raise SpecError(problem, ("env_spec", "action_space"))


def running_statistics(model: Observer, layer: Layer) -> Params:
    """In float64, where small updates are not rounded away, unless the vector's have been set to others since."""
    graph, storage = graph_of(model), storage_of(model)
    stored = graph.params_of(layer, storage.layout.views(storage.read()))
    precise = model._precise.get(graph.names[layer], stored)
    return (
        precise
        if all(np.array_equal(np.float32(precise[key]), stored[key]) for key in stored)
        else stored
    )


def set_running_statistics(
    model: Observer, layer: Layer, statistics: Params, others: Params
) -> None:
    with held([model]):
        model.set_param_dict(
            {**others, **graph_of(model).full_names(layer, statistics)}, strict=False
        )
        model._precise = {**model._precise, graph_of(model).names[layer]: statistics}
