"""Converts a stable-baselines3 (SB3) file, by the steps that the package's docstring lists.

`load_sb3` issues its notes as warnings. The `import` command calls `convert`, which returns them.
*Stock* code is what SB3, sb3-contrib or SBX ships, as opposed to a user's own classes. The *seen*
space is that of the observations which SB3's networks were given, after all wrappers.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from netspec.core.errors import NetspecError, show
from netspec.importers.guards import Budget, Unreadable, reading
from netspec.importers.sb3 import files
from netspec.importers.sb3.activations import stored_activation
from netspec.importers.sb3.architecture import TorchArchitecture
from netspec.importers.sb3.extractor import OwnExtractor
from netspec.importers.sb3.group import group_of
from netspec.importers.sb3.inputs import Interface
from netspec.importers.sb3.options import Options, checked_options
from netspec.importers.sb3.parts import parts_of
from netspec.importers.sb3.saved import BY_HAND, Saved
from netspec.importers.sb3.sbx.architecture import FlaxArchitecture
from netspec.importers.sb3.spaces import PolicySpaces, policy_spaces
from netspec.importers.sb3.vecnormalize import Statistics, find_statistics, statistics_from_file
from netspec.importers.stacks.activations import TORCH_ACTIVATIONS, Activation
from netspec.importers.stacks.blueprints import build_model
from netspec.io.container import load_error
from netspec.spaces import Box, Space
from netspec.specs import limits
from netspec.support import paths

Architecture = TorchArchitecture | FlaxArchitecture

_MASK_KEYS = ("action_mask", "legal_actions", "legal")


@dataclass
class Imported:
    """The models by key, in a dict or a group, and how they were read.

    Attributes:
        notes: What to warn of.
        source: For a saved file's metadata: the library, its version and the policy's class.
        vecnormalize: The path of the statistics that went into the models.
        action_mask: The key of the action mask in the models' Dict observation, if they have one.
    """

    models: Any
    notes: list[str]
    source: dict[str, Any]
    vecnormalize: str | None
    action_mask: str | None


def load_sb3(
    path: paths.Path,
    vecnormalize: paths.Path | Literal[False] | None = None,
    *,
    action_mask: str | Literal[False] | None = None,
    assume_stock: bool = False,
    activation: Any = None,
    features_extractor: Any = None,
    group: bool = False,
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> Any:
    """Imports a model of stable-baselines3, sb3-contrib or SBX, as a dict of netspec models.

    `models["policy"].act(observation, deterministic=True)` returns what SB3's `predict` does. None
    of those libraries is imported, and no code from the files is run.

    Args:
        path: The file that `model.save` or `policy.save` wrote, or the folder that it was unpacked
            to.
        vecnormalize: The path of the `VecNormalize` pickle. By default, the one next to the model
            is used. Its statistics become part of the models, which then take raw observations.
            False leaves it out.
        action_mask: For MaskablePPO. The observation becomes a Dict, and this is the key of the
            mask in it: "action_mask" by default. False allows every action instead.
        assume_stock: Set it if the model has a custom policy class that only sets options, to
            import it as the standard class.
        activation: Replaces the hidden layers' activation that the file names. It is a PyTorch
            class or its name, with PyTorch's default arguments, or a netspec function.
        features_extractor: For a custom features extractor, an instance that is constructed as it
            was for training. The file's weights are loaded into copies of it, which `from_torch`
            converts.
        group: Returns one `Models` instead of a dict. In it, a shared extractor stays shared, and
            each target network is a `copy_of` its original.
        max_bytes: A limit on how much is read, and on the size of the arrays.

    Raises:
        LoadError: The model cannot be converted exactly.
    """
    options = checked_options(
        vecnormalize, action_mask, assume_stock, activation, max_bytes, features_extractor, group
    )
    imported = convert(path, options)
    for note in imported.notes:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return imported.models


def convert(path: paths.Path, options: Options) -> Imported:
    """Converts all models of a file, or raises `LoadError`."""
    model_path = files.locate(paths.to_path(path))
    with reading(path), np.errstate(all="ignore"):  # what overflows is refused as not finite
        saved = files.read_saved(model_path, options.max_bytes)
        _require_known_code(saved, options)

        spaces = policy_spaces(saved, options.max_bytes)
        mask_key = _mask_key(saved, spaces.seen, options.action_mask)
        activation = options.activation or stored_activation(saved)
        statistics = _statistics(model_path, saved, spaces, options)
        interface = Interface(spaces.seen, spaces.actions, statistics, mask_key)

        architecture = _architecture(saved, interface, activation, options)
        models: Any = _build_models(architecture, options.max_bytes)
        if options.group:
            models = group_of(models)
        notes = _notes(saved, spaces, options, architecture)
    source = {
        "library": "stable-baselines3" if saved.sbx_policy is None else "sbx",
        "version": saved.version,
        "policy_class": saved.policy_class,
    }
    return Imported(models, notes, source, statistics.path, mask_key)


def _require_known_code(saved: Saved, options: Options) -> None:
    """Refuses a policy or an extractor of the user's own, unless the options say what it does."""
    if not saved.is_stock and not options.assume_stock:
        raise Unreadable(
            f"its policy class, {saved.policy_class}, is not one that is known here. If it only "
            f"sets options, pass assume_stock=True (--assume-stock); else {BY_HAND}"
        )
    has_extractor = options.features_extractor is not None
    if saved.sbx_policy is not None:  # `networks_of` checks the extractor of each of its networks
        if has_extractor:
            raise Unreadable("it is SBX's, in which a PyTorch features_extractor has no place")
    elif not saved.kwargs.has_stock_extractor and not has_extractor:
        name = saved.kwargs.printed("features_extractor_class")
        raise Unreadable(
            f"its features extractor, {name}, is custom code, which the zip's tensors do not "
            "describe; pass an instance of it, as in netspec.load_sb3(path, features_extractor=...)"
        )


