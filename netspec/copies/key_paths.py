"""Walks through all that an object holds, and names each place in the same way in every process.

A key path is a tuple of labels. A label is `/name` for a model's attribute or argument, `.name` for
another object's attribute, and `[key]` for an item. So `agent.critics["q"].target` is at
`("/critics", "[q]", "/target")`. Stored files hold these labels: their spelling must not change.

A model is a `Stateful` with state beyond its arguments, such as a policy. A holder is any object
that refers to others, and a place is where a path ends.
"""

import collections
import enum
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from netspec.copies.attributes import own_attributes, set_attribute
from netspec.copies.contents import content_of, is_bulk, is_code, is_flat_data
from netspec.copies.origins import KeyPath, origin
from netspec.copies.stateful import arguments_of, identity, is_model
from netspec.core.nests import ATOMS, leaves


def walk(
    root: object, enters: Callable[[Any], bool] = lambda value: True
) -> Iterator[tuple[KeyPath, Any]]:
    """Everything that `root` holds, at any depth, with the path to it. Nearer things come first.

    An object in several places is yielded for each. It is looked into only once, and only if
    `enters(value)` is true. Functions are looked into last, so that a model's first path leads
    through attributes and containers, and not through a closure.
    """
    seen = {identity(root): root}  # which keeps each alive, so that no id is used twice
    data: collections.deque[tuple[KeyPath, object]] = collections.deque([((), root)])
    code: collections.deque[tuple[KeyPath, object]] = collections.deque()
    while data or code:
        holder_path, holder = (data or code).popleft()
        for label, value in children(holder).items():
            path = (*holder_path, label)
            yield path, value
            if type(value) not in ATOMS and identity(value) not in seen and enters(value):
                seen[identity(value)] = value
                queue = code if is_code(value) else data
                queue.append((path, value))


def is_no_model(value: object) -> bool:
    """For a `walk` that stops at other models."""
    return not is_model(value)


def is_no_model_or_bulk(value: object) -> bool:
    """For a `walk` that stops at other models and at long collections of data."""
    return not is_model(value) and not is_bulk(value)


def children(holder: object) -> dict[str, Any]:
    """What an object holds directly, by label: `children({"a": 1})` is `{"[a]": 1}`."""
    content = content_of(holder)
    prefix = "/" if is_model(holder) else "."
    labelled = {}
    shadowed = {}  # an argument with an attribute of the same name is labelled `/(name)`
    for name, value in content.fixed.items():
        if name in content.attributes:
            shadowed[f"{prefix}({name})"] = value
        else:
            labelled[prefix + name] = value
    for name, value in content.attributes.items():
        labelled[prefix + format_key(name)] = value
    return labelled | _labelled_items(holder, content.items or []) | shadowed


def follow(root: object, path: KeyPath) -> Any:
    """What lies at the end of `path`. It raises `KeyError` if nothing does."""
    for label in path:
        root = children(root)[label]
    return root


def put(holder: Any, label: str, value: object) -> None:
    """Sets one attribute or item by its label: `put(d, "[a]", 2)` does `d["a"] = 2`.

    The holder must be mutable.
    """
    content = content_of(holder)
    if not label.startswith("["):
        names = {format_key(name): name for name in content.attributes}
        set_attribute(holder, names.get(label[1:], label[1:]), value)
        return
    items = content.items or []
    position = list(_labelled_items(holder, items)).index(label)
    # A dict's items are its keys and values in turn.
    key = items[2 * position] if isinstance(holder, dict) else position
    holder[key] = value


def models_in(root: object) -> dict[KeyPath, Any]:
    """Each model that `root` is or holds, under the shortest path to it.

    A function among a model's arguments is pickled as code, so it is not searched.
    """
    if is_model(root) and _holds_no_model(root):  # the usual case, a policy, needs no walk
        return {(): root}
    models: dict[KeyPath, Any] = {}
    seen: set[int] = set()
    given_code: set[int] = set()

    def enters(value: object) -> bool:
        return id(value) not in given_code and not is_flat_data(value)

    for path, value in itertools.chain([((), root)], walk(root, enters)):
        if is_model(value) and identity(value) not in seen:
            seen.add(identity(value))
            models[path] = value
            given_code.update(map(id, filter(is_code, leaves(arguments_of(value)))))
    return models


def _holds_no_model(model: object) -> bool:
    """A quick check that a model cannot hold another. False means only that it may.

    It is true if each argument is code or a stateless object such as a space, there is no attribute
    of the user's, and the constructor passed nothing to `construction.tie`.
    """
    arguments = leaves(arguments_of(model))
    if not all(is_code(x) or getattr(x, "_stateless", False) for x in arguments):
        return False
    return not origin(model).ties and not own_attributes(model)


# Labels


def attribute_path(name: str) -> KeyPath:
    """The path from a model to one of its attributes."""
    return (f"/{format_key(name)}",)


def format_path(path: KeyPath) -> str:
    """A path as it stands in messages and in tensors' names, such as `critics[1]/target`."""
    return "".join(path).removeprefix("/")


def format_key(key: object) -> str:
    """A key or a name as it stands in a label: a word as it is, and anything else by its `repr`."""
    if not isinstance(key, str) or key in ("None", "True", "False"):
        return repr(key)
    return key if re.fullmatch(r"[^\W\d][\w-]*", key) else repr(key)


def _labelled_items(holder: object, items: list[Any]) -> dict[str, Any]:
    """The items of a `Content` by label: `[0]` in a list or a set, `[a]` for a dict's key "a".

    A key that no label can spell goes by its position: `[#0]` is the first value, and `[key #0]` is
    its key.
    """
    if isinstance(holder, set | frozenset):
        items = sorted(items, key=order_in_a_set)
    if not isinstance(holder, dict):
        return {f"[{i}]": item for i, item in enumerate(items)}
    values = {}
    keys = {}
    for i, (key, value) in enumerate(zip(items[::2], items[1::2], strict=True)):
        if _is_plain_key(key):
            values[f"[{format_key(key)}]"] = value
        else:
            values[f"[#{i}]"] = value
            keys[f"[key #{i}]"] = key
    return values | keys


def _is_plain_key(key: Any) -> bool:
    """Whether a dict's key is a number, text, None or a tuple of those, which a label can spell."""
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return type(key) in ATOMS


def order_in_a_set(item: object) -> tuple[float, str]:
    """The key that sorts a set's items alike in every process, which their hashes do not.

    Items that are or hold models come first, by the age of the newest model in each. The others
    follow in the order of their `repr`.
    """
    if type(item) in ATOMS:
        return math.inf, repr(item)
    if is_model(item):
        return origin(item).serial, ""
    within = [item, *(value for _, value in walk(item, is_no_model))]
    serials = [origin(value).serial for value in within if is_model(value)]
    if serials:
        return max(serials), ""
    if any(isinstance(value, frozenset) for value in within):
        # A frozenset's `repr` is in the order of its hashes, but the walk has sorted its items.
        return math.inf, repr([_shallow_repr(value) for value in within])
    return math.inf, repr(item)


def _shallow_repr(value: object) -> str:
    """The `repr` of a value, or only the class and length of one that holds other values."""
    content = content_of(value)
    length = len(content.items or content.attributes)
    if length and not isinstance(value, enum.Enum):
        return f"{type(value).__name__} of {length}"
    return repr(value)
