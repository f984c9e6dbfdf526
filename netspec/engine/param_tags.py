"""A model's `param_tags` option, which changes the tags that its layers gave their parameters."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from netspec.core.errors import SpecError, show, unknown

ParamTags = Mapping[str, Mapping[str, bool | None]]
"""For each pattern of parameter names, the tags to add (True), remove (False) or leave (None)."""

TagsByParam = Mapping[str, frozenset[str]]

# A pattern can give these only to a parameter whose layer did. So none makes a statistic trainable,
# or a bias regularizable.
_LAYERS_OWN = frozenset({"trainable", "regularizable"})


def retagged(declared: TagsByParam, patterns: ParamTags) -> TagsByParam:
    """Each parameter's tags, by its full name, after each pattern in turn."""
    tags = dict(declared)
    for pattern, changes in patterns.items():
        path = ("param_tags", pattern)
        matched = [name for name in tags if fnmatchcase(name, pattern)]
        if not matched:
            problem = unknown("parameter", pattern, tags)
            raise SpecError(f"the pattern matches nothing: {problem}", path)
        for tag, is_on in changes.items():
            if is_on:
                allowed = [x for x in matched if tag not in _LAYERS_OWN or tag in declared[x]]
                if not allowed:
                    problem = f"cannot make {show(matched)} {tag}"
                    raise SpecError(f"{problem}, since their own layers say otherwise", path)
                tags |= {name: tags[name] | {tag} for name in allowed}
                continue
            known = _LAYERS_OWN.union(*declared.values(), *tags.values())
            if tag not in known:
                raise SpecError(unknown("tag", tag, sorted(known)), path)
            if is_on is not None:
                tags |= {name: tags[name] - {tag} for name in matched}
    return tags
