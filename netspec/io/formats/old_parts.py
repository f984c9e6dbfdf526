"""Finds the models within a model as format 1 did, and warns of those that nothing was stored for.

Format 1 saw a model only directly under an attribute or argument, or in one list or dict there.
"""

import warnings
from typing import Any

from netspec.copies.attributes import own_attributes
from netspec.copies.origins import origin
from netspec.copies.stateful import (
    State,
    Stateful,
    arguments_of,
    identity,
    is_model,
    vector_length,
)
from netspec.core.errors import printable

Named = dict[str, Stateful]


def nested_states(model: Stateful, state: State) -> list[tuple[Stateful, State]]:
    """Each model with its own state. In format 1, a state has those of the parts nested in it."""
    states = [(model, state)]
    stored = state.get("parts", {})
    for name, part in _parts(model).items():
        if name in stored:
            states += nested_states(part, stored[name])
    return states


def format1_models(
    root: Stateful, with_parts: bool, prefix: str = "", above: tuple[int, ...] = ()
) -> Named:
    """`root` and the models among its arguments, by the prefix of their tensors' names.

    Args:
        with_parts: Whether the models that constructors made count too.
        above: The identities of the models on the way to `root`, which end a cycle.
    """
    models = {prefix: root}
    above = (*above, identity(root))
    parts = _parts(root) if with_parts else {}
    for name, model in (parts | _arguments(root)).items():
        if identity(model) not in above:
            models |= format1_models(model, with_parts, f"{prefix}{name}/", above)
    return models


def _arguments(model: Stateful) -> Named:
    models: Named = {}
    for name, value in arguments_of(model).items():
        models |= _models_at(name, value)
    return models


def _parts(model: Stateful) -> Named:
    """The models under the attributes that the constructor set, unless it was given all of them."""
    given = set(map(identity, _arguments(model).values()))
    parts: Named = {}
    for name, value in own_attributes(model).items():
        models = _models_at(name, value)
        is_from_constructor = (f"/{name}",) in origin(model).fingerprints
        if is_from_constructor and not given.issuperset(map(identity, models.values())):
            parts |= models
    return parts


def _models_at(name: str, value: Any) -> Named:
    """`value` if it is a model, or else the models that it holds directly, such as `critics[0]`."""
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"{name}[{key}]": item for key, item in items if is_model(item)}
    return {name: value} if is_model(value) else {}


def warn_of_fresh(models: Named) -> None:
    """Warns of models that a constructor has made, and for which an old format holds no values."""
    names = [name.removesuffix("/") for name, model in models.items() if vector_length(model)]
    if names:
        warnings.warn(
            f"nothing was stored for {printable(', '.join(names))}, so the values there are not "
            "the stored object's; its class has changed, or an earlier netspec did not find them",
            stacklevel=3,
        )
