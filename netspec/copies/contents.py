"""What any Python object holds, under labels that are the same in every process.

A label is `/name` for a model's attribute or argument, `.name` for another object's attribute, and
`[key]` for an item. Stored files hold these labels, so their spelling must not change.
"""

import collections
import dataclasses
import functools
import gc
import io
import itertools
import math
import pathlib
import re
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from netspec.copies.attributes import ABSENT as ABSENT  # pickles of format 2 name it here
from netspec.copies.attributes import attributes_of, own_attributes, set_attribute, slots_of
from netspec.copies.stateful import Stateful, Way, arguments_of, identity, is_model, origin
from netspec.core.nests import ATOMS, leaves

COLLECTIONS = (dict, list, tuple, set, frozenset, collections.deque)

_BULK = 1000

# Through most of these, every object of the program could be reached.
_NEVER_ENTERED = (
    *ATOMS,
    type,
    types.ModuleType,
    types.FrameType,
    types.CodeType,
    types.TracebackType,
    io.IOBase,
    pathlib.PurePath,
    *weakref.ProxyTypes,
)
_LIBRARIES = (
    "netspec",
    "tensorflow",
    "keras",
    "jax",
    "jaxlib",
    "logging",
    "threading",
    "asyncio",
    "numpy",
)


@dataclasses.dataclass(slots=True)
class Content:
    """What one object held at one moment.

    Attributes:
        attributes: Those in its `__dict__` and its slots.
        items: A collection's items; a dict's keys and values in turn.
        fixed: What it cannot be made to give up, by name: a model's arguments, an iterator's source.
    """

    attributes: dict[str, Any]
    items: list[Any] | None = None
    fixed: dict[str, Any] = dataclasses.field(default_factory=dict)


def content_of(value: Any) -> Content:
    """Each part is read in one step, so other threads may go on changing the object."""
    return _reader(type(value))(value)  # type: ignore[arg-type]


def entries(holder: Any) -> dict[str, Any]:
    """What an object holds, by label."""
    content = content_of(holder)
    mark = "/" if is_model(holder) else "."
    found = {mark + name: x for name, x in content.fixed.items() if name not in content.attributes}
    found |= {mark + word(name): x for name, x in content.attributes.items()}
    found |= _labelled_items(holder, content.items or [])
    return found | {
        f"{mark}({name})": x for name, x in content.fixed.items() if name in content.attributes
    }


def places(
    root: Any, enters: Callable[[Any], bool] = lambda value: True
) -> Iterator[tuple[Way, Any]]:
    """Everything that `root` holds, at any depth, with the way to it. Nearer things come first.

    What lies in several places comes once for each, but is entered only once, and only if `enters`
    says so. Functions are entered last, so that a model is named by the data that holds it.
    """
    seen = {identity(root): root}
    data: collections.deque[tuple[Way, Any]] = collections.deque([((), root)])
    code: collections.deque[tuple[Way, Any]] = collections.deque()
    while data or code:
        way, holder = (data or code).popleft()
        for label, value in entries(holder).items():
            yield (*way, label), value
            if type(value) not in ATOMS and identity(value) not in seen and enters(value):
                seen[identity(value)] = value
                (code if is_code(value) else data).append(((*way, label), value))


def models_in(root: Any) -> dict[Way, Any]:
    """Each model that `root` is or holds, under the shortest way to it.

    A function that a model was given is code, and travels as code, so it is not looked into.
    """
    if is_model(root) and _is_bare(root):
        return {(): root}
    found: dict[int, tuple[Way, Any]] = {}
    given_code: set[int] = set()
    within = places(root, lambda value: id(value) not in given_code and not is_row(value))
    for way, value in itertools.chain([((), root)], within):
        if is_model(value) and identity(value) not in found:
            found[identity(value)] = way, value
            given_code.update(id(x) for x in leaves(arguments_of(value)) if is_code(x))
    return dict(found.values())


