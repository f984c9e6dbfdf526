"""Lays a group's members out in one vector, with each shared network once.

Each member is built as an ordinary model, with its own layers for a network that it shares. Here
those get the shared network's name in place of the member's, so that all its users read the same
values. That is only right if the weights mean the same to all, so each user must feed the network
as the first one does. A normalizer on the way there is shared with it.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from netspec.copies.stateful import arguments_of
from netspec.core.errors import SpecError, at, show
from netspec.core.nests import leaves
from netspec.core.plain import as_call
from netspec.engine.graph import Graph
from netspec.engine.meanings import meanings_of
from netspec.engine.powered import LayersPowered, graph_of
from netspec.layers import InputLayer, Layer
from netspec.layers.base import declared_params, type_name
from netspec.layers.statistics import Standardize
from netspec.params.layout import Layout
from netspec.params.views import AVERAGED, name_in_group

RESERVED_TAGS = frozenset({"trainable", "regularizable", AVERAGED})
_SPACE_OF_INPUT = {
    "observations": "observation_space",
    "actions": "action_space",
    "prev_action": "action_space",
}
# The options that change what a model feeds its networks, and the value of each that is not given.
_FEEDING_OPTIONS = {
    "history": 1,
    "normalize_observations": False,
    "observation_clip": None,
    "observation_epsilon": 0.0,
    "observation_std_epsilon": 0.0,
    "observation_keys": None,
    "action_mask": None,
    "normalize_inputs": False,
}


class Use(NamedTuple):
    """A member's use of a shared network.

    Attributes:
        role: The member's argument that names it, such as `feature_network`.
        prefix: What the names of its layers start with in the member.
    """

    network: str
    role: str
    prefix: str


@dataclass
class Member:
    """One model of a group.

    Attributes:
        original: The member that it is a copy of, if any. A copy shares nothing.
        prefixes: From its names to the group's; see `params.views`.
    """

    name: str
    model: LayersPowered
    uses: list[Use]
    original: str | None = None
    prefixes: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.prefixes = {use.prefix: f"{use.network}/" for use in self.uses}
        self.prefixes[""] = f"{self.name}/"

    @property
    def graph(self) -> Graph:
        return graph_of(self.model)

    @property
    def names_in_group(self) -> list[str]:
        return [name_in_group(name, self.prefixes) for name in self.graph.layout.names]


def lay_out(members: list[Member]) -> Layout:
    """The group's layout: each member's parameters in turn, and a shared one where it first is."""
    first_users: dict[str, _Feed] = {}
    for member in members:
        for use in member.uses:
            with at("models", member.name, use.role):
                feed = _Feed(member, use)
                feed.join(first_users.setdefault(use.network, feed))

    paths = {network: ("shared", network) for network in first_users}
    paths |= {member.name: ("models", member.name) for member in members}
    own_tags = {member.name: _tags_in_group(member, paths) for member in members}
    shapes: dict[str, tuple[int, ...]] = {}
    tags: dict[str, frozenset[str]] = {}
    for member in members:
        with at("models", member.name):
            _require_distinct(member)
            for name, record in zip(
                member.names_in_group, member.graph.layout.records, strict=True
            ):
                shapes[name] = record.shape
                mine = own_tags[member.name][record.name]
                _require_same_training(name, tags.get(name, mine), mine)
                tags[name] = tags.get(name, mine) | mine
    return Layout((name, shapes[name], tags[name]) for name in _order(list(shapes), members))


def _order(names: list[str], members: list[Member]) -> list[str]:
    """A member that has all parameters gives its order, so that its vector is the group's."""
    whole = [member for member in members if len(member.names_in_group) == len(names)]
    for member in whole[1:]:
        if member.names_in_group != whole[0].names_in_group:
            raise SpecError(
                f"it has just the parameters of {show(whole[0].name)} in another order, so the "
                "two could not tell their own vectors from the group's",
                ("models", member.name),
            )
    return whole[0].names_in_group if whole else names


def _tags_in_group(member: Member, paths: dict[str, tuple[str, str]]) -> dict[str, frozenset[str]]:
    """The tags of each of its parameters, with the member's name and the shared network's.

    `paths` has each of the group's names, and where it stands in the spec.
    """
    tags = {}
    for name, own in member.graph.own_tags.items():
        if clashes := own & paths.keys():
            raise SpecError(
                f"this name is to be a tag, but {show(f'{member.name}/{name}')} has that tag "
                "already; rename one of the two",
                paths[min(clashes)],
            )
        if member.original and "trainable" in own:
            own = own - {"trainable", "regularizable"} | {AVERAGED}
        holder = name_in_group(name, member.prefixes).partition("/")[0]
        tags[name] = own | {member.name, holder}
    return tags


def _require_distinct(member: Member) -> None:
    names = member.names_in_group
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SpecError(
            f"two of its parameters would both be {show(twice)}; a member can use a shared "
            "network once, and a `tied` layer applies a layer a second time"
        )


