"""The `models` and `shared` arguments of a group: reading, recording and writing them.

A member's spec is an ordinary model's, but for three things: it may leave `env_spec` and `seed` to
the group, it may give a shared network's name where a network goes, and it may be just `copy_of`.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, get_args

from netspec.core import plain
from netspec.core.errors import SpecError, at, expected, show, unknown
from netspec.core.kinds import NAME, Kind, mapping_of, means_none
from netspec.core.plain import Spec
from netspec.engine.powered import LayersPowered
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


def original_of(name: str, specs: Mapping[str, Spec]) -> str:
    """The member with a spec of its own that `name` is a copy of, at any remove; or `name`."""
    trail = [name]
    while COPY_OF in specs[trail[-1]]:
        source = specs[trail[-1]][COPY_OF]
        path = ("models", trail[-1], COPY_OF)
        if source not in specs:
            raise SpecError(unknown("member", source, specs), path)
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
    used = set()
    for name, spec in specs.items():
        if name in shared:
            raise SpecError("a shared network has this name too; rename one", ("models", name))
        for role, network in references(spec).items():
            if network not in shared:
                raise SpecError(unknown("shared network", network, shared), ("models", name, role))
            used.add(network)
    for name in shared:
        if name not in used:
            problem = f"no member uses it; remove it, or give one `feature_network: {name}`"
            raise SpecError(problem, ("shared", name))


def _to_member_spec(value: Any) -> Spec:
    if isinstance(value, LayersPowered):
        hint = "a group builds its members; JointParameterized joins models that exist"
        raise expected("a model's spec", value, hint)
    if not isinstance(value, Mapping):
        raise expected("a model's spec, or {copy_of: a member's name}", value)
    if COPY_OF not in value:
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
