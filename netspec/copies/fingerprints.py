"""Takes a value's `Fingerprint`, by which to tell later whether it has changed.

A fingerprint is a class name, a size and a checksum. A model keeps one for each value that its
constructor left, so it need not keep a copy of the value.
"""

import collections
import enum
import pathlib
import random
import types
import zlib
from typing import Any

import numpy as np

from netspec.copies.contents import COLLECTIONS, is_bulk, is_code
from netspec.copies.key_paths import children, walk
from netspec.copies.origins import Fingerprint
from netspec.copies.stateful import Stateful, is_model
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS

_MOST_NUMBERS = 1 << 22  # of a larger array, only this many are digested


def fingerprint_of(value: object) -> Fingerprint:
    """The fingerprint of `value` alone. What it holds gets fingerprints of its own."""
    try:
        return _fingerprint(value)
    except Exception:
        # A lazy tensor or a half-made object may fail in any way, and a constructor must not.
        return Fingerprint(type(value).__qualname__)


def have_one_form(first: object, second: object) -> bool:
    """Whether two values have the same class and size, whatever their contents."""
    return fingerprint_of(first).has_form_of(fingerprint_of(second))


def _fingerprint(value: Any) -> Fingerprint:
    cls = type(value)
    name = cls.__qualname__
    if cls in ATOMS:
        return Fingerprint(name, digest=_digest(repr(value)))
    if issubclass(cls, Stateful):
        has_equality = value._stateless and hasattr(value, "_identity")  # a `descriptions.Value`
        digest = value if has_equality else _digest(repr(value))
        return Fingerprint(name, value._vector_length(), digest)
    if issubclass(cls, COLLECTIONS):
        return Fingerprint(name, len(value), _digest(_text_to_digest(value)))
    if is_array(value):
        return Fingerprint(name, tuple(value.shape), _digest_of_numbers(value))
    if issubclass(cls, types.FunctionType | types.MethodType | type):
        return Fingerprint(name, digest=value.__qualname__)
    state = random_state(value)
    if state is not None:
        return Fingerprint(name, digest=_digest(repr(state)))
    if is_a(value, "torch", "nn", "Module"):
        return _torch_module_fingerprint(value)
    shown = "" if children(value) else repr(value)  # a holder's children have fingerprints
    if not shown or "0x" in shown:  # an address says nothing
        return Fingerprint(name)
    return Fingerprint(name, digest=_digest(shown))


def _text_to_digest(collection: Any) -> str:
    """The text to digest for a collection: its keys and its `maxlen`.

    The items of a very long one (`is_bulk`) get no fingerprints of their own. So its text is its
    whole `repr` if it holds only numbers and text, and is empty otherwise.
    """
    if is_bulk(collection):
        return repr(collection) if ATOMS.issuperset(map(type, collection)) else ""
    keys = list(children(collection)) if isinstance(collection, dict) else None
    maxlen = collection.maxlen if isinstance(collection, collections.deque) else None
    return repr([keys, maxlen])


def _torch_module_fingerprint(module: Any) -> Fingerprint:
    """A PyTorch module's fingerprint, whose `size` is a digest of its architecture.

    It raises for a lazy module, which has no shapes yet.
    """
    classes = [(path, type(inner).__name__) for path, inner in module.named_modules()]
    shapes = [(name, tuple(x.shape), x.dtype) for name, x in module.named_parameters()]
    numbers = None
    if is_a(module, "torch", "jit", "ScriptModule"):  # whose tensors a walk does not reach
        numbers = [_digest_of_numbers(tensor) for tensor in module.state_dict().values()]
    architecture = _digest(repr([classes, shapes]))
    return Fingerprint(type(module).__qualname__, architecture, _digest(repr(numbers)))


def setting_digest(value: object) -> int | None:
    """A digest of a setting, such as a number, a path or a dataclass of those, at every depth.

    It is None for anything that has state, such as an array or a model.
    """
    if not _is_setting(value):
        return None
    within = [value] + [item for _, item in walk(value, _is_setting)]
    if not all(_is_setting(item) or is_code(item) for item in within):
        return None
    return _digest(repr([fingerprint_of(item) for item in within]))


def _is_setting(value: object) -> bool:
    """Whether it is of a class that configurations are made of, whatever it holds."""
    cls = type(value)
    if is_model(value) or is_bulk(value):
        return False
    if cls in ATOMS or cls in (dict, list, tuple):
        return True
    is_record = cls.__name__.endswith("Namespace") or hasattr(cls, "__dataclass_fields__")
    return is_record or issubclass(cls, pathlib.PurePath | enum.Enum | Stateful)


def random_state(value: Any) -> Any:
    """The state of a random generator, as plain data. None for anything else."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if is_a(value, "numpy.random", "Generator"):
        return value.bit_generator.state
    if is_a(value, "numpy.random", "RandomState"):
        return value.get_state(legacy=False)
    if is_a(value, "tensorflow", "random", "Generator"):
        return value.state.numpy()
    if is_a(value, "torch", "Generator"):
        return value.get_state().tolist()
    return None


def is_array(value: Any) -> bool:
    """Whether it is an array, a tensor or a variable of numbers, in any framework."""
    cls = type(value)
    if issubclass(cls, np.generic):
        return False
    if issubclass(cls, np.ndarray):
        return not value.dtype.hasobject
    return hasattr(cls, "__array__") and hasattr(cls, "shape") and hasattr(cls, "dtype")


def is_sampled(value: Any) -> bool:
    """Whether it is so large that its fingerprint covers only a sample, and may miss a change."""
    return is_array(value) and np.prod(value.shape) > _MOST_NUMBERS


def _digest_of_numbers(array: Any) -> int:
    """A checksum of an array of any framework, or of an even sample of a very large one."""
    if is_a(array, "jax", "Array") and "key" in array.dtype.name:  # which NumPy cannot hold
        return _digest(repr(array))
    if hasattr(array, "detach"):  # PyTorch's, which may be on a GPU or of a type that NumPy lacks
        array = array.detach().cpu().float()
    numbers = np.asarray(array)
    stride = 1 + numbers.size // (_MOST_NUMBERS + 1)
    return zlib.crc32(numbers.flat[::stride].tobytes())


def _digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