def _require_same_training(name: str, theirs: frozenset[str], ours: frozenset[str]) -> None:
    if differing := (theirs ^ ours) & RESERVED_TAGS:
        raise SpecError(
            f"the shared {show(name)} is {min(differing)} for only some of its users; give all the "
            "same param_tags, or keep one's gradient out with stop_gradient= in its loss",
            ("param_tags",),
        )


class _Feed:
    """What one member gives a shared network.

    Attributes:
        steps: A description of each layer on the way, back to the inputs or to other weights.
        normalizers: The prefixes of the normalizers among those.
    """

    def __init__(self, member: Member, use: Use) -> None:
        self._member = member
        self._use = use
        graph = member.graph
        own = [layer for layer, name in graph.names.items() if name.startswith(use.prefix)]
        if not own:
            raise SpecError(f"no output of this member depends on {show(use.network)}")
        self._layers = [_described(layer) for layer in own]
        self.steps: list[dict[str, Any]] = []
        self.normalizers: list[str] = []
        within = set(own)
        for layer in own:
            for source in layer.incoming:
                if source not in within:
                    self._trace(source)

    def _trace(self, layer: Layer) -> None:
        name = self._member.graph.names[layer]
        if isinstance(layer, InputLayer):
            space = getattr(self._member.model, _SPACE_OF_INPUT.get(name, ""), None)
            self.steps.append({"layer": name, "space": space, "shape": layer.output_shape})
        elif isinstance(layer, Standardize) or not ("/" in name or declared_params(layer)):
            for source in layer.incoming:
                self._trace(source)
            self.steps.append(_described(layer))
            if isinstance(layer, Standardize):
                self.normalizers.append(f"{name}/")
        else:  # what is learned can adapt to the network
            self.steps.append({"layer": "features", "shape": layer.output_shape})

    def join(self, first: "_Feed") -> None:
        """Shares the normalizers with the network's `first` user. It raises if the two differ."""
        network = self._use.network
        if first is not self:
            self._require_like(first)
            self._require_fixed_output()
            first._require_fixed_output()
        for ours, theirs in zip(self.normalizers, first.normalizers, strict=True):
            shared = first._member.prefixes.setdefault(theirs, f"{network}/{theirs}")
            if self._member.prefixes.setdefault(ours, shared) != shared:
                raise SpecError(
                    f"{show(network)} reads the normalizer {show(shared)}, but this member shares "
                    f"{show(self._member.prefixes[ours])} already; list this member first"
                )

    def _require_like(self, first: "_Feed") -> None:
        for ours, theirs in [(self.steps, first.steps), (self._layers, first._layers)]:
            if ours != theirs:
                cause = _differing_option(self._member, first._member)
                cause = cause or f"{_difference(ours, theirs)} in {show(first._member.name)}"
                raise SpecError(
                    f"the shared network {show(self._use.network)} must be fed alike by all its "
                    f"users, but {cause}"
                )

    def _require_fixed_output(self) -> None:
        """A model rewrites its last weights when it moves the scale of its outputs."""
        for name, meaning in meanings_of(self._member.graph, None, {}).items():
            if meaning.output_scale and name.startswith(self._use.prefix):
                raise SpecError(
                    f"{show(self._member.name)} normalizes its outputs, and so would rescale the "
                    f"last layer of {show(self._use.network)} for its other users too; "
                    "share only the layers before that"
                )


def _described(layer: Layer) -> dict[str, Any]:
    """A layer's type, shape and plain options."""
    options = {
        name: value
        for name, value in arguments_of(layer).items()
        if name != "name" and all(map(_is_function, leaves(value)))
    }
    return {"layer": type_name(type(layer)), "shape": layer.output_shape, **options}


def _is_function(value: object) -> bool:
    return callable(value) and not hasattr(value, "to_spec")


def _differing_option(member: Member, other: Member) -> str | None:
    """The first option by which the two feed their networks differently, and the way out."""
    our_call, their_call = as_call(member.model), as_call(other.model)
    for option, default in _FEEDING_OPTIONS.items():
        ours, theirs = our_call.get(option, default), their_call.get(option, default)
        if ours != theirs:
            way_out = "give both the same, or give one a network of its own"
            if option == "history":
                way_out += "; a critic has no history, but a policy takes `heads: {value: 1}`"
            found = f"{show(ours)} here, and {show(theirs)} in {show(other.name)}"
            return f"`{option}` is {found}; {way_out}"
    return None


def _difference(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> str:
    """The first difference between two lists of described layers, in words."""
    our_kinds, their_kinds = ([step["layer"] for step in steps] for steps in (ours, theirs))
    if our_kinds != their_kinds:
        return f"its input passes {show(our_kinds)} here, and {show(their_kinds)}"
    step, other = next(pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1])
    key = next(key for key in {**step, **other} if step.get(key) != other.get(key))
    found = f"{show(step.get(key))} here, and {show(other.get(key))}"
    return f"the {key} of {show(step['layer'])} is {found}"