def _is_bare(model: Any) -> bool:
    """Whether it plainly holds no other model, as a policy does not."""
    arguments = leaves(arguments_of(model))
    are_described = all(is_code(x) or getattr(x, "_stateless", False) for x in arguments)
    return are_described and not origin(model).ties and not own_attributes(model)


def find(root: Any, way: Way) -> Any:
    """What lies at the end of `way`. It raises `KeyError` if nothing does."""
    for label in way:
        root = entries(root)[label]
    return root


def text(way: Way) -> str:
    """A way as it stands in messages and in tensors' names, such as `critics[1]/target`."""
    return "".join(way).removeprefix("/")


def word(key: Any) -> str:
    """A key or a name as it stands in a label."""
    is_word = isinstance(key, str) and re.fullmatch(r"[^\W\d][\w-]*", key)
    return key if is_word and key not in ("None", "True", "False") else repr(key)


def put(holder: Any, label: str, value: Any) -> None:
    """Replaces what a holder that is not frozen has under one label."""
    content = content_of(holder)
    if not label.startswith("["):
        names = {word(name): name for name in content.attributes}
        set_attribute(holder, names.get(label[1:], label[1:]), value)
        return
    items = content.items or []
    position = list(_labelled_items(holder, items)).index(label)
    holder[items[2 * position] if isinstance(holder, dict) else position] = value


def refill(holder: Any, items: Any) -> None:
    """Replaces all the items of a mutable collection or an array. They are as in `Content`."""
    if isinstance(holder, np.ndarray):
        holder.flat[:] = (
            np.fromiter(items, object, holder.size) if holder.dtype == object else items
        )
        return
    holder.clear()
    if isinstance(holder, dict):
        for key, item in zip(items[::2], items[1::2], strict=True):
            holder[key] = item
    elif isinstance(holder, set):
        holder.update(items)
    else:
        holder.extend(items)


def put_back(holder: Any, before: Content) -> None:
    """Undoes the changes to a holder since `content_of` gave `before`. New attributes stay."""
    now = content_of(holder)
    if is_frozen(holder):
        return
    for name, value in before.attributes.items():
        if name not in now.attributes or now.attributes[name] is not value:
            set_attribute(holder, name, value)
    if list(map(id, before.items or ())) != list(map(id, now.items or ())):
        refill(holder, before.items)


def is_code(value: Any) -> bool:
    """Whether it is a function, a method or the like."""
    if not callable(value) or is_model(value) or type(value) in weakref.ProxyTypes:
        return False
    return isinstance(value, functools.partial) or library(type(value)) in (
        "builtins",
        "tensorflow",
        "jax",
        "jaxlib",
    )


def is_frozen(value: Any) -> bool:
    """Whether only a new object can have other content."""
    return issubclass(type(value), tuple | frozenset | types.MethodType | functools.partial)


def is_opaque(value: Any) -> bool:
    """Whether it is a library's, whose insides are never looked at."""
    return _reader(type(value)) is _of_library_object  # type: ignore[arg-type]


def library(cls: type) -> str:
    """The top-level package that defines a class."""
    return str(cls.__module__).partition(".")[0]


def _labelled_items(holder: Any, items: list[Any]) -> dict[str, Any]:
    if not isinstance(holder, dict):
        ordered = sorted(items, key=_rank) if isinstance(holder, set | frozenset) else items
        return {f"[{i}]": item for i, item in enumerate(ordered)}
    keys = items[::2]
    labels = [f"[{word(key)}]" if _is_plain(key) else f"[#{i}]" for i, key in enumerate(keys)]
    values = dict(zip(labels, items[1::2], strict=True))
    return values | {f"[key #{i}]": key for i, key in enumerate(keys) if not _is_plain(key)}


def _is_plain(key: Any) -> bool:
    return all(map(_is_plain, key)) if type(key) is tuple else type(key) in ATOMS


