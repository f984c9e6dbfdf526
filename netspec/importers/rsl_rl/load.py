"""Converts a checkpoint of rsl_rl, by the steps that the package's docstring lists.

`load_rsl_rl` issues its notes as warnings. The `import` command calls `convert`, which has them.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.importers.guards import Budget, Unreadable, reading
from netspec.importers.rsl_rl.blueprints import Network
from netspec.importers.rsl_rl.checkpoint import Checkpoint, Place
from netspec.importers.rsl_rl.networks import BY_EXPORT
from netspec.importers.rsl_rl.options import Options, checked_options
from netspec.importers.stacks.blueprints import build_model
from netspec.io.container import load_error
from netspec.specs import limits
from netspec.support import paths


class _Assumed(str):
    """A default that can be told from the same text given by the caller."""


_ASSUMED_ELU = _Assumed("elu")


@dataclass
class Imported:
    """The models by key, and how they were read.

    Attributes:
        iteration: That of training, if the file says.
        refused: Why each other model was left out, by key.
        notes: What else to warn of.
    """

    iteration: int | None
    models: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def load_rsl_rl(
    path: paths.Path,
    activation: str = _ASSUMED_ELU,
    *,
    std_type: Literal["scalar", "log"] | None = None,
    std_range: Sequence[float] | None = None,
    value_range: Sequence[float] | None = None,
    ignore: Sequence[str] = (),
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> dict[str, Any]:
    """Imports an rsl_rl checkpoint as a dict of netspec models, with their normalizers and RNNs.

    `models["policy"].act(observation, deterministic=True)` returns what rsl_rl's inference policy
    does. PyTorch is not needed, and no code from the file is run. If the policy cannot be converted
    exactly, this raises `LoadError`. Any other such model is left out, with a warning that says
    why.

    Args:
        path: The file that the runner's `save` wrote, such as "model_500.pt".
        activation: The activation in the training config, as rsl_rl spells it. A checkpoint does
            not record it, so you get a warning if you leave it out.
        std_type: The config's `std_type` or `noise_std_type`. It is needed only for a
            state-dependent standard deviation.
        std_range: The config's bounds on the standard deviation. The default is rsl_rl's.
        value_range: The config's range of values, for SAC's categorical critics.
        ignore: Entries or modules that a fork of rsl_rl added, to be skipped. List only those that
            the policy does not use.
        max_bytes: A limit on how much is read, and on the size of the arrays.
    """
    options = checked_options(activation, std_type, std_range, value_range, ignore, max_bytes)
    imported = convert(path, options)
    if activation is _ASSUMED_ELU:
        imported.notes.append(
            "a checkpoint does not hold its activation, so elu is assumed; "
            "pass the one in the run's config"
        )
    for note in [*imported.refused.values(), *imported.notes]:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return imported.models


def convert(path: paths.Path, options: Options) -> Imported:
    """Converts the policy, or raises `LoadError`, and each other model that can be converted."""
    with reading(path), np.errstate(all="ignore"):  # what overflows is refused as not finite
        checkpoint = Checkpoint(paths.to_path(path), options.max_bytes)
        places = checkpoint.places()
        if options.activation_name == "crelu" and checkpoint.may_be_of_version_1:
            raise Unreadable(
                "its version is unclear, and 'crelu' meant 'relu' in rsl_rl 1, but 'elu' from 2.2 "
                "on; pass one of those as the activation"
            )
        imported = _build_models(checkpoint, places, options)
        _require_none_left_over(checkpoint, places, options.ignore)
    normalizer = places["policy"].normalizer
    if checkpoint.has_tensors_in(normalizer) and f"{normalizer}.count" not in checkpoint.stored:
        imported.notes.append(
            "its normalizers have no count, so update_normalizer starts them anew, as rsl_rl "
            "would; to go on from them, set the parameter normalizer/count"
        )
    return imported


def _build_models(checkpoint: Checkpoint, places: dict[str, Place], options: Options) -> Imported:
    imported = Imported(checkpoint.iteration)
    budget = Budget(2 * options.max_bytes, "bytes of models")
    for key, place in places.items():
        if key != "policy" and not any(map(checkpoint.has_tensors_in, place.modules)):
            continue  # it was taken out, to make the file smaller
        try:
            network = Network(checkpoint, place, options)
            if place.kind == "policy":
                blueprint = network.policy()
            elif place.kind == "value":
                blueprint = network.value_function(imported.models["policy"].action_space)
            else:
                blueprint = network.q_function(imported.models["policy"].action_space)
            _require_all_taken(checkpoint, place)
            imported.models[key] = build_model(blueprint, budget)
        except NetspecError as error:
            if key == "policy":
                raise Unreadable(str(error)) from error
            imported.refused[key] = f"cannot convert {show(key)}: {error}"
            for module in place.modules:
                checkpoint.tensors.ignore(f"{module}.")
            if place.std_owner:  # from version 4, that is all of the network
                checkpoint.tensors.ignore(f"{place.std_owner}.")
    return imported


def _require_all_taken(checkpoint: Checkpoint, place: Place) -> None:
    """Refuses a network whose modules have more tensors than rsl_rl's do."""
    prefixes = tuple(f"{module}." for module in place.modules)
    left_over = [name for name in checkpoint.tensors.left_over() if name.startswith(prefixes)]
    if left_over:
        raise Unreadable(f"rsl_rl's own networks have no place for {show(left_over)}; {BY_EXPORT}")


def _require_none_left_over(
    checkpoint: Checkpoint, places: dict[str, Place], ignore: Sequence[str]
) -> None:
    """Refuses what a fork has added, such as an encoder, since the policy may need it."""
    own_entries = {place.body.partition(".")[0] for place in places.values()}
    unknown = dict.fromkeys(
        _owner_of(name, own_entries)
        for name in checkpoint.tensors.left_over()
        if not any(f".{ignored}." in f".{name}." for ignored in ignore)
    )
    if unknown:
        raise Unreadable(
            f"it also holds {show(list(unknown))}, which rsl_rl itself does not write. If the "
            f"policy does not use those, name them in ignore (--ignore); else {BY_EXPORT}"
        )


def _owner_of(name: str, own_entries: set[str]) -> str:
    """The entry that a tensor is in, or in an entry of rsl_rl's own, the outermost module."""
    entry, *steps = name.split(".")
    return f"{entry}.{steps[0]}" if entry in own_entries and steps else entry
