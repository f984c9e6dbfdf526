"""The `import` command: another library's file as a saved file."""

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
from netspec.cli.pipes import as_file
from netspec.core.errors import NetspecError, printable, unknown
from netspec.importers import rllab, sb3
from netspec.importers.pytorch import looks_like_legacy_torch
from netspec.io.container import load_error, looks_like_zip, was_written_here
from netspec.rl.bounds import lacks_bounds, with_bounds_of

_FOR_SB3 = ("vecnormalize", "action_mask", "assume_stock", "activation")


@dataclass
class Converted:
    """What an importer made of a file.

    Attributes:
        source: For the saved file's metadata.
        notes: What to warn of.
        facts: What to tell of the model that is written.
        refused: Why each model that is missing was left out.
    """

    models: dict[str, Any]
    source: dict[str, Any]
    notes: list[str]
    facts: list[str]
    refused: dict[str, str] = field(default_factory=dict)


def import_model(args: Namespace) -> None:
    """Convert a model of stable-baselines3, SBX or rllab to a saved file, running nothing that its file names."""
    output = args.output or _default_output(args.file)
    with _as_path(args) as path:
        converted = (
            _from_sb3(path, args, output) if _is_sb3(path, args.file) else _from_rllab(path, args)
        )
        source = converted.source | _fingerprint(args.file, path)
    keys = [*converted.models, *converted.refused]
    key = args.key or (keys[0] if len(keys) == 1 else "policy")
    if key not in converted.models:
        raise load_error(args.file, converted.refused.get(key) or unknown("key", key, keys))
    for note in converted.notes:
        warnings.warn(note, stacklevel=1)
    if Path(output).suffix.lower() in (".onnx", ".h", ".c"):
        note = f"{printable(output)} is a saved file, whatever its name; `netspec export` makes ONNX or C of it"
        warnings.warn(note, stacklevel=1)
    model = converted.models[key]
    if lacks_bounds(model):
        warnings.warn(
            f"{rllab.NO_BOUNDS}; for `act` or an export, import it with --env ID", stacklevel=1
        )
    netspec.save(model, output, {"source": source | {"key": key}})
    print(f"wrote {printable(output)}: {printable(key)}, a {type(model).__name__}")
    for fact in converted.facts:
        print(printable(fact))


@contextlib.contextmanager
def _as_path(args: Namespace) -> Iterator[str]:
    """A folder, or a regular file with what may have been a pipe."""
    if os.path.isdir(args.file):
        if args.output and os.path.exists(args.output) and _is_member(args.output, args.file):
            raise NetspecError(
                f"the output {printable(args.output)} is a part of the input; choose another path"
            )
        yield args.file
        return
    with (
        open(args.file, "rb") as stream,
        as_file(stream, b"", args.max_bytes, "--max-bytes") as path,
    ):
        yield path


def _is_member(output: str, folder: str) -> bool:
    """Whether it is a file of the unpacked model, and no earlier output."""
    return Path(output).resolve().is_relative_to(Path(folder).resolve()) and not was_written_here(
        output
    )


def _is_sb3(path: str, name: str) -> bool:
    if os.path.isdir(path) or name.lower().endswith(".zip"):
        return True
    with open(path, "rb") as file:
        head = file.read(32)
    return looks_like_zip(head) or looks_like_legacy_torch(head)


def _from_sb3(path: str, args: Namespace, output: str) -> Converted:
    if args.env is not None:
        raise load_error(
            path, "it has its own bounds; --env is for an rllab snapshot with a NormalizedEnv"
        )
    given = {name: getattr(args, name) for name in _FOR_SB3}
    if args.vecnormalize:
        outputs.check(output, args.vecnormalize, [], rewrites=False)
    imported = sb3.convert(path, sb3.checked_options(max_bytes=args.max_bytes, **given))
    source = imported.source | {name: value for name, value in given.items() if value}
    source |= {name: False for name in ("vecnormalize", "action_mask") if given[name] is False}
    facts = []
    if statistics := imported.vecnormalize:
        outputs.check(output, statistics, [], rewrites=False)
        source["vecnormalize"] = _fingerprint(statistics, statistics)
        facts.append(
            f"it has the VecNormalize statistics of {statistics}, so it takes raw observations"
        )
    if imported.action_mask:
        source["action_mask"] = imported.action_mask
        facts.append(
            f"it observes a Dict, with the mask of legal actions under {imported.action_mask!r}"
        )
    return Converted(imported.models, source, imported.notes, facts)


def _from_rllab(path: str, args: Namespace) -> Converted:
    if given := [name.replace("_", "-") for name in _FOR_SB3 if getattr(args, name)]:
        raise load_error(path, f"it is not a stable-baselines3 zip, which --{given[0]} is for")
    imported = rllab.convert(path, args.max_bytes)
    converted = Converted(imported.models, {"library": "rllab"}, [], [], imported.refused)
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


def _default_output(source: str) -> str:
    if os.path.isdir(source):
        is_named = Path(source).name not in ("", "..")
        output = str(Path(source) if is_named else Path(source).resolve()) + ".safetensors"
    elif os.path.isfile(source):
        output = re.sub(
            r"(\.[A-Za-z]\w*)?$", ".safetensors", source, count=1
        )  # "lr0.001" has no suffix
    else:
        os.stat(source)
        raise NetspecError(
            f"{printable(source)} is no plain file to name the output after; give -o FILE"
        )
    if os.path.lexists(output):
        raise NetspecError(
            f"{printable(output)} exists; name it with -o to replace it, or choose another"
        )
    return output


def _fingerprint(name: str, path: str) -> dict[str, str]:
    """The file's name and SHA-256. A folder has only a name."""
    if os.path.isdir(path):
        return {"file": printable(Path(name).resolve().name)}
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"file": printable(Path(name).name), "sha256": digest.hexdigest()}