def is_row(value: Any) -> bool:
    """Whether it is a plain container of nothing but numbers, text and arrays, as a log or a transition is."""
    cls = type(value)
    if cls is dict:
        return ATOMS.issuperset(map(type, list(value))) and is_row(list(value.values()))
    if cls is not list and cls is not tuple and cls is not collections.deque:
        return False
    others = [x for x in list(value) if type(x) not in ATOMS]
    return all(isinstance(x, np.ndarray | np.generic) and not x.dtype.hasobject for x in others)


def is_bulk(value: Any) -> bool:
    """Whether it is a long collection of data, to judge by its ends."""
    if not issubclass(type(value), COLLECTIONS) or len(value) <= _BULK:
        return False
    items = list(value.values() if isinstance(value, dict) else value)
    return all(
        is_row(list(x) if isinstance(x, tuple) else x) or is_row([x]) for x in (items[0], items[-1])
    )


def _rank(item: Any) -> tuple[float, str]:
    """A set has no order of its own, so its items go by the age of the newest model in each."""
    within = (
        [item]
        if is_model(item)
        else [x for _, x in places(item, lambda value: not is_model(value))]
    )
    serials = [origin(x).serial for x in within if is_model(x)]
    return max(serials, default=math.inf), "" if serials else repr(item)


@functools.lru_cache(1024)
def _reader(cls: Any) -> Callable[[Any], Content]:
    if issubclass(cls, Stateful):
        return _of_nothing if cls._stateless else _of_model
    if issubclass(cls, dict):
        return _of_dict
    if issubclass(cls, COLLECTIONS):
        return lambda value: Content(attributes_of(value), list(value))
    if issubclass(cls, np.ndarray):
        return lambda value: Content({}, list(value.flat) if value.dtype == object else None)
    if issubclass(cls, _NEVER_ENTERED):
        return _of_nothing
    if library(cls) in _LIBRARIES:
        return _of_library_object
    if any(base.__module__ == "torch.nn.modules.module" for base in cls.__mro__):
        return _of_torch_module
    if cls.__dictoffset__ or slots_of(cls):
        return lambda value: Content(attributes_of(value))
    return _of_builtin


def _of_nothing(value: Any) -> Content:
    return Content({})


def _of_model(model: Any) -> Content:
    ties = {f"(tie {i})": value for i, value in enumerate(origin(model).ties)}
    return Content(own_attributes(model), fixed=arguments_of(model) | ties)


def _of_dict(value: Any) -> Content:
    if "__builtins__" in dict.keys(value):  # a module's globals
        return Content({})
    return Content(attributes_of(value), list(itertools.chain.from_iterable(list(value.items()))))


def _of_library_object(value: Any) -> Content:
    """Only the function that it wraps, as a `tf.function` does, or what its class lists as `_holds`."""
    cls = type(value)
    if hasattr(cls, "__wrapped__"):  # a proxy, such as a `tf.Module` puts around each dict
        return Content({}, fixed={"__wrapped__": value.__wrapped__})
    own = vars(value) if cls.__dictoffset__ else {}
    names = getattr(cls, "_holds", ("__wrapped__",))
    return Content({}, fixed={name: own[name] for name in names if name in own})


def _of_torch_module(module: Any) -> Content:
    """Its hooks go by their positions, since their keys count on through the whole process."""
    attributes = attributes_of(module)
    tables = {name: x for name, x in attributes.items() if "_hooks" in name and isinstance(x, dict)}
    hooks = {
        f"{name}#{i}": hook
        for name, table in tables.items()
        for i, hook in enumerate(table.values())
    }
    return Content({name: x for name, x in attributes.items() if name not in tables}, fixed=hooks)


def _of_builtin(value: Any) -> Content:
    """An iterator, a view or the like, which shows what it holds only to the garbage collector."""
    referents = (
        x for other in gc.get_referents(value) for x in (other if type(other) is list else [other])
    )
    return Content({}, fixed={f"#{i}": x for i, x in enumerate(referents)})
