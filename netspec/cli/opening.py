"""The model in a file that the command line names: a spec, a saved file or a trusted pickle."""

import argparse
import pickle
from typing import TYPE_CHECKING, Any

import netspec
from netspec.cli.pipes import as_file
from netspec.core import text_limits
from netspec.core.errors import FieldPath, NetspecError, SpecError, printable, show
from netspec.io import container
from netspec.io.saved import read_saved_file
from netspec.specs import building

if TYPE_CHECKING:
    from netspec.specs.yaml_text import Document


def open_model(path: str, args: argparse.Namespace) -> Any:
    return open_with_metadata(path, args)[0]


def open_with_metadata(path: str, args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The model, and a saved file's metadata. That of a spec is the `env_id` that it names, if any."""
    with open(path, "rb") as stream:  # only once, since it may be a pipe
        head = stream.read(9)
        is_saved = (
            container.looks_like_container(head)
            or container.looks_like_zip(head)
            or path.endswith(".safetensors")
        )
        is_pickle = container.looks_like_pickle(head) or (
            not is_saved and path.endswith((".pkl", ".pickle"))
        )
        if not is_saved and not is_pickle:
            return _build(head + stream.read(text_limits.MOST_BYTES), path, args)
        if args.set:
            raise NetspecError(f"--set applies to a spec, and {printable(path)} is not one")
        if is_pickle and not args.trust_pickle:
            raise container.load_error(
                path,
                "a pickle, which can run any code; pass --trust-pickle, or use `netspec import` if it is rllab's",
            )
        with as_file(stream, head, container.most_bytes(args.max_params), "--max-params") as file:
            if is_pickle:
                return _unpickle(file), {}
            saved = read_saved_file(file, args.max_params)
            return saved.build_model(), saved.metadata()


def _unpickle(path: str) -> Any:
    try:
        with open(path, "rb") as file:
            model = pickle.load(file)
    except Exception as error:
        raise container.load_error(path, f"cannot unpickle it: {show(error)}") from error
    if not isinstance(model, netspec.Serializable):
        raise container.load_error(path, f"it holds a {type(model).__name__}, not a model")
    return model


def _build(raw: bytes, path: str, args: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    with building.in_file(path):
        document = building.parse_bytes(raw)
        changed = [_set(document, setting) for setting in args.set]
        building.refuse_blanks(document.data, document.blanks)
        overrides = {str(field[0]): document.data[field[0]] for field in changed}
        model = building.build_document(document, args.max_params, overrides)
    env_id = document.data.get("env_spec")
    return model, {"env_id": env_id.strip()} if isinstance(env_id, str) else {}


def _set(document: "Document", setting: str) -> FieldPath:
    """Applies `--set a.b.0=value`, and gives the place that it changed."""
    key, equals, text = setting.partition("=")
    steps = key.strip().split(".")
    if not equals or "max_params" in steps:
        raise NetspecError(
            f"expected --set KEY=VALUE with a key of the spec, found {show(setting)}"
        )
    try:
        return document.set(steps, text)
    except SpecError as error:
        raise NetspecError(f"--set {show(setting)}: {error.problem}") from None
