"""What was done to a model's attributes after its constructor, in a form that a pickle holds."""

import warnings
from collections.abc import Callable
from typing import Any

from netspec.core import pickling, registry
from netspec.core.copies.birth import Birth, Change, living
from netspec.core.copies.contents import put, with_entries
from netspec.core.copies.sharing import unite
from netspec.core.copies.survey import Survey, Way, text
from netspec.core.errors import LoadError, NetspecError, printable, show
from netspec.core.stateful import identity, is_model, origin

Packed = tuple[bytes, list[Any], bytes]


def pack(model: Any, now: Survey, changes: list[Change], renewed: Callable[[Any], bool]) -> Packed:
    """What is `renewed` is named by the way to it, so it need not pickle. Other models are pickled whole, outside.

    A change that cannot be pickled is left out if no model is lost by that, as any other attribute is.
    """
    birth: Birth = origin(model).birth
    variables = {id(x): (other, name) for other in now.models.values() for name, x in other._made_variables().items()}

    def refer(value: Any) -> Any:
        if not isinstance(value, type) and renewed(value):
            return "renewed", birth.survey.way_to(value)
        if id(value) in variables:
            return "variable", refer(variables[id(value)][0]), variables[id(value)][1]
        return ("outside", pickling.packed(value)) if is_model(value) or _is_known_by_name(value, now) else None

    def fails(change: Change) -> bool:
        try:
            pickling.dumps(tuple(change), refer)
        except Exception as error:
            _leave_out(model, now, change, error)
            return True
        return False

    try:
        return *pickling.dumps([tuple(change) for change in changes], refer), birth.token
    except Exception:  # an object may refuse to be pickled with any error
        return *pickling.dumps([tuple(change) for change in changes if not fails(change)], refer), birth.token


def _is_known_by_name(value: Any, now: Survey) -> bool:
    """cloudpickle would take a script's class or function by value, and so a copy in this process would get another."""
    if not callable(value) or not hasattr(value, "__qualname__") or now.holds(value):
        return False
    is_local = "<" in value.__qualname__
    if isinstance(value, type):
        return is_local or value.__module__ == "__main__"
    return registry.name_of(value) is not None or (not is_local and getattr(value, "__module__", "") == "__main__")


def _leave_out(model: Any, now: Survey, change: Change, error: Exception) -> None:
    birth: Birth = origin(model).birth
    before = birth.survey.contents[identity(change.holder)]
    old = [before.attributes.get(change.attribute)] if change.attribute else before.items
    new = [change.value] if change.attribute else change.value
    were, are = [[identity(x) for x in values or () if now.holds(x) or birth.survey.holds(x)] for values in (old, new)]
    if were == are and change.attribute:
        return
    problem = f"cannot copy {place_of(model, change)}, where what does not pickle lies beside a model ({show(error)})"
    reached = Survey(new, lambda other: identity(other) in birth.parts).models.values()
    if were != are[: len(were)] or not all(birth.renews(now, other) for other in reached):
        raise NetspecError(f"{problem}; make that in the constructor, or keep the model apart from it") from error
    warnings.warn(f"{problem}; the copy has there what the constructor makes", stacklevel=2)


def place_of(model: Any, change: Change) -> str:
    way = origin(model).birth.survey.way_to(change.holder)
    mark = "/" if is_model(change.holder) else "."
    name = text((*way, mark + change.attribute) if change.attribute else way)
    return f"the attribute {printable(name)} of this {type(model).__name__}"


def apply(model: Any, packed: Packed) -> None:
    """Makes the changes to a model that is as its constructor left it."""

    def resolve(kind: str, value: Any, name: str = "") -> Any:
        if kind == "variable":
            return resolve(*value)._made_variables(make=True)[name]
        return made_at(model, value) if kind == "renewed" else pickling.unpacked(value)

    payload, references, token = packed
    source = living.get(token)
    for change in pickling.loads(payload, [resolve(*reference) for reference in references]):
        # What the constructor gave to the original too, such as a singleton, is not the copy's to change.
        if source is None or is_model(change[0]) or change[0] not in source.survey:
            put(*change)


def restore_constants(model: Any, stored: dict[Way, Any]) -> None:
    """Takes what `Birth.constants` gave, for a model that is as its constructor left it."""
    survey, made = origin(model).birth.survey, origin(model).birth.constants(model) if stored else {}
    for way in {way[:-1] for way in stored.keys() & made.keys() if repr(stored[way]) != repr(made[way])}:
        holder = survey.find(model, way)
        entries = {label: stored.get((*way, label), value) for label, value in survey.entries(holder).items()}
        unite(model, [(with_entries(holder, survey.contents[id(holder)], entries), holder)])


def made_at(model: Any, way: Way) -> Any:
    try:
        return origin(model).birth.survey.find(model, way)
    except KeyError:
        name = type(model).__name__
        raise LoadError(
            f"the stored {name} has {show(text(way))}, which its constructor no longer makes; has the class changed?"
        ) from None
