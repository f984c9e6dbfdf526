"""The `import` command: another library's file as a saved file."""

import hashlib
import os
import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import netspec
from netspec.cli import outputs
from netspec.cli.pipes import as_file
from netspec.core.errors import NetspecError, printable, unknown
from netspec.importers import rllab, sb3
from netspec.io.container import load_error, looks_like_zip

_FOR_SB3 = ("vecnormalize", "action_mask", "assume_stock", "activation")


def import_model(args: Namespace) -> None:
    """Convert a model of stable-baselines3's or rllab's to a saved file, running nothing that its file names."""
    output = args.output or _default_output(args.file)
    if args.vecnormalize:
        outputs.check(output, args.vecnormalize, [], rewrites=False)
    with open(args.file, "rb") as stream, as_file(stream, b"", args.max_bytes, "--max-bytes") as path:
        models, refused, notes, source = _convert(path, args)
        source |= _fingerprint(args.file, path)
    keys = [*models, *refused]
    key = args.key or (keys[0] if len(keys) == 1 else "policy")
    if key not in models:
        raise load_error(args.file, refused.get(key) or unknown("key", key, keys))
    if Path(output).suffix.lower() in (".onnx", ".h", ".c"):
        notes.append(f"{printable(output)} is a saved file, whatever its name; `netspec export` makes ONNX or C of it")
    for note in notes:
        warnings.warn(note, stacklevel=1)
    netspec.save(models[key], output, {"source": source | {"key": key}})
    print(f"wrote {printable(output)}: {printable(key)}, a {type(models[key]).__name__}")


def _convert(path: str, args: Namespace) -> tuple[dict[str, Any], dict[str, str], list[str], dict[str, Any]]:
    options = {name: getattr(args, name) for name in _FOR_SB3}
    with open(path, "rb") as file:
        is_zip = looks_like_zip(file.read(4)) or args.file.lower().endswith(".zip")
    if not is_zip:
        if given := [name.replace("_", "-") for name, value in options.items() if value]:
            raise load_error(path, f"it is not a stable-baselines3 zip, which --{given[0]} is for")
        return *rllab.convert(path, args.max_bytes), {"library": "rllab"}
    models, notes, source = sb3.convert(path, max_bytes=args.max_bytes, **options)
    if args.vecnormalize:
        options["vecnormalize"] = _fingerprint(args.vecnormalize, args.vecnormalize)
    return models, {}, notes, source | {name: value for name, value in options.items() if value}


def _default_output(source: str) -> str:
    output = re.sub(r"(\.[A-Za-z]\w*)?$", ".safetensors", source, count=1)  # "lr0.001" has no suffix
    if not os.path.isfile(source):
        os.stat(source)
        raise NetspecError(f"{printable(source)} is no plain file to name the output after; give -o FILE")
    if os.path.lexists(output):
        raise NetspecError(f"{printable(output)} exists; name it with -o to replace it, or choose another")
    return output


def _fingerprint(name: str, path: str) -> dict[str, str]:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"file": printable(Path(name).name), "sha256": digest.hexdigest()}
