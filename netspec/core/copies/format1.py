"""Where format 1 put the models that an object holds: under an attribute or argument, or one list or dict within it."""

from typing import Any

from netspec.core.stateful import State, identity, is_model, origin


def states(model: Any, state: State) -> list[tuple[Any, State]]:
    """Each model with its own state, from a state with those of its parts nested in it."""
    nested = state.get("parts", {})
    return [
        (model, state),
        *(x for name, part in _parts(model).items() if name in nested for x in states(part, nested[name])),
    ]


def models(root: Any, with_parts: bool, prefix: str = "", above: tuple[int, ...] = ()) -> dict[str, Any]:
    """`root` and the models among its arguments, and maybe its parts, by the prefix of their names."""
    found, above = {prefix: root}, (*above, identity(root))
    for name, model in ((_parts(root) if with_parts else {}) | _arguments(root)).items():
        if identity(model) not in above:
            found |= models(model, with_parts, f"{prefix}{name}/", above)
    return found


def _arguments(model: Any) -> dict[str, Any]:
    arguments = vars(model).get("_init_arguments", {}).items()
    return {name + suffix: other for name, value in arguments for suffix, other in _models_in(value).items()}


def _parts(model: Any) -> dict[str, Any]:
    if (birth := origin(model).birth) is None:
        return {}
    given, found = set(map(identity, _arguments(model).values())), dict[str, Any]()
    for name, first in birth.survey.contents[identity(model)].attributes.items():
        if not given.issuperset(map(identity, _models_in(first).values())):
            found |= {name + suffix: part for suffix, part in _models_in(getattr(model, name, None)).items()}
    return found


def _models_in(value: Any) -> dict[str, Any]:
    if isinstance(value, list | tuple | dict):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {f"[{key}]": item for key, item in items if is_model(item)}
    return {"": value} if is_model(value) else {}
