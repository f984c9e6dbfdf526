"""The `models` and `shared` arguments of a group: reading, recording and writing them.

A member's spec is an ordinary model's, but for three things: it may leave `env_spec` and `seed` to
the group, it may give a shared network's name where a network goes, and it may be just `copy_of`.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, get_args

from netspec.core import plain, registry
from netspec.core.errors import SpecError, at, expected, show, unknown
from netspec.core.kinds import NAME, Kind, is_list, mapping_of, means_none
from netspec.core.plain import Spec
from netspec.engine.powered import LayersPowered
from netspec.layers import Layer
from netspec.models.sharing import RESERVED_TAGS
from netspec.networks.network import NetworkLike
from netspec.specs import limits
from netspec.specs.parameters import is_network

COPY_OF = "copy_of"
_NETWORK: Kind = get_args(NetworkLike)[1]


def references(spec: Spec) -> dict[str, str]:
    """The shared networks that a member's spec names, by the argument that takes each."""
    return {
        key: value
        for key, value in spec.items()
        if is_network(str(key)) and isinstance(value, str) and not means_none(value)
    }


def no_member(name: str, members: Collection[str], shared: Collection[str]) -> str:
    """The message that a group has no member of this name."""
    if name in shared:
        return (
            f"{show(name)} is a shared network, which exists only inside the members that use it; "
            f"expected one of {', '.join(members)}"
        )
    return unknown("member", name, members)


def original_of(name: str, specs: Mapping[str, Spec]) -> str:
    """The member with a spec of its own that `name` is a copy of, at any remove; or `name`."""
    trail = [name]
    while COPY_OF in specs[trail[-1]]:
        source = specs[trail[-1]][COPY_OF]
        path = ("models", trail[-1], COPY_OF)
        if source in trail:
            cycle = [*trail[trail.index(source) :], source]
            raise SpecError(f"the copies form a cycle: {' <- '.join(map(show, cycle[:20]))}", path)
        trail.append(source)
    return trail[-1]


def check_names(specs: Mapping[str, Spec], shared: Mapping[str, Any]) -> None:
    """Raises for a name that cannot be a tag, stands twice, is unknown, or is unused."""
    if not 0 < len(specs) <= limits.MEMBERS:
        problem = f"expected from 1 to {limits.MEMBERS:,} members, found {len(specs):,}"
        raise SpecError(problem, ("models",))
    for argument, names in [("shared", shared), ("models", specs)]:
        for name in names:
            with at(argument, name):
                if not re.fullmatch(r"[\w-]+", name):
                    raise expected("a name of letters, digits, _ and -", name)
                if name in RESERVED_TAGS:
                    raise SpecError("this name is to be a tag, so it cannot be one of netspec's")
    used: set[str] = set()
    for name, spec in specs.items():
        if name in shared:
            raise SpecError("a shared network has this name too; rename one", ("models", name))
        with at("models", name):
            _check_references(spec, specs, shared)
        used.update(references(spec).values())
    for name in shared:
        if name not in used:
            problem = f"no member uses it; remove it, or give one `feature_network: {name}`"
            raise SpecError(problem, ("shared", name))


def _check_references(spec: Spec, members: Collection[str], shared: Collection[str]) -> None:
    """Raises unless each name in a member's spec is known, and stands where it can."""
    if COPY_OF in spec and spec[COPY_OF] not in members:
        raise SpecError(no_member(spec[COPY_OF], members, shared), (COPY_OF,))
    for role, network in references(spec).items():
        if network not in shared:
            raise SpecError(unknown("shared network", network, shared), (role,))
    for role, layers in spec.items():
        if is_network(str(role)) and is_list(layers):
            for index, layer in enumerate(layers):
                if isinstance(layer, str) and layer in shared and not _is_layer_type(layer):
                    raise SpecError(
                        f"a shared network's name must be the whole argument, as in `{role}: "
                        f"{layer}`; put further layers in the member's next network",
                        (role, index),
                    )


def _is_layer_type(name: str) -> bool:
    """A bare name in a list of layers may be a type, such as `flatten`."""
    try:
        registry.find_class(name, Layer)
    except SpecError:
        return False
    return True


def _to_member_spec(value: Any) -> Spec:
    if isinstance(value, LayersPowered):
        hint = "a group builds its members; JointParameterized joins models that exist"
        raise expected("a model's spec", value, hint)
    if not isinstance(value, Mapping):
        raise expected("a model's spec, or {copy_of: a member's name}", value)
    if COPY_OF not in value:
        if "type" not in value:
            raise SpecError(
                f"the key `type` is missing, or for a copy of another member, `{COPY_OF}`; "
                f"found the keys {show(list(value))}"
            )
        return dict(value)
    for key in value:
        if key != COPY_OF:
            raise SpecError("a copy has its original's options, and none of its own", (str(key),))
    with at(COPY_OF):
        return {COPY_OF: NAME.convert(value[COPY_OF])}


def _dump_member(call: Spec) -> Spec:
    return dict(call) if COPY_OF in call else plain.dump_call(call)


def _by_name(item: Kind, what: str) -> Kind:
    """`mapping_of(item)`, which records and writes each entry as `item` does."""

    def each(function: Any) -> Any:
        return function and (lambda entries: {key: function(x) for key, x in entries.items()})

    return replace(mapping_of(item, what), dump=each(item.dump), record=each(item.record))


_MEMBER = Kind(_to_member_spec, {"$ref": "#/$defs/member"}, _dump_member)
MemberSpecs = Annotated[Mapping[str, Any], _by_name(_MEMBER, "a mapping of names to models' specs")]
SharedNetworks = Annotated[Mapping[str, Any], _by_name(_NETWORK, "a mapping of names to networks")]
