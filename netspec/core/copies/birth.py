"""What a constructor left, and how an object differs from that now.

A copy runs the constructor again, since only that can reopen a file or rebuild a closure. So all that a copy must be
told is the state of the models that the constructor made, and the changes since.
"""

import contextlib
import copy
import functools
import os
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from netspec.core.copies.contents import ABSENT, ATOMS, Content, content_of, is_code, is_data, is_frozen, put
from netspec.core.copies.survey import Survey, leaves
from netspec.core.stateful import Stateful, identity, is_model, origin


class Change(NamedTuple):
    """The arguments of a `put`."""

    holder: Any
    attribute: str | None
    value: Any


class Birth:
    """A model as its constructor left it.

    Args:
        namespace: The constructor's globals. What it took from there, it did not make. None if no constructor ran.

    Attributes:
        is_bare: Whether it was known to hold no model.
        known: Whether a constructor ran. If not, this is only the model as it was first seen.
        parts: The models that the constructor made, by `identity`.
        links: The attributes of older models, as `(identity, name)`, to which it gave this model or a part.
        digests: By `id`, what tells whether an array that lies beside a model has been written to.
    """

    def __init__(self, model: Any, namespace: dict[str, Any] | None) -> None:
        serial = origin(model).serial
        # netspec's own classes keep their models in the open, so most need no closer look.
        self.is_bare = type(model).__module__.startswith("netspec.") and not _has_parts(model)
        self.survey = survey = Survey(model, lambda other: origin(other).serial > serial, self.is_bare)
        survey.release_root()
        self.parts = {key: part for key, part in survey.models.items() if key in survey.contents}
        self._given = {identity(value) for value in leaves(model._init_arguments)}
        older = survey.models.keys() - self.parts.keys()
        self._taken = older | {id(value) for value in _shared_by(type(model), namespace)} & survey.contents.keys()
        # What is not this model's own, but was told of it, is a registry of the process. Each copy signs in by itself.
        back = survey.leading_to([identity(model)]) - {identity(model), *survey.models}
        others = back & survey.leading_to(older - self._given)
        hubs = (x for x in survey.contents[identity(model)] if id(x) in others and not is_data(x) and not is_code(x))
        self._given |= (self._taken & back) | set(map(id, hubs))
        self.known = namespace is not None
        self.links = {
            (key, name)
            for key in older
            for name, value in (content_of(survey.models[key]) or Content({})).attributes.items()
            if is_model(value) and origin(value).serial >= serial
        }
        self.digests = {} if self.is_bare else {id(x): _digest(x) for x in self.owned(model, survey) if _is_numbers(x)}

    @functools.cached_property
    def token(self) -> bytes:
        """Its key in `living`."""
        living[token := os.urandom(8)] = self
        return token

    def look_again(self, model: Any) -> Survey:
        return Survey(model, lambda other: identity(other) in self.parts)

    def renews(self, now: Survey, value: Any) -> bool:
        """Whether the constructor, run again, gives a counterpart of `value` that belongs to the copy."""
        key, then = identity(value), self.survey
        if value not in then or key in self._given or not (then.holds(value) or now.holds(value)):
            return value in then
        inner = then.contents.get(key, ()) if is_frozen(value) else ()
        return key not in self._taken and all(type(x) in ATOMS or self.renews(now, x) for x in inner)

    def owned(self, model: Any, now: Survey) -> list[Any]:
        """The model, its parts, all that leads from them to a model, and the plain containers within that."""
        return _within(model, self.survey, now, self._given | self._taken)

    def changes(self, model: Any, now: Survey) -> list[Change]:
        """What turns a newly made model into this one."""
        renews, found = functools.partial(self.renews, now), list[Change]()
        for holder in filter(renews, self.owned(model, now)):
            found += _differences(holder, self.survey, now, renews)
            if _is_numbers(holder) and _digest(holder) != self.digests.get(id(holder)):
                found.append(Change(holder, None, holder.copy()))
        # A part may be cloned by its owner's constructor, and that owner cannot be copied yet.
        unfinished = now.leading_to(key for key, other in now.models.items() if origin(other).constructing)
        return [x for x in found if not (is_model(x.holder) and identity(x.value) in unfinished)]

    def constants(self, model: Any) -> dict[Any, Any]:
        """The numbers and text that the constructor put beside a model, by way. It may have drawn them at random."""
        survey = self.survey
        holders = (x for x in self.owned(model, survey) if is_data(x) and survey.holds(x) and not is_model(x))
        return {
            (*survey.way_to(holder), label): value
            for holder in holders
            for label, value in survey.entries(holder).items()
            if type(value) in ATOMS
        }


living = weakref.WeakValueDictionary[bytes, Birth]()


def _has_parts(model: Any) -> bool:
    firsts = [x[0] if type(x) is tuple and x else x for x in vars(model).values()]
    return any(isinstance(x, Stateful) and not x._stateless for x in firsts)


def _shared_by(cls: type, namespace: dict[str, Any] | None) -> list[Any]:
    scopes = [vars(base) for base in cls.__mro__ if not base.__module__.startswith(("netspec.", "builtins"))]
    return [value for scope in (*scopes, namespace or {}) for value in list(scope.values())] if scopes else []


def _is_numbers(value: Any) -> bool:
    return type(value) is np.ndarray and not value.dtype.hasobject and value.flags.writeable


def _digest(array: Any) -> tuple[Any, ...]:
    return array.shape, zlib.crc32(array.tobytes())


def _within(root: Any, then: Survey, now: Survey, apart: set[int]) -> list[Any]:
    found, seen = [root], {identity(root), *apart}
    for holder in found:
        for child in now.contents.get(identity(holder), ()):
            wanted = now.holds(child) or then.holds(child) or (is_data(child) and not is_model(holder))
            if wanted and identity(child) not in seen:
                seen.add(identity(child))
                found.append(child)
    return found


def _differences(holder: Any, then: Survey, now: Survey, renews: Callable[[Any], bool]) -> Iterator[Change]:
    def same(old: Any, new: Any) -> bool:
        if type(new) in ATOMS:
            return old is new or (type(old) is type(new) and old == new)
        return identity(old) == identity(new) and (not now.holds(new) or renews(new))

    before, after = then.contents.get(identity(holder)), now.contents.get(identity(holder))
    if before is None or after is None or is_frozen(holder):
        return
    for name in before.attributes | after.attributes:
        old, new = before.attributes.get(name, ABSENT), after.attributes.get(name, ABSENT)
        # A model's other attributes come from its constructor alone.
        if not same(old, new) and (then.holds(old) or now.holds(new) or not is_model(holder)):
            yield Change(holder, name, new)
    were, are = before.items or [], after.items or []
    if len(were) != len(are) or not all(map(same, were, are)):
        yield Change(holder, None, are)


@contextlib.contextmanager
def unharmed(arguments: Any) -> Iterator[None]:
    """Undoes what the block does to the models among `arguments`, which are exact copies already."""
    models = [x for x in leaves(arguments) if not is_code(x)]
    # One that is still on its way in a pickle has no state yet.
    before = Survey(models, lambda model: origin(model).birth is not None or not hasattr(model, "to_spec"))
    states = [(x, copy.deepcopy(x._get_state())) for key, x in before.models.items() if key in before.contents]
    yield
    after = Survey(models, lambda model: identity(model) in before.contents)
    for holder in filter(before.holds, _within(models, after, before, set())):
        for change in _differences(holder, after, before, lambda x: True):
            if change.value is not ABSENT:
                put(*change)
    for model, state in states:
        model._set_state(state)
