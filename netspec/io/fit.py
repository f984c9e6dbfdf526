"""Whether what a file stored for a model fits a given model.

Stored parameters and state only mean the same in a model of the same class, with the same
parameter names and shapes (its *layout*), and the same arguments wherever the state depends on
those (its *binding*). `entries` stores the three, and `locating` checks them.
"""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from netspec.copies.key_paths import format_path
from netspec.copies.origins import origin
from netspec.copies.stateful import Stateful, binding_arguments, vector_length
from netspec.core import key_order, naming
from netspec.core.errors import NetspecError, SpecError, printable, show
from netspec.io.schema import Layout, ModelEntry, StoredSpec, Tensors
from netspec.params.parameterized import Parameterized, storage_of
from netspec.support.arrays import Floats
from netspec.support.json_text import is_json

# The keys of a spec in which two models may differ and still take each other's values.
_IGNORED_KEYS = ("seed", key_order.KEY, naming.KEY)


def layout_of(model: Stateful) -> Layout:
    """The name and shape of each parameter that the model holds itself."""
    if not vector_length(model):
        return []
    layout = storage_of(cast(Parameterized, model)).layout
    return [[param.name, list(param.shape)] for param in layout.records]


def binding_of(model: Stateful) -> dict[str, Any]:
    """The part of a model's spec that its state depends on. Empty if it has no spec in JSON."""
    if not hasattr(model, "to_spec"):
        return {}
    try:
        binding = binding_arguments(model, model.to_spec())
    except SpecError:
        return {}
    return binding if is_json(binding) else {}


def array_shapes(model: Stateful) -> dict[str, str]:
    """The shape of each array that the constructor left, as in `{"table": "(4, 2)"}`."""
    shapes = {}
    for path, fingerprint in origin(model).fingerprints.items():
        if isinstance(fingerprint.size, tuple):
            shapes[format_path(path)] = str(fingerprint.size)
    return shapes


def take_values(model: Stateful, prefix: str, tensors: Tensors) -> Floats:
    """The model's flat vector from a file's tensors. It removes those that it uses."""
    pieces = []
    for name, shape in layout_of(model):
        if prefix + name not in tensors:
            raise NetspecError(f"the tensor {show(prefix + name)} is missing")
        tensor = tensors.pop(prefix + name)
        if list(tensor.shape) != shape or tensor.dtype != np.float32:
            raise NetspecError(
                f"{show(prefix + name)} is {tensor.dtype} of shape {tensor.shape}, "
                f"expected float32 of shape {tuple(shape)}"
            )
        pieces.append(tensor.ravel())
    return np.concatenate(pieces)


def require_finite(models: Iterable[Stateful], what: str) -> None:
    """Raises if a model's parameters hold NaN or infinity. The message calls them `what`."""
    for model in models:
        if vector_length(model):
            storage = storage_of(cast(Parameterized, model))
            storage.layout.require_finite(storage.read(), what)


def fits(entry: ModelEntry, model: Stateful) -> bool:
    try:
        require_fit(entry, model, prefix="")
    except NetspecError:
        return False
    return True


def require_fit(entry: ModelEntry, model: Stateful, prefix: str) -> None:
    """Raises unless the model has the stored class, layout and binding."""
    if "class" not in entry:  # the root of a saved file, which was built from its own spec
        return
    require_class(entry["class"], model)
    require_layout(entry["layout"], layout_of(model), prefix)
    # The message gets the name of the checkpoint's item elsewhere.
    within_item = prefix.removesuffix("/").partition("/")[2]
    require_binding(entry["binding"], model, within_item)


def require_class(stored_name: str, value: Any) -> None:
    """Raises unless the class of `value` has this name."""
    cls = type(value)
    final_cls = getattr(cls, "cls_to_become", None) or cls  # a lazy PyTorch module changes class
    if stored_name not in (cls.__name__, final_cls.__name__):
        raise NetspecError(f"it was a {show(stored_name)}, but a {cls.__name__} was given")


def require_layout(stored: Layout, given: Layout, prefix: str) -> None:
    """Raises for the first parameter that only one of them has, or that has two shapes."""
    stored_shapes: dict[str, Any] = dict(stored)
    given_shapes: dict[str, Any] = dict(given)

    def describe(name: str, shapes: dict[str, list[int]]) -> str:
        return show([prefix + name, shapes[name]]) if name in shapes else "nothing"

    for name in stored_shapes | given_shapes:
        if stored_shapes.get(name) != given_shapes.get(name):
            raise NetspecError(
                f"it had {describe(name, stored_shapes)} "
                f"where the given model has {describe(name, given_shapes)}"
            )


def require_binding(stored: dict[str, Any], model: Stateful, field: str) -> None:
    """Raises for the first argument that differs. The message calls the model `field`."""
    for difference in _differences(stored, binding_of(model), field, is_spec=True):
        raise NetspecError(printable(difference))


def has_spec(value: Any, stored: StoredSpec) -> bool:
    """Whether an object has the stored spec, but for seeds."""
    if not hasattr(type(value), "to_spec"):
        return False
    try:
        return not any(_differences(stored["spec"], value.to_spec(), "", is_spec=True))
    except SpecError:
        return False


def _differences(stored: Any, given: Any, field: str, is_spec: bool) -> Iterator[str]:
    """A message for each difference between two values in specs, which both lie at `field`.

    `is_spec` says whether the two are specs themselves, and not dicts of the user's.
    """
    if isinstance(stored, dict) and isinstance(given, dict):
        yield from _differences_of_dicts(stored, given, field, is_spec)
    elif _are_parallel_lists_of_dicts(stored, given):
        for index, item in enumerate(stored):
            yield from _differences(item, given[index], f"{field}[{index}]", _has_type(item))
    elif stored != given:
        yield f"its {field} was {show(stored)}, but the given one's is {show(given)}"


def _differences_of_dicts(
    stored: dict[str, Any], given: dict[str, Any], field: str, is_spec: bool
) -> Iterator[str]:
    keys = stored.keys() & given.keys()
    if is_spec:
        # A key that only one spec has is an option of another release, at its default.
        keys.difference_update(_IGNORED_KEYS)
    elif not _have_same_keys(stored, given, field):
        yield (
            f"its {field} had the keys {show(list(stored))}, "
            f"but the given one's has {show(list(given))}"
        )
    for key in sorted(keys):
        inner_field = f"{field}.{key}" if field else key
        is_inner_spec = _has_type(stored[key]) and key != "spaces"  # a Dict's key may be "type"
        yield from _differences(stored[key], given[key], inner_field, is_inner_spec)


def _have_same_keys(stored: dict[str, Any], given: dict[str, Any], field: str) -> bool:
    """Their order counts too, since it decides the order of the flat vector; but not for tags."""
    if field.rpartition(".")[2] == "tags":
        return stored.keys() == given.keys()
    return list(stored) == list(given)


def _has_type(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value


def _are_parallel_lists_of_dicts(stored: Any, given: Any) -> bool:
    if not (isinstance(stored, list) and isinstance(given, list)):
        return False
    return len(stored) == len(given) and any(type(item) is dict for item in stored)
