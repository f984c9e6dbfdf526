"""The `import` command: another library's file as a saved file.

`importers.identify` tells the file's kind, and `sources` has the importer for each kind.
"""

import contextlib
import os
import re
import warnings
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netspec
from netspec.cli.pipes import as_regular_file
from netspec.cli.sources import Converted, Options, Source, name_and_digest, sources
from netspec.core.errors import NetspecError, printable, unknown
from netspec.io.container import load_error, was_written_here
from netspec.rl.bounds import lacks_bounds

_WHAT_IT_TAKES = (
    "`netspec import` takes ONNX and the files of stable-baselines3, SBX, rsl_rl and rllab, "
    "and `netspec build` takes a spec"
)


def import_model(args: Namespace) -> None:
    """Convert an ONNX file, or a model of stable-baselines3, SBX, rsl_rl or rllab, to a saved file,
    running nothing that it names.
    """
    with _source_path(args) as path:
        source = _source_for(path, args.max_bytes)
        options = _options_for(source, args)
        output = args.output = args.output or _default_output(args.file)
        converted = source.convert(path, options, args)
        origin = converted.source | name_and_digest(args.file, path)
    key = _chosen_key(converted, args)
    model = converted.models[key]

    for warning in [*converted.warnings, *_warnings_about(model, output)]:
        warnings.warn(warning, stacklevel=1)
    netspec.save(model, output, {"source": origin | {"key": key}})
    print(f"wrote {printable(output)}: {printable(key)}, {_in_words(model)}")
    for fact in converted.facts:
        print(printable(fact))


def _in_words(model: object) -> str:
    if isinstance(model, netspec.Models):
        return f"a group of {', '.join(model)}"
    class_name = type(model).__name__
    article = "an" if class_name.startswith(("I", "MLP")) else "a"
    return f"{article} {class_name}"


def _source_for(path: str, max_bytes: int) -> Source:
    """The importer for the file. If there is none, the error says what the file is."""
    from netspec.importers.identify import identify

    kind = identify(path, max_bytes)
    if kind not in sources():
        raise load_error(path, f"it is {kind.what}; {kind.advice or _WHAT_IT_TAKES}")
    return sources()[kind]


def _options_for(source: Source, args: Namespace) -> Options:
    """The options that the user gave. It raises for one that is for other kinds of file."""
    every_source = list(dict.fromkeys(sources().values()))
    names = [name for other in every_source for name in other.options]
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    for name, value in given.items():
        if name not in source.options:
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            takers = " or ".join(other.what for other in every_source if name in other.options)
            raise load_error(
                args.file, f"it is read as {source.what}, and not {takers}, which {flag} is for"
            )
    return given


def _chosen_key(converted: Converted, args: Namespace) -> str:
    """`--key`, or else the only one, or else "policy". It raises if that has no model."""
    keys = [*converted.models, *converted.refused]
    default = keys[0] if len(keys) == 1 else "policy"
    key = args.key or default
    if key not in converted.models:
        raise load_error(args.file, converted.refused.get(key) or unknown("key", key, keys))
    return key


def _warnings_about(model: Any, output: str) -> Iterator[str]:
    if Path(output).suffix.lower() in (".onnx", ".h", ".c"):
        yield (
            f"{printable(output)} is a saved file, whatever its name; "
            "`netspec export` makes ONNX or C of it"
        )
    if lacks_bounds(model):
        from netspec.importers import rllab

        yield f"{rllab.NO_BOUNDS}; for `act` or an export, import it with --env ID"


def _default_output(source: str) -> str:
    """The source's path with the suffix .safetensors. It raises if that exists."""
    if os.path.isdir(source):
        folder = Path(source)
        if folder.name in ("", ".."):
            folder = folder.resolve()
        output = f"{folder}.safetensors"
    elif os.path.isfile(source):
        stem = re.sub(r"\.[A-Za-z]\w*$", "", source)  # "lr0.001" has no suffix
        output = f"{stem}.safetensors"
    else:
        raise NetspecError(
            f"{printable(source)} is no plain file to name the output after; give -o FILE"
        )
    if os.path.lexists(output):
        raise NetspecError(
            f"{printable(output)} exists; name it with -o to replace it, or choose another"
        )
    return output


@contextlib.contextmanager
def _source_path(args: Namespace) -> Iterator[str]:
    """The source as a path that an importer can seek in: a folder, a file, or a pipe's copy."""
    if os.path.isdir(args.file):
        if args.output and _is_part_of_folder(args.output, args.file):
            raise NetspecError(
                f"the output {printable(args.output)} is a part of the input; choose another path"
            )
        yield args.file
        return
    with (
        open(args.file, "rb") as stream,
        as_regular_file(stream, b"", args.max_bytes, "--max-bytes") as path,
    ):
        yield path


def _is_part_of_folder(output: str, folder: str) -> bool:
    """Whether it is a file of the unpacked model, and no earlier output."""
    if not os.path.exists(output):
        return False
    is_inside = Path(output).resolve().is_relative_to(Path(folder).resolve())
    return is_inside and not was_written_here(output)
