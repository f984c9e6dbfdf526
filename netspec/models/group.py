"""`Models`: an agent's models as one spec, one vector and one file.

The constructor builds each member as an ordinary model (`member_specs`), lays them all out in one
vector (`sharing`), and gives each a view of that in place of its own storage (`params.views`). The
members are the group's parts, so copies and files store them, and they store the values.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from netspec.copies.serializable import Serializable
from netspec.copies.stateful import total_length
from netspec.core import plain
from netspec.core.errors import NetspecError, SpecError, at
from netspec.core.kinds import Seed
from netspec.core.plain import Spec
from netspec.core.registry import register
from netspec.engine.powered import LayersPowered, graph_of, move_into
from netspec.models.member_specs import (
    COPY_OF,
    MemberSpecs,
    SharedNetworks,
    check_names,
    no_member,
    original_of,
    references,
)
from netspec.models.observer import Observer
from netspec.models.sharing import Member, Use, lay_out
from netspec.networks.network import Network
from netspec.params.joint import JointParameterized
from netspec.params.parameterized import Parameterized, given_by, note_given, storage_of, view_of
from netspec.params.storage import Storage
from netspec.params.transfer import pairs_that_fit
from netspec.params.views import Prefixes, StorageView, name_in_group
from netspec.spaces.env_spec import EnvSpecLike
from netspec.specs import limits
from netspec.support.arrays import Floats, backend_of

G = TypeVar("G", bound="Models")


class UnknownMemberError(NetspecError, KeyError):
    """A group has no member of this name."""

    __str__ = NetspecError.__str__


@register
class Models(JointParameterized):
    """A group of named models, such as an actor and its critics, with one flat parameter vector.

    Members can share networks, and can be target copies of each other. `agent["actor"]` is an
    ordinary model, and its `*_sym` methods accept either the group's `params` or its own.

    A parameter is named `<member>/...` or `<shared network>/...`. Each of those names is also a
    tag, and a member's tag includes the shared networks that it uses.

    Args:
        models: Each member's spec, by name. In it, the name of a shared network can be used
            wherever a network is expected. The spec `{copy_of: name}` makes a target network: a
            copy with separate weights that start out equal and are not trainable.
        env_spec: The default for members that need an `env_spec`.
        shared: The shared networks, by name.
        seed: Gives a different seed to each member that has none.
    """

    _inner_models = ("_members_by_name",)

    def __init__(
        self,
        models: MemberSpecs,
        *,
        env_spec: EnvSpecLike | None = None,
        shared: SharedNetworks | None = None,
        seed: Seed | None = None,
    ) -> None:
        Parameterized.__init__(self, seed)
        self.env_spec = env_spec
        members = _built_members(models, env_spec, shared or {}, seed)
        self._members_by_name = {member.name: member.model for member in members}
        self._shared_names = frozenset(shared or ())
        self.components = tuple(self._members_by_name.values())
        self._member_prefixes = {member.name: member.prefixes for member in members}
        self._original_by_copy = {x.name: x.original for x in members if x.original}
        self._storage = _common_storage(members)
        for member in members:
            with at("models", member.name):
                move_into(member.model, self._storage, member.prefixes)
        self._note_given_values(models)

        # Specs and pickles must hold each member's checked arguments, with their defaults.
        models = {name: _recorded(spec, self[name]) for name, spec in models.items()}
        Serializable.quick_init(self, locals())

    def _note_given_values(self, specs: Mapping[str, Spec]) -> None:
        """Notes which of the members' values came with `shared`, and which with `models`."""
        for name, member in self.items():
            spec = specs[original_of(name, specs)]
            shared_roles = references(spec).keys()
            note_given(member, "shared", given_by(member, shared_roles))
            note_given(member, "models", given_by(member, spec.keys() - shared_roles))

    def __getitem__(self, name: str) -> Any:
        if name not in self._members_by_name:
            raise UnknownMemberError(no_member(name, self._members_by_name, self._shared_names))
        return self._members_by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members_by_name)

    def __len__(self) -> int:
        return len(self._members_by_name)

    def items(self) -> list[tuple[str, Any]]:
        """Each member's name, and the member."""
        return list(self._members_by_name.items())

    def split(self, params: Any) -> list[Any]:
        """Splits the group's vector `params` into each member's vector, in the same framework."""
        backend = backend_of(params).on_device_of([params])
        layout = self._param_layout
        whole = layout.checked(params, layout, "params", backend.floats)
        return [view_of(member).layout.own_vector(whole, backend) for member in self.components]

    def update_normalizer(self, observations: Any, comm: Any = None) -> None:
        """Adds observations to the running statistics of the members, once for each normalizer.

        A `copy_of` member is skipped, since `soft_update` copies its original's statistics.
        """
        by_normalizer = {}
        for name, member in self.items():
            normalizer = member._l_normalizer if isinstance(member, Observer) else None
            if normalizer and name not in self._original_by_copy:
                own_name = graph_of(member).names[normalizer]
                by_normalizer[name_in_group(own_name, self._member_prefixes[name])] = member
        before = self.get_param_values()
        try:
            for member in by_normalizer.values():
                member.update_normalizer(observations, comm)
        except NetspecError:
            self.set_param_values(before)
            raise

    def clone(self: G, /, **overrides: Any) -> G:
        """An independent group with some arguments replaced. Each member keeps what still fits.

        A shared network keeps its values, whoever comes to use it. A new one has those of its
        first user's former network. A `copy_of` that is new starts equal to its original.
        """
        twin = super().clone(**overrides)
        if overrides:
            twin._take_shared_values(self, overrides)
        for name, original in twin._original_by_copy.items():
            was_its_copy = self._original_by_copy.get(name) == original
            if not was_its_copy or type(twin[name]) is not type(self[name]):
                twin[name].set_param_values(twin[original].get_param_values())
        return twin

    def _take_shared_values(self, source: "Models", overridden: Collection[str]) -> None:
        """Settles a clone's shared networks, over which each user has written its former values."""
        pairs = pairs_that_fit(self._param_layout, storage_of(source).layout)
        given = set()
        for name, member in self.items():
            ours = view_of(member).layout
            given |= {ours.in_group[own].name for own in given_by(member, overridden)}
            if name in source:
                theirs = view_of(source[name]).layout
                for own in pairs_that_fit(ours, theirs):
                    pairs.setdefault(ours.in_group[own].name, theirs.in_group[own].name)

        # Weights that an output normalizer scales have one user, which has kept the two together.
        scaled = {name for name, meaning in self._param_meanings.items() if meaning.output_scale}
        shared = {name for name in pairs if name.partition("/")[0] not in self._members_by_name}
        pairs = {name: pairs[name] for name in sorted(shared - given - scaled)}
        self.set_param_dict(self._values_from(source, pairs), strict=False)

    def _length_of_repeats(self) -> int:
        return total_length(self.components) - self._param_layout.size

    def _members_with_prefixes(self) -> list[tuple[Parameterized, Prefixes]]:
        return [
            (self._members_by_name[name], prefixes)
            for name, prefixes in self._member_prefixes.items()
        ]