def _mask_key(saved: Saved, seen: Space, given: str | Literal[False] | None) -> str | None:
    """The key under which the models observe an action mask; None if they observe none."""
    if given is None and saved.is_maskable:
        free_keys = [key for key in _MASK_KEYS if key not in parts_of(seen)]
        # If all are taken, `Interface` refuses the first one, and asks the user for another name.
        return free_keys[0] if free_keys else _MASK_KEYS[0]
    if given and saved.is_stock and not saved.is_maskable:
        raise Unreadable(
            f"action_mask is for MaskablePPO, and its policy class is {saved.policy_class}"
        )
    return given or None


def _statistics(
    model_path: str, saved: Saved, spaces: PolicySpaces, options: Options
) -> Statistics:
    """Reads the `VecNormalize` file that the user names, or else looks for the model's own."""
    if options.vecnormalize is False:  # the user wants no normalization
        return Statistics(spaces.seen)
    if options.vecnormalize is None:
        return find_statistics(model_path, saved, spaces, options.max_bytes)
    return statistics_from_file(options.vecnormalize, saved, spaces, options.max_bytes)


def _architecture(
    saved: Saved, interface: Interface, activation: Activation | None, options: Options
) -> Architecture:
    if saved.sbx_policy is not None:
        return FlaxArchitecture(saved.sbx_policy, interface, activation, options.group)
    module = options.features_extractor
    extractor = None if module is None else OwnExtractor(module, options.max_bytes)
    return TorchArchitecture(saved, interface, activation, extractor, options.group)


def _build_models(architecture: Architecture, max_bytes: int) -> dict[str, Any]:
    """Builds each model, and makes sure that every tensor went into one."""
    budget = Budget(2 * max_bytes, "bytes of models")  # a shared module goes into each that uses it
    try:
        models = {
            key: build_model(blueprint, budget) for key, blueprint in architecture.blueprints()
        }
    except NetspecError as error:
        # A custom extractor is the likely cause, and its tensors are a better sign of that.
        suspects = [key for key in architecture.tensors.left_over() if "features_extractor." in key]
        hint = f" (left over so far: {show(suspects)})" if suspects else ""
        raise Unreadable(f"{error}{hint}. If it is not a stock policy, {BY_HAND}") from error
    left_over = architecture.tensors.left_over()
    if left_over:
        raise Unreadable(
            f"a stock policy has no place for {len(left_over)} of its tensors, {show(left_over)}; "
            f"{BY_HAND}"
        )
    if "policy" not in models:
        raise Unreadable("it holds no policy")
    return models


def _notes(
    saved: Saved, spaces: PolicySpaces, options: Options, architecture: Architecture
) -> list[str]:
    """The warnings for the user: what was overridden or assumed, and how models differ from SB3."""
    notes = []
    trained_with = saved.kwargs.activation_fn
    is_known = isinstance(trained_with, str) and trained_with in TORCH_ACTIVATIONS
    if options.activation and is_known and TORCH_ACTIVATIONS[trained_with] != options.activation:
        notes.append(f"it was trained with {trained_with}, but activation takes the place of that")
    if not saved.is_stock and saved.sbx_policy is None:
        notes.append(_assume_stock_note(saved, spaces, options, architecture.activation))
    for role in sorted(spaces.ignored_starts):
        notes.append(
            f"the choices of its {role} count from 0, since stable-baselines3 ignores their start"
        )
    return notes + architecture.notes


def _assume_stock_note(
    saved: Saved, spaces: PolicySpaces, options: Options, activation: Activation
) -> str:
    """Warns that a user's policy class may have set options which the zip does not record."""
    note = f"the zip does not hold what {saved.policy_class} set, so SB3's defaults are assumed"
    if options.activation is None and saved.kwargs.activation_fn is None:
        note += f", such as the activation {activation.nonlinearity}; else pass activation"
    is_actor_critic = "value_net.weight" in saved.tensors
    could_have_masks = is_actor_critic and not isinstance(spaces.actions, Box)
    if could_have_masks and options.action_mask is None and not saved.is_maskable:
        note += ". If it was trained with action masks, pass action_mask"
    return note
