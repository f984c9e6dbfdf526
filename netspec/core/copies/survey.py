"""Everything that an object can reach, and which of it leads to a model."""

import collections
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from netspec.core.copies.contents import ATOMS, Content, content_of, is_code, labelled
from netspec.core.stateful import identity, is_model, origin

_NUMBERS = (np.ndarray, np.generic)

Way = tuple[str, ...]
"""The labels that lead from the root to an object."""


class Survey:
    """A snapshot of all that `root` can reach, through any container, breadth first.

    It does not look into a model for which `enters` is false, nor into a function that a model was given: that is code,
    and travels as code. A root that `is_bare` is known to hold no model.

    Attributes:
        models: Each model reached, by `identity`, the root first.
        contents: What each object that was looked into held.
    """

    def __init__(self, root: Any, enters: Callable[[Any], bool] = lambda model: True, is_bare: bool = False) -> None:
        self._top = identity(root)
        self._values: dict[int, Any] = {self._top: root}
        self._parents: dict[int, list[int]] = {self._top: []}
        self._labels: dict[int, dict[str, Any]] = {}
        self._backwards: dict[int, dict[int, str]] = {}
        self.models: dict[int, Any] = {}
        self.contents: dict[int, Content] = {}
        if is_bare:
            self.models[self._top], self.contents[self._top] = root, Content({})
        else:
            self._walk(enters)
        self._holders = self.leading_to(self.models)

    def _walk(self, enters: Callable[[Any], bool]) -> None:
        values, parents, given = self._values, self._parents, set[int]()
        # Functions come last, so that a model is named by the data that holds it.
        data, code = collections.deque([self._top]), collections.deque[int]()
        while data or code:
            key = (data or code).popleft()
            if is_model(value := values[key]):
                self.models[key] = value
                if key != self._top and not enters(value):
                    continue
                given.update(id(x) for x in leaves(vars(value).get("_init_arguments")) if is_code(x))
            if key in given or (content := content_of(value)) is None:
                continue
            self.contents[key] = content
            for child in content:
                if type(child) not in ATOMS and not (type(child) is tuple and _is_row(child)):
                    if (other := identity(child)) not in values:
                        values[other], parents[other] = child, []
                        (code if callable(child) and is_code(child) else data).append(other)
                    parents[other].append(key)

    def release_root(self) -> None:
        """Lets the root keep this survey, and still be freed as soon as it is dropped."""
        self._values[self._top] = None
        del self.models[self._top]

    def __contains__(self, value: Any) -> bool:
        return identity(value) in self._values

    def holds(self, value: Any) -> bool:
        """Whether `value` is a model, or leads to one."""
        return identity(value) in self._holders

    def leading_to(self, keys: Iterable[int]) -> set[int]:
        """These identities, and those of all that leads to them."""
        found = set(pending := list(keys))
        for key in pending:
            new = set(self._parents[key]) - found
            found |= new
            pending += new
        return found

    def holders(self) -> list[Any]:
        return [value for key, value in self._values.items() if key in self._holders]

    def entries(self, value: Any) -> dict[str, Any]:
        """What `value` held, by label."""
        return self._entries(identity(value))

    def _entries(self, key: int) -> dict[str, Any]:
        if key not in self._labels:
            self._labels[key] = labelled(self._values[key], self.contents[key], _rank) if key in self.contents else {}
        return self._labels[key]

    def way_to(self, value: Any) -> Way:
        key, way = identity(value), []
        while key != self._top:
            parent = self._parents[key][0]
            if parent not in self._backwards:
                self._backwards[parent] = {identity(x): label for label, x in reversed(self._entries(parent).items())}
            way.append(self._backwards[parent].get(key, "[key]"))
            key = parent
        return tuple(reversed(way))

    def find(self, root: Any, way: Way) -> Any:
        """What lies at the end of `way`. It raises `KeyError` if nothing does."""
        for label in way:
            root = self.entries(root)[label]
        return root


def text(way: Way) -> str:
    """A way as it stands in messages and in tensors' names, such as `critics[1]/target`."""
    return "".join(way).removeprefix("/")


def leaves(nest: Any) -> Iterator[Any]:
    """What nested lists, tuples and dicts hold, but for numbers and text."""
    if type(nest) in (list, tuple, dict):
        for item in nest.values() if type(nest) is dict else nest:
            yield from leaves(item)
    elif type(nest) not in ATOMS:
        yield nest


def _is_row(items: tuple[Any, ...]) -> bool:
    """Whether it holds only numbers, as each of a replay memory's transitions does. Such a one is passed over."""
    return all(type(x) in ATOMS or (isinstance(x, _NUMBERS) and not x.dtype.hasobject) for x in items)


def _rank(item: Any) -> tuple[float, str]:
    """A set has no order of its own, so its items go by the age of the newest model that each leads to."""
    models = () if type(item) in ATOMS else Survey(item, lambda model: False).models.values()
    serials = [origin(item).serial] if is_model(item) else [origin(model).serial for model in models]
    return max(serials, default=math.inf), "" if serials else repr(item)