def _built_members(
    specs: Mapping[str, Spec], env_spec: object, shared: Mapping[str, Network], seed: int | None
) -> list[Member]:
    check_names(specs, shared)
    originals = {name: original_of(name, specs) for name in specs}
    members = {}
    layer_count = 0
    # The copies come last, so that an error in a spec names the member that has it.
    for name in sorted(specs, key=lambda name: originals[name] != name):
        spec = specs[originals[name]]
        with at("models", name):
            model = _build(spec, env_spec, shared, _seed_for(name, seed))
            layer_count += len(graph_of(model).layers)
            if layer_count > limits.GROUP_LAYERS:
                raise SpecError(f"more than the limit of {limits.GROUP_LAYERS:,} layers in a group")
        if originals[name] == name:
            members[name] = Member(name, model, _uses(spec, shared))
        else:
            members[name] = Member(name, model, [], originals[name])
    return [members[name] for name in specs]


def _seed_for(name: str, seed: int | None) -> int | None:
    """A member's seed depends on its name, so it stays when other members come and go."""
    if seed is None:
        return None
    sequence = np.random.SeedSequence(seed, spawn_key=(2, zlib.crc32(name.encode())))
    return int(sequence.generate_state(1)[0])


def _build(
    spec: Spec, env_spec: object, shared: Mapping[str, Network], seed: int | None
) -> LayersPowered:
    """An ordinary model, with what its spec leaves to the group."""
    signature = plain.signature_of(plain.class_of(spec, LayersPowered))
    filled = spec | {role: shared[name] for role, name in references(spec).items()}
    for key, value in [("env_spec", env_spec), ("seed", seed)]:
        is_taken = key in signature.parameters or (key == "seed" and signature.var_keyword)
        if is_taken and value is not None and spec.get(key) is None:
            filled[key] = value
    cls, arguments = plain.read_call(filled, LayersPowered)
    args, kwargs = signature.unbind(arguments)
    model: LayersPowered = cls(*args, **kwargs)
    try:
        storage_of(model)
    except NetspecError as error:  # it is a network with no input shape
        raise SpecError(str(error)) from None
    return model


def _uses(spec: Spec, shared: Mapping[str, Network]) -> list[Use]:
    return [
        Use(network, role, prefix=f"{shared[network].name or role}/")
        for role, network in references(spec).items()
    ]


def _recorded(spec: Spec, model: LayersPowered) -> Spec:
    """The member's call, without what it got from the group."""
    if COPY_OF in spec:
        return spec
    call = plain.as_call(model) | references(spec)
    for key in ("env_spec", "seed"):
        if spec.get(key) is None:
            call.pop(key, None)
    return call


def _common_storage(members: list[Member]) -> Storage:
    """A storage that starts from the members' values. A shared network has its first user's."""
    layout = lay_out(members)
    own = {member.name: storage_of(member.model) for member in members}
    for storage in own.values():  # a pickle may have brought some members before their group
        if isinstance(storage, StorageView) and storage.group.layout.records == layout.records:
            return storage.group
    names = {member.name: member.names_in_group for member in members}
    originals = {member.name: member.original for member in members}

    def initialize(views: dict[str, Floats]) -> None:
        for name in reversed(own):
            if not originals[name]:
                values = own[name].layout.views(own[name].peek())
                for in_group, value in zip(names[name], values.values(), strict=True):
                    views[in_group][...] = value
        for name, original in originals.items():
            if original:
                for in_group, source in zip(names[name], names[original], strict=True):
                    views[in_group][...] = views[source]

    storage = Storage(layout, initialize)
    storage.written = any(one.written for one in own.values())
    return storage
