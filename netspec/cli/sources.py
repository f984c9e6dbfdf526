"""The kinds of file that `netspec import` converts: a table, and a function for each row.

The importers are imported where they are used, so that the other commands start without them.
"""

import hashlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import netspec
from netspec.cli import outputs
from netspec.core.errors import printable
from netspec.io import file_kinds
from netspec.io.container import load_error
from netspec.io.file_kinds import FileKind
from netspec.rl.bounds import lacks_bounds, with_bounds_of

Options = dict[str, Any]
"""Those of a source's options that the user gave, by their names in Python."""

_SB3_DEFAULTS: Options = {
    "vecnormalize": None,
    "action_mask": None,
    "assume_stock": False,
    "activation": None,
    "group": False,
}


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


class Source(NamedTuple):
    """One importer.

    Attributes:
        what: What it takes, for messages.
        options: Those of the command's options that only some sources take, and this one does.
        convert: Takes the path, those options, and all arguments, in which `output` is set.
    """

    what: str
    options: tuple[str, ...]
    convert: Callable[[str, Options, Namespace], Converted]


def sources() -> dict[FileKind, Source]:
    """The importer for each kind of file that has one."""
    from netspec.importers import identify

    sb3 = Source("a stable-baselines3 zip", tuple(_SB3_DEFAULTS), _from_sb3)
    rsl_rl_options = ("activation", "std_type", "std_range", "value_range", "ignore")
    return {
        identify.SB3_MODEL: sb3,
        identify.SB3_POLICY_FILE: sb3,
        file_kinds.RSL_RL: Source("a checkpoint of rsl_rl", rsl_rl_options, _from_rsl_rl),
        file_kinds.ONNX: Source("an ONNX file", ("outputs", "shapes"), _from_onnx),
        file_kinds.PICKLE: Source("a snapshot of rllab", ("env",), _from_rllab),
    }


def _from_sb3(path: str, options: Options, args: Namespace) -> Converted:
    from netspec.importers import sb3

    if options.get("vecnormalize"):
        outputs.require_harmless(args.output, options["vecnormalize"])
    all_options = _SB3_DEFAULTS | options
    imported = sb3.convert(path, sb3.checked_options(max_bytes=args.max_bytes, **all_options))
    models = {"agent": imported.models} if options.get("group") else imported.models
    converted = Converted(models, imported.source | options, warnings=imported.notes)
    statistics = imported.vecnormalize
    if statistics:
        outputs.require_harmless(args.output, statistics)  # it may have been found beside the file
        converted.source["vecnormalize"] = name_and_digest(statistics, statistics)
        converted.facts.append(
            f"it has the VecNormalize statistics of {statistics}, so it takes raw observations"
        )
    if imported.action_mask:
        converted.source["action_mask"] = imported.action_mask
        converted.facts.append(
            f"it observes a Dict, with the mask of legal actions under {imported.action_mask!r}"
        )
    return converted


def _from_rsl_rl(path: str, options: Options, args: Namespace) -> Converted:
    from netspec.importers import rsl_rl

    checked = rsl_rl.checked_options(max_bytes=args.max_bytes, **options)
    imported = rsl_rl.convert(path, checked)
    source = {"library": "rsl_rl", "iteration": imported.iteration, **options}
    source["activation"] = checked.activation_name
    converted = Converted(imported.models, source, imported.notes, refused=imported.refused)
    if "activation" not in options:
        converted.warnings.append(
            f"a checkpoint does not hold its activation, so {checked.activation_name} is assumed; "
            "give the one in the run's config as --activation"
        )
    chosen = imported.models.get(args.key or "policy")
    if chosen is not None and chosen.to_spec()["normalize_observations"]:
        converted.facts.append("it has the checkpoint's normalizer, so it takes raw observations")
    return converted


def _from_onnx(path: str, options: Options, args: Namespace) -> Converted:
    if "shapes" in options:
        options = options | {"shapes": dict(options["shapes"])}
    network = netspec.load_onnx(path, max_bytes=args.max_bytes, **options)
    if os.path.exists(args.output):
        for data_file in _external_data_files(path):
            outputs.require_harmless(args.output, data_file)
    left_out = network.interface.left_out
    facts = [f"the output {name!r} is left out: {why}" for name, why in left_out.items()]
    return Converted({"policy": network}, {"library": "onnx", **options}, facts=facts)


def _external_data_files(path: str) -> Iterator[str]:
    """The files beside an ONNX file that hold its weights."""
    import onnx

    graph = onnx.load_model(path, "protobuf", load_external_data=False).graph
    constants = [attribute.t for node in graph.node for attribute in node.attribute]
    entries = [entry for x in [*graph.initializer, *constants] for entry in x.external_data]
    for location in {entry.value for entry in entries if entry.key == "location"}:
        yield os.path.join(os.path.dirname(path), location)


def _from_rllab(path: str, options: Options, args: Namespace) -> Converted:
    from netspec.importers import rllab

    imported = rllab.convert(path, args.max_bytes)
    if not imported.models and not imported.refused:
        raise load_error(
            path, "it is a pickle with no rllab model in it; netspec.legacy.read_snapshot shows it"
        )
    source = {"library": "rllab", **options}
    converted = Converted(imported.models, source, refused=imported.refused)
    if imported.has_statistics:
        converted.facts.append(
            "it has the statistics of its NormalizedEnv, so it takes raw observations"
        )
    if "env" in options:
        if not any(map(lacks_bounds, imported.models.values())):
            raise load_error(
                path, "no policy in it lacks the bounds of its actions, which --env is for"
            )
        env_spec = netspec.EnvSpec.convert(options["env"])
        converted.models = {
            key: with_bounds_of(model, env_spec) for key, model in imported.models.items()
        }
    return converted


def name_and_digest(given_name: str, path: str) -> dict[str, str]:
    """The last part of the name, and the SHA-256 of the file at `path`. A folder has no digest."""
    if os.path.isdir(path):
        return {"file": printable(Path(given_name).resolve().name)}
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return {"file": printable(Path(given_name).name), "sha256": digest.hexdigest()}
