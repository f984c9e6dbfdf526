"""Opens the file that the command line names: a spec, a saved file or a trusted pickle."""

import pickle
from argparse import Namespace
from typing import TYPE_CHECKING, Any, NamedTuple

import netspec
from netspec.cli.pipes import as_regular_file
from netspec.core import text_limits
from netspec.core.errors import FieldPath, NetspecError, SpecError, printable, show
from netspec.io import container, file_kinds
from netspec.io.saved import read_saved_file
from netspec.specs import building

if TYPE_CHECKING:
    from netspec.specs.yaml_text import Document

# A spec has no signature, and another program's safetensors may be a damaged file of netspec's.
_MAY_OPEN = (file_kinds.SAVED, file_kinds.SAFETENSORS, file_kinds.PICKLE, file_kinds.UNKNOWN)


class Opened(NamedTuple):
    """A model, and its saved file's metadata. That of a spec is the `env_id` that it names."""

    model: Any
    metadata: dict[str, Any]


def open_model_with(method: str, args: Namespace) -> Opened:
    """Opens `args.file`, for a command that needs a model with this method."""
    opened = open_model(args.file, args)
    if not hasattr(opened.model, method):
        refuse_group(opened.model, args)
        raise NetspecError(
            f"{args.file}: this command cannot work on a {type(opened.model).__name__}, "
            f"which has no {method}"
        )
    return opened


def refuse_group(model: Any, args: Namespace) -> None:
    """For a command that works on one model at a time."""
    if isinstance(model, netspec.Models):
        raise NetspecError(
            f"{printable(args.file)} holds a group; choose one of {', '.join(model)} with --key"
        )


def open_model(path: str, args: Namespace) -> Opened:
    """The file's model, or with `--key` that member of its group."""
    model, metadata = _open_file(path, args)
    if args.key is None:
        return Opened(model, metadata)
    if not isinstance(model, netspec.Models):
        found = type(model).__name__
        raise NetspecError(f"--key is for a group, and {printable(path)} holds a {found}")
    try:
        return Opened(model[args.key], metadata)
    except KeyError as error:
        raise NetspecError(f"{printable(path)}: {error}") from None


def _open_file(path: str, args: Namespace) -> Opened:
    """Opens a file by what it starts with. `args` has `set`, `max_params` and `trust_pickle`."""
    with open(path, "rb") as stream:  # only once, since it may be a pipe
        head = stream.read(file_kinds.HEAD_BYTES)
        kind = file_kinds.kind_by_head(head)
        if kind not in _MAY_OPEN:
            raise container.load_error(
                path, f"{kind.what}, not a spec or a saved file; {kind.advice}"
            )
        is_pickle = _is_pickle(path, head)
        if not is_pickle and not _is_for_load(path, head):
            return _build_spec(head + stream.read(text_limits.MOST_BYTES), path, args)
        if args.set:
            raise NetspecError(f"--set applies to a spec, and {printable(path)} is not one")
        if is_pickle and not args.trust_pickle:
            raise container.load_error(
                path,
                "a pickle, which can run any code; pass --trust-pickle, "
                "or use `netspec import` if it is rllab's",
            )
        limit = container.most_bytes(args.max_params)
        with as_regular_file(stream, head, limit, "--max-params") as file:
            if is_pickle:
                return Opened(_unpickle(file), {})
            saved = read_saved_file(file, args.max_params)
            return Opened(saved.build_model(), saved.metadata())


def _is_for_load(path: str, head: bytes) -> bool:
    """Whether it is a saved file, or is named as one, and so perhaps damaged."""
    return path.endswith(".safetensors") or file_kinds.looks_like_container(head)


def _is_pickle(path: str, head: bytes) -> bool:
    if file_kinds.looks_like_pickle(head):
        return True
    return path.endswith((".pkl", ".pickle")) and not _is_for_load(path, head)


def _unpickle(path: str) -> netspec.Serializable:
    try:
        with open(path, "rb") as file:
            model = pickle.load(file)
    except Exception as error:
        raise container.load_error(path, f"cannot unpickle it: {show(error)}") from error
    if not isinstance(model, netspec.Serializable):
        raise container.load_error(path, f"it holds a {type(model).__name__}, not a model")
    return model


def _build_spec(content: bytes, path: str, args: Namespace) -> Opened:
    with building.in_file(path):
        document = building.parse_bytes(content)
        changed_keys = []
        for setting in args.set:
            changed_keys.append(_apply_setting(document, setting)[0])
        building.refuse_blanks(document.data, document.blanks)
        # As overrides, so that an error under one of these keys names no line of the file.
        overrides = {str(key): document.data[key] for key in changed_keys}
        model = building.build_document(document, args.max_params, overrides)
    env_id = document.data.get("env_spec")
    return Opened(model, {"env_id": env_id.strip()} if isinstance(env_id, str) else {})


def _apply_setting(document: "Document", setting: str) -> FieldPath:
    """Applies `--set a.b.0=value`, and gives the path that it changed."""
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
