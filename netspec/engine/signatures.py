"""A model as pure functions of one time step, with named inputs and outputs.

Exports, compiled acting and plots read a model's signatures, and never ask for its class. Each kind
of model declares its own in `_signatures()`: a policy has `act` and `sample`, and the others have
`predict`. The word is used as in a SavedModel. `core.signature` is about constructors' arguments,
and has nothing to do with these.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from netspec import ops
from netspec.core.errors import expected, module_hint
from netspec.engine.episode_state import EpisodeState, StateLayout
from netspec.engine.overrides import overrides, refuse_overrides
from netspec.engine.powered import LayersPowered, graph_of
from netspec.engine.stepping import step
from netspec.layers.base import Params
from netspec.ops import Array
from netspec.params.parameterized import storage_of
from netspec.spaces import Space

Named = dict[str, Array]
"""A signature's outputs: `[batch, ...]` by name."""

StepFunction = Callable[
    [Params, Sequence[Array], Mapping[str, Array], Any], tuple[Named, EpisodeState]
]
"""`(params, inputs, state, noise) -> (outputs, next_state)`."""

# For each main signature, the model's methods whose results it gives without calling them.
_STANDS_FOR = {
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
        "get_value",
    ),
}


class Port(NamedTuple):
    """An input of a signature: float32, of `[batch, *shape]`.

    Attributes:
        space: If there is one, the input is its flattened elements.
        statistics: The name of the layer, if any, with the input's mean and standard deviation.
        mask: Where in the input an action mask lies, if it has one.
    """

    name: str
    shape: tuple[int, ...]
    space: Space | None = None
    statistics: str | None = None
    mask: slice | None = None


@dataclass(frozen=True)
class Declaration:
    """An input or an output as a file's caller sees it, where a signature has rows in front.

    Attributes:
        shape: Each length is a number, or a name or None if it is free.
        batch_axis: Where the rows lie. With None, the whole array is one row.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...]
    batch_axis: int | None


class Original(NamedTuple):
    """The file that a model was imported from, whose place an export takes.

    Attributes:
        inputs, outputs: One for each of the signature's, in the same order and of the same name.
        metadata: The texts that the file held beside its graph.
    """

    inputs: Sequence[Declaration]
    outputs: Sequence[Declaration]
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class Signature:
    """One time step of a model, written with `netspec.ops`, so that it runs on any backend.

    Attributes:
        function: `(params, inputs, state, noise) -> (outputs, next_state)`. `params` is by name,
            and `inputs` has an array for each port. Outputs and states are dicts of `[batch, ...]`.
        headline: The name of the output that a plot shows, and the plot's label for it.
        start: Gives the state at the start of an episode, with no batch axis, from `params`.
        draws: Whether `noise` must be a source for `ops.random_*`. Otherwise it is None.
        sequences: Whether the model's own methods take whole sequences.
        finite: The outputs that must be finite, or the model's own methods raise.
        actions: The outputs that make up a policy's action. Each has a twin under its `raw_name`.
        heads: For each of a policy's heads, by the user's name for it, the name of its output.
        follows: The methods whose `_sym` form `function` calls, if a subclass overrides that.
        original: For an imported model, how its file declared the inputs and outputs.
    """

    inputs: Sequence[Port]
    function: StepFunction
    headline: tuple[str, str]
    start: Callable[[Params], EpisodeState] = lambda params: {}
    draws: bool = False
    sequences: bool = False
    finite: Sequence[str] = ()
    actions: Sequence[str] = ()
    heads: Mapping[str, str] = field(default_factory=dict)
    follows: Sequence[str] = ()
    original: Original | None = None

    def state_layout(self, params: Params) -> StateLayout:
        """The names, sizes and start of the episode state under these parameters."""
        return StateLayout(self.start(params))


def raw_name(action_name: str) -> str:
    """The output that holds an action as `get_action` gives it, before `env_action` clips it."""
    return f"raw_{action_name}"


@runtime_checkable
class _DeclaresSignatures(Protocol):
    """A policy, a critic, a regressor or an imported network, which is more than its graph."""

    def _signatures(self) -> dict[str, Signature]: ...


def signatures_of(model: Any) -> dict[str, Signature]:
    """A model's signatures by name, the main one first. One that declares none gets its graph's."""
    if not isinstance(model, LayersPowered):
        hint = "take one of its components" if hasattr(model, "components") else module_hint(model)
        raise expected("a policy, critic, regressor or network", model, hint)
    storage_of(model)  # raises for a network that is only a description
    if isinstance(model, _DeclaresSignatures):
        return model._signatures()
    return {"predict": of_graph(model)}


def exported_signatures(model: Any, user: str = "an export") -> dict[str, Signature]:
    """`signatures_of`, but it raises if they would skip a method that the model's class overrides.

    `user` is the subject of that error's sentence.
    """
    signatures = signatures_of(model)
    verb, main = next(iter(signatures.items()))
    for method in _STANDS_FOR.get(verb, ()):
        if method not in main.follows:
            way_forward = (
                "write that as layers of the network, "
                "or use a model of the plain class with copy_params_from"
            )
            refuse_overrides(model, [method], user, way_forward)
        elif not overrides(model, f"{method}_sym"):
            way_forward = f"override {method}_sym as well, with netspec.ops"
            refuse_overrides(model, [method], user, way_forward)
    return signatures


def whole_vector(params: Params) -> Array:
    """The parameters as one flat vector again, which is how a `*_sym` method takes them."""
    return ops.concat([ops.reshape(value, (-1,)) for value in params.values()])


def of_graph(model: LayersPowered) -> Signature:
    """The signature that runs a model's whole graph, from its input layers to its outputs."""
    graph = graph_of(model)
    input_names = identifiers([graph.names[layer] for layer in graph.inputs])
    output_names = identifiers([graph.names[layer] for layer in graph.outputs])
    ports = [
        Port(name, layer.output_shape[1:])
        for name, layer in zip(input_names, graph.inputs, strict=True)
    ]

    def predict(
        params: Params, inputs: Sequence[Array], state: Mapping[str, Array], noise: Any
    ) -> tuple[Named, EpisodeState]:
        subgraph = graph.subgraph(graph.outputs, graph.inputs)
        outputs, next_state = step(subgraph, params, inputs, state)
        return dict(zip(output_names, outputs, strict=True)), next_state

    return Signature(
        ports,
        predict,
        headline=(output_names[0], "output"),
        start=graph.initial_state,
        sequences=model.recurrent,
    )


def identifiers(names: Sequence[str], reserved: Collection[str] = ("state",)) -> list[str]:
    """The names in a form that every export takes: `net/dense_0` becomes `net_dense_0`.

    If two would then be alike, or one would be `reserved`, each gets its position as a suffix.
    """
    safe_names = []
    for name in names:
        safe = re.sub(r"[^A-Za-z0-9_]", "_", name)
        safe_names.append(f"x{safe}" if re.match(r"[0-9_]", safe) else safe)
    if len(set(safe_names)) == len(safe_names) and set(reserved).isdisjoint(safe_names):
        return safe_names
    return [f"{name}_{position}" for position, name in enumerate(safe_names)]
