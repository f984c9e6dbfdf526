"""The `import` command: another library's file as a saved file.

The importers are imported where they are used, so that the other commands start without them.
"""

import contextlib
import hashlib
import os
import re
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import netspec
from netspec.cli import outputs
from netspec.cli.pipes import as_regular_file
from netspec.core.errors import NetspecError, printable, unknown
from netspec.io.container import load_error, looks_like_zip, was_written_here
from netspec.rl.bounds import lacks_bounds, with_bounds_of

_SB3_OPTIONS = ("vecnormalize", "action_mask", "assume_stock", "activation")


@dataclass
class Converted:
    """What an importer made of a file.

    Attributes:
        models: By the key that `--key` chooses.
        source: Where they came from, for the saved file's metadata.
        warnings: What to warn of.
        facts: What to tell of the model that is written.
        refused: For each key that has no model, the reason.
    """

    models: dict[str, Any]
    source: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)


def import_model(args: Namespace) -> None:
    """Convert a model of stable-baselines3, SBX or rllab to a saved file, running nothing that its
    file names.
    """
    output = args.output or _default_output(args.file)
    with _source_path(args) as path:
        if _is_sb3(path, args.file):
            converted = _from_sb3(path, args, output)
        else:
            converted = _from_rllab(path, args)
        source = converted.source | _name_and_digest(args.file, path)
    key = _chosen_key(converted, args)
    model = converted.models[key]

    for warning in [*converted.warnings, *_warnings_about(model, output)]:
        warnings.warn(warning, stacklevel=1)
    netspec.save(model, output, {"source": source | {"key": key}})
    print(f"wrote {printable(output)}: {printable(key)}, a {type(model).__name__}")
    for fact in converted.facts:
        print(printable(fact))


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
        os.stat(source)  # raises if it does not exist at all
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


def _is_sb3(path: str, given_name: str) -> bool:
    """Whether the source is for the importer of stable-baselines3 and SBX, not that of rllab."""
    from netspec.importers.pytorch import looks_like_legacy_torch

    if os.path.isdir(path) or given_name.lower().endswith(".zip"):
        return True
    with open(path, "rb") as file:
        head = file.read(32)
    return looks_like_zip(head) or looks_like_legacy_torch(head)


def _from_sb3(path: str, args: Namespace, output: str) -> Converted:
    from netspec.importers import sb3

    if args.env is not None:
        raise load_error(
            path, "it has its own bounds; --env is for an rllab snapshot with a NormalizedEnv"
        )
    options = {name: getattr(args, name) for name in _SB3_OPTIONS}
    if args.vecnormalize:
        outputs.require_harmless(output, args.vecnormalize)
    imported = sb3.convert(path, sb3.checked_options(max_bytes=args.max_bytes, **options))

    source = imported.source | {name: value for name, value in options.items() if value}
    for name in ("vecnormalize", "action_mask"):
        if options[name] is False:  # declined, with `--no-...`
            source[name] = False
    converted = Converted(imported.models, source, warnings=imported.notes)
    statistics = imported.vecnormalize
    if statistics:
        outputs.require_harmless(output, statistics)  # it may have been found beside the source
        source["vecnormalize"] = _name_and_digest(statistics, statistics)
        converted.facts.append(
            f"it has the VecNormalize statistics of {statistics}, so it takes raw observations"
        )
    if imported.action_mask:
        source["action_mask"] = imported.action_mask
        converted.facts.append(
            f"it observes a Dict, with the mask of legal actions under {imported.action_mask!r}"
        )
    return converted


def _from_rllab(path: str, args: Namespace) -> Converted:
    from netspec.importers import rllab

    for name in _SB3_OPTIONS:
        if getattr(args, name):
            option = "--" + name.replace("_", "-")
            raise load_error(path, f"it is not a stable-baselines3 zip, which {option} is for")
    imported = rllab.convert(path, args.max_bytes)
    converted = Converted(imported.models, {"library": "rllab"}, refused=imported.refused)
    if imported.has_statistics:
        converted.facts.append(
            "it has the statistics of its NormalizedEnv, so it takes raw observations"
        )
    if args.env is not None:
        if not any(map(lacks_bounds, imported.models.values())):
            raise load_error(
                path, "no policy in it lacks the bounds of its actions, which --env is for"
            )
        env_spec = netspec.EnvSpec.convert(args.env)
        converted.models = {
            key: with_bounds_of(model, env_spec) for key, model in imported.models.items()
        }
        converted.source["env"] = args.env
    return converted


def _name_and_digest(given_name: str, path: str) -> dict[str, str]:
    """The last part of the name, and the SHA-256 of the file at `path`. A folder has no digest."""
    if os.path.isdir(path):
        return {"file": printable(Path(given_name).resolve().name)}
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"file": printable(Path(given_name).name), "sha256": digest.hexdigest()}
