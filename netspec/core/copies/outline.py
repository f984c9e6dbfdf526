"""An object's models by name, for the forms that run no code, and whether its spec alone would bring them all back."""

import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

from netspec.core.alike import alike, made_alike
from netspec.core.copies.birth import unharmed
from netspec.core.copies.contents import ABSENT, ATOMS, is_code
from netspec.core.copies.sharing import unite
from netspec.core.copies.survey import Survey, Way, text
from netspec.core.errors import NetspecError, printable
from netspec.core.pickling import snapshot
from netspec.core.stateful import identity, is_model, origin


class Outline:
    """All that `root` holds.

    Attributes:
        models: Each once, by the prefix of its tensors' names: "" for the root, else such as `critics[1]/`.
    """

    def __init__(self, root: Any) -> None:
        self._root, self._survey = root, Survey(root)
        ways = ((text(self._survey.way_to(model)), model) for model in self._survey.models.values())
        self.models: dict[str, Any] = {name and f"{name}/": model for name, model in ways}

    def aliases(self) -> list[list[list[str]]]:
        """Each further way to a model, beside its first. A spec would build two models there."""
        survey, found = self._survey, []
        for holder in survey.holders():
            way = survey.way_to(holder)
            for label, model in survey.entries(holder).items():
                # A label in brackets is an argument that is an attribute too.
                if is_model(model) and not any(step.startswith("/(") for step in (*way, label)):
                    found.append([list(survey.way_to(model)), [*way, label]])
        return [pair for pair in found if pair[0] != pair[1]]

    def unite(self, aliases: Iterable[Any]) -> None:
        """Makes one model of each pair. The outline is out of date after that."""
        pairs = [[self._find(tuple(way)) for way in pair] for pair in aliases]
        unite(self._root, [(kept, other) for kept, other in pairs if is_model(kept) and made_alike(kept, other)])

    def _find(self, way: Way) -> Any:
        try:
            return self._survey.find(self._root, way)
        except KeyError:  # a function that was attached later led there
            return None

    def require_constructed(self, matters: Callable[[Any], bool]) -> None:
        """Raises unless the constructor would put a model like each one that `matters` in the same place."""
        births = [origin(model).birth for model in self.models.values()]
        comparison = _Comparison(self._survey, matters, set().union(*(birth.links for birth in births if birth)))
        if (way := comparison.first_difference(self._root)) is not None:
            raise NetspecError(
                f"the attribute {printable(text(way))} of this {type(self._root).__name__} was changed after "
                "construction, so its spec would not bring that back; make it in the constructor and set its values, "
                "hold it outside this object, or use pickle"
            )


class _Comparison:
    """Walks what a constructor left and what is there now, side by side."""

    def __init__(self, now: Survey, matters: Callable[[Any], bool], links: Collection[tuple[int, str]]) -> None:
        self._now, self._matters, self._links = now, matters, links
        self._leading = now.leading_to(key for key, model in now.models.items() if matters(model))

    def first_difference(self, root: Any) -> Way | None:
        roots, self._matched = {identity(root): root}, set[int]()
        self._later: list[tuple[Any, Way]] = []
        for model in (pending := [root]):
            older: list[Any] = []
            if hasattr(model, "_init_arguments") and (way := self._compare(model, older)) is not None:
                return way
            pending += [roots.setdefault(identity(x), x) for x in older if identity(x) not in roots]
            self._matched.update(roots)
        for value, way in self._later:  # these may come and go, unless one is all that holds a model
            if any(key in self._leading - self._matched for key in Survey(value).models):
                return way
        return None

    def _compare(self, model: Any, older: list[Any]) -> Way | None:
        first = model if origin(model).birth and origin(model).birth.known else _constructed_like(model)
        birth, now, pairs = origin(first).birth, self._now, dict[int, int]()
        then, taken = birth.survey, set[int]()
        own = [identity(first)] if self._matters(model) else []
        kept = (key for key, x in then.models.items() if self._matters(x) or key in self._leading - birth.parts.keys())
        leading = then.leading_to([*own, *kept])
        pending: list[tuple[Any, Any, Way, bool]] = [(first, model, now.way_to(model), False)]
        for old, new, way, relabelled in pending:
            a, b = identity(old), identity(new)
            if is_model(old) and a != b and (relabelled or not made_alike(old, new)):
                return way
            if pairs.get(a) == b:
                continue
            if a in pairs or b in taken or type(old) is not type(new):
                return way
            pairs[a] = b
            taken.add(b)
            if is_model(old) and a != identity(first) and a not in birth.parts:
                older.append(new)
                continue
            were, are = then.entries(old), now.entries(new)
            was = [label for label, x in were.items() if identity(x) in leading]
            for label in (label for label, x in are.items() if identity(x) in self._leading and label not in was):
                if not is_code(are[label]) and (b, label[1:]) not in self._links:
                    return (*way, label)
                self._later.append((are[label], (*way, label)))
            if isinstance(old, dict) and was != [label for label in are if label in was]:
                return way
            # What lies beside a model may say which it is, as in a list of pairs.
            beside = () if is_model(old) else (were.keys() | are.keys()) - set(was)
            relabelled = relabelled or not all(_same(were.get(x, ABSENT), are.get(x, ABSENT)) for x in beside)
            pending += [(were[label], are.get(label), (*way, label), relabelled) for label in was]
        self._matched |= taken
        return None


def _constructed_like(model: Any) -> Any:
    """For a model that its own `__setstate__` filled, only a new one can show what the constructor makes."""
    with unharmed(model._init_arguments):
        (new := object.__new__(type(model)))._construct(snapshot(model._init_arguments))
    return new


def _same(old: Any, new: Any) -> bool:
    return alike(old, new) if type(old) in ATOMS else old is new


def models_of_new(root: Any) -> dict[str, Any]:
    """`Outline(root).models`, for an object that has only just been made."""
    birth = is_model(root) and origin(root).birth
    return {"": root} if birth and birth.is_bare else Outline(root).models


def warn_of_fresh(models: dict[str, Any]) -> None:
    """For models that a constructor makes, and of which what was stored says nothing."""
    if names := [name.removesuffix("/") for name, model in models.items() if model._vector_length()]:
        warnings.warn(
            f"nothing was stored for {printable(', '.join(names))}, so the values there are not the stored object's; "
            "its class has changed, or an earlier netspec did not find them",
            stacklevel=3,
        )
