"""The model in a file that the command line names: a spec, a saved file or a trusted pickle."""

import argparse
import pickle
from typing import Any

import netspec
from netspec.core.errors import NetspecError, SpecError, printable, show
from netspec.io import container


def open_model(path: str, args: argparse.Namespace) -> Any:
    with open(path, "rb") as file:
        head = file.read(9)
    is_saved = container.looks_like_container(head) or path.endswith(".safetensors")
    is_pickle = container.looks_like_pickle(head) or (not is_saved and path.endswith((".pkl", ".pickle")))
    if not is_saved and not is_pickle:
        return netspec.build(path, max_params=args.max_params, **_overrides(path, args.set))
    if args.set:
        raise NetspecError(f"--set applies to a spec, and {printable(path)} is not one")
    return _unpickle(path, args.trust_pickle) if is_pickle else netspec.load(path, max_params=args.max_params)


def _unpickle(path: str, trusted: bool) -> Any:
    if not trusted:
        raise container.load_error(
            path, "a pickle, which can run any code; pass --trust-pickle, or use `netspec import` if it is rllab's"
        )
    try:
        with open(path, "rb") as file:
            model = pickle.load(file)
    except Exception as error:
        raise container.load_error(path, f"cannot unpickle it: {show(error)}") from error
    if not isinstance(model, netspec.Serializable):
        raise container.load_error(path, f"it holds a {type(model).__name__}, not a model")
    return model


def _overrides(path: str, settings: list[str]) -> dict[str, Any]:
    """The top-level entries that `--set a.b.0=value` changes."""
    from netspec.core.yaml_text import Document

    spec, changed = netspec.read_spec(path) if settings else {}, []
    for setting in settings:
        key, equals, text = setting.partition("=")
        *parents, last = steps = key.strip().split(".")
        if not equals or "max_params" in steps:
            raise NetspecError(f"expected --set KEY=VALUE with a key of the spec, found {show(setting)}")
        place: Any = spec
        try:
            [value] = Document(f"{'name' if last == 'name' else 'value'}: {text}").data.values()
            for step in parents:
                place = place[int(step) if isinstance(place, list) else step]
            place[int(last) if isinstance(place, list) else last] = value
        except SpecError as error:
            raise NetspecError(f"--set {show(setting)}: {error.problem}") from None
        except (LookupError, TypeError, ValueError):
            raise NetspecError(f"--set {show(setting)}: the spec has no such place") from None
        changed.append(steps[0])
    return {key: spec[key] for key in changed}
