"""A model's pure functions. Exports and plots read these, and ask nothing else of the model."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from netspec import ops
from netspec.core.errors import expected
from netspec.engine.episode_state import EpisodeState, StateLayout
from netspec.engine.overrides import overrides, refuse_overrides
from netspec.engine.powered import LayersPowered, graph_of
from netspec.engine.stepping import step
from netspec.layers.base import Params
from netspec.ops import Array
from netspec.params.parameterized import storage_of
from netspec.spaces import Space

Named = dict[str, Array]

_STANDS_FOR = {  # the NumPy methods whose results a main signature gives
    "act": ("act", "get_action", "get_actions", "env_action", "dist_info", "head"),
    "predict": (
        "predict",
        "dist_info",
        "get_output",
        "act",
        "get_actions",
        "get_qval",
        "get_qvals",
        "get_quantiles",
    ),
}


class Port(NamedTuple):
    """An input: float32, of `[batch, *shape]`.

    Attributes:
        space: If there is one, the input is its flattened elements.
        statistics: The name of the layer that holds the input's mean and standard deviation, if one does.
        mask: Where it holds an action mask.
    """

    name: str
    shape: tuple[int, ...]
    space: Space | None = None
    statistics: str | None = None
    mask: slice | None = None


@dataclass(frozen=True)
class Signature:
    """One time step, written with `netspec.ops`, so that it runs on any backend.

    Attributes:
        function: `(params, inputs, state, noise) -> (outputs, state)`. `params` is by name, and `inputs` in order.
            The outputs and the state are dicts of `[batch, ...]`.
        headline: The output that a plot shows, and what to call it.
        start: `params -> state` of one row at the start of an episode, with no batch axis.
        draws: Whether `noise` must be a source for `ops.random_*`. Otherwise it is None.
        sequences: Whether the model's own methods take whole sequences.
        finite: The outputs that must be finite, or the model's own methods raise.
        actions: The outputs that make up a policy's action. Each comes also with `raw_` before its name.
        follows: The methods for which `function` calls the `_sym` form, if a user's subclass has its own.
    """

    inputs: Sequence[Port]
    function: Callable[[Params, Sequence[Array], Params, Any], tuple[Named, Named]]
    headline: tuple[str, str]
    start: Callable[[Params], EpisodeState] = lambda params: {}
    draws: bool = False
    sequences: bool = False
    finite: Sequence[str] = ()
    actions: Sequence[str] = ()
    follows: Sequence[str] = ()

    def state_layout(self, params: Params) -> StateLayout:
        """The names, sizes and start of the episode state under these parameters."""
        return StateLayout(self.start(params))


def signatures_of(model: Any) -> dict[str, Signature]:
    """By name, the main one first. A model that declares none is its graph."""
    if not isinstance(model, LayersPowered):
        hint = "take one of its components" if hasattr(model, "components") else ""
        raise expected("a policy, critic, regressor or network", model, hint)
    storage_of(model)
    return model._signatures() if hasattr(model, "_signatures") else {"predict": of_graph(model)}


def exported_signatures(model: Any, user: str = "an export") -> dict[str, Signature]:
    """`signatures_of`, if they compute what the model's own methods do."""
    signatures = signatures_of(model)
    verb, main = next(iter(signatures.items()))
    followed = [method for method in main.follows if overrides(model, f"{method}_sym")]
    for method in _STANDS_FOR.get(verb, ()):
        if method in followed:
            continue
        way_forward = "write that as layers of the network, or use a model of the plain class with copy_params_from"
        if method in main.follows:
            way_forward = f"override {method}_sym as well, with netspec.ops"
        refuse_overrides(model, [method], user, way_forward)
    return signatures


def whole_vector(params: Params) -> Array:
    """The whole vector, for a `*_sym` method."""
    return ops.concat([ops.reshape(value, (-1,)) for value in params.values()])


def of_graph(model: LayersPowered) -> Signature:
    graph = graph_of(model)
    inputs, outputs = (
        identifiers([graph.names[x] for x in layers]) for layers in (graph.inputs, graph.outputs)
    )

    def predict(
        params: Params, xs: Sequence[Array], state: Params, noise: Any
    ) -> tuple[Named, Named]:
        ys, after = step(graph.program(graph.outputs, graph.inputs), params, xs, state)
        return dict(zip(outputs, ys, strict=True)), after

    ports = [
        Port(name, layer.output_shape[1:]) for name, layer in zip(inputs, graph.inputs, strict=True)
    ]
    return Signature(
        ports, predict, (outputs[0], "output"), graph.initial_state, sequences=model.recurrent
    )


def identifiers(names: Sequence[str]) -> list[str]:
    """Names that every format takes. If that would make two alike, all get their position too."""
    safe = [re.sub(r"^(?=[^A-Za-z])", "x", re.sub(r"[^A-Za-z0-9_]", "_", name)) for name in names]
    return (
        safe
        if len({*safe, "state"}) > len(safe)
        else [f"{name}_{i}" for i, name in enumerate(safe)]
    )
