"""The models in a file of stable-baselines3's, sb3-contrib's or SBX's."""

import os
import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from netspec.core.errors import NetspecError, at, show
from netspec.core.kinds import FLAG, NAME, SIZE, to_function
from netspec.importers.pickles.streams import Unreadable, reading
from netspec.importers.sb3 import sbx_saved
from netspec.importers.sb3.builder import Builder, Inputs
from netspec.importers.sb3.layers import ACTIVATIONS, Spec
from netspec.importers.sb3.saved import Saved, opened_model
from netspec.importers.sb3.sbx_models import FlaxModels
from netspec.importers.sb3.spaces import BY_HAND, parts_of
from netspec.importers.sb3.torch_models import TorchModels
from netspec.importers.sb3.vecnormalize import Statistics
from netspec.importers.sb3.vecnormalize_search import Found, from_file, search
from netspec.io.container import load_error
from netspec.spaces import Box, Space
from netspec.spaces.goals import GoalBox
from netspec.specs import limits
from netspec.support import paths

_EXTRACTORS = [
    f"stable_baselines3.common.{module}.{name}"
    for module in ("torch_layers", "policies")  # where they were before 0.7
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]
_MASK_KEYS = (
    "action_mask",
    "legal_actions",
    "legal",
)  # the first that the observation does not have already


@dataclass
class Options:
    """The arguments of `load_sb3`, checked. None leaves `vecnormalize` and `action_mask` to the file."""

    vecnormalize: str | Literal[False] | None
    action_mask: str | Literal[False] | None
    assume_stock: bool
    activation: Spec | None
    max_bytes: int


@dataclass
class Imported:
    """The models by key, and how they were read.

    Attributes:
        notes: What to warn of.
        source: The library that wrote the file, its version and the policy's class.
        vecnormalize: The path of the statistics that went into the models.
        action_mask: The key under which they observe a mask.
    """

    models: dict[str, Any]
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
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> dict[str, Any]:
    """The models of stable-baselines3, sb3-contrib or SBX, by key. It imports none, and runs nothing in the files.

    `["policy"].act(observation, deterministic=True)` is what `predict` gives. What cannot be converted exactly raises
    `LoadError`.

    Args:
        path: What `model.save` or `policy.save` wrote, or the folder that it was unpacked to.
        vecnormalize: The path of the `VecNormalize` pickle; by default, the one that lies beside the model. The models
            then take raw observations. False leaves it out.
        action_mask: For MaskablePPO: the key of the mask, in what is then a Dict observation; by default
            "action_mask". False allows every action.
        assume_stock: Your word that a policy class of your own only set options.
        activation: That of the hidden layers, in place of what the zip says: PyTorch's class or its name, with
            PyTorch's defaults, or a function of netspec's.
        max_bytes: Bounds what is read, and the arrays.
    """
    imported = convert(
        path, checked_options(vecnormalize, action_mask, assume_stock, activation, max_bytes)
    )
    for note in imported.notes:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return imported.models


def checked_options(
    vecnormalize: Any, action_mask: Any, assume_stock: Any, activation: Any, max_bytes: Any
) -> Options:
    if vecnormalize is not None and vecnormalize is not False:
        with at("vecnormalize"):
            vecnormalize = paths.to_path(vecnormalize)
    if action_mask is not None and action_mask is not False:
        with at("action_mask"):
            action_mask = NAME.convert(action_mask)
    with at("assume_stock"):
        assume_stock = FLAG.convert(assume_stock)
    with at("activation"):
        activation = None if activation is None else _given_activation(activation)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    return Options(vecnormalize, action_mask, assume_stock, activation, max_bytes)


def convert(path: paths.Path, options: Options) -> Imported:
    name = paths.to_path(path)
    is_model = os.path.isfile(name) or os.path.isfile(os.path.join(name, "data"))
    if not is_model and os.path.isfile(f"{name}.zip"):  # as SB3's `load` takes it
        name += ".zip"
    # What overflows is refused as not finite.
    with reading(path), np.errstate(all="ignore"), opened_model(name, options.max_bytes) as saved:
        _require_stock(saved, options.assume_stock)
        seen = _seen_space(saved)
        mask = _mask_key(saved, seen, options.action_mask)
        activation = options.activation or _stored_activation(saved)
        found = _statistics(name, saved, seen, options)
        library = TorchModels if saved.flax_policy is None else FlaxModels
        builder = library(
            saved, Inputs(seen, found.statistics, mask), activation, options.max_bytes
        )
        models = _all_models(builder)
        notes = _notes(saved, options, builder, models["policy"])
    source = {
        "library": "stable-baselines3" if saved.flax_policy is None else "sbx",
        "version": saved.version,
        "policy_class": saved.policy_class,
    }
    return Imported(models, notes, source, found.path, mask)


def _require_stock(saved: Saved, assume_stock: bool) -> None:
    if not saved.is_stock and not assume_stock:
        raise Unreadable(
            f"its policy class, {saved.policy_class}, is not one that is known here. If it only sets options, pass "
            f"assume_stock=True (--assume-stock); else {BY_HAND}"
        )
    if saved.flax_policy is not None:  # each of its networks names its own extractor
        return
    extractor = saved.option("features_extractor_class", _EXTRACTORS[0])
    if not isinstance(extractor, str) or extractor not in _EXTRACTORS:
        name = saved.printed("features_extractor_class")
        raise Unreadable(
            f"its features extractor, {name}, is custom code, which the zip's tensors do not describe; {BY_HAND}"
        )


def _seen_space(saved: Saved) -> Space:
    if saved.flax_policy is not None:
        return sbx_saved.seen_space(saved)
    space = saved.space("observation_space")
    if saved.has_goal and isinstance(space, Box):
        return GoalBox(space.low, space.high, space.shape, space.dtype)
    return space


def _mask_key(saved: Saved, seen: Space, given: str | Literal[False] | None) -> str | None:
    if given is None and saved.is_maskable:
        return next((key for key in _MASK_KEYS if key not in parts_of(seen)), _MASK_KEYS[0])
    if given and saved.is_stock and not saved.is_maskable:
        raise Unreadable(
            f"action_mask is for MaskablePPO, and its policy class is {saved.policy_class}"
        )
    return given or None


def _statistics(path: str, saved: Saved, seen: Space, options: Options) -> Found:
    if options.vecnormalize is False:
        return Found(Statistics(seen))
    if options.vecnormalize is None:
        return search(path, saved, seen, options.max_bytes)
    return from_file(options.vecnormalize, saved, seen, options.max_bytes)


def _given_activation(given: Any) -> Spec:
    """PyTorch's meaning of a name comes first: its leaky ReLU has another slope than netspec's."""
    if isinstance(given, type) and (name := f"{given.__module__}.{given.__name__}") in ACTIVATIONS:
        return ACTIVATIONS[name]
    by_name = {name.rpartition(".")[2].lower(): spec for name, spec in ACTIVATIONS.items()}
    found = by_name.get(given.replace("_", "").lower()) if isinstance(given, str) else None
    return found or {"nonlinearity": to_function(given)}


def _stored_activation(saved: Saved) -> Spec | None:
    if saved.flax_policy is not None:
        return sbx_saved.stored_activation(saved.flax_policy)
    if (name := saved.option("activation_fn", None)) is None:
        return None
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise Unreadable(
            f"its activation, {saved.printed('activation_fn')}, is not one that is known here. Name or register its "
            f"equal, and pass that as activation (--activation); or {BY_HAND}"
        )
    return ACTIVATIONS[name]


def _all_models(builder: Builder) -> dict[str, Any]:
    try:
        models = dict(builder.models())
    except (
        NetspecError
    ) as error:  # custom code is the likely cause, and its tensors are a better sign of that
        left = [key for key in builder.tensors.left if "features_extractor." in key]
        hint = f" (left over so far: {show(left)})" if left else ""
        raise Unreadable(f"{error}{hint}. If it is not a stock policy, {BY_HAND}") from error
    if left := list(builder.tensors.left):
        raise Unreadable(
            f"a stock policy has no place for {len(left)} of its tensors, {show(left)}; {BY_HAND}"
        )
    if "policy" not in models:
        raise Unreadable("it holds no policy")
    return models


def _notes(saved: Saved, options: Options, builder: Builder, policy: Any) -> list[str]:
    """What the user's own word decided, and where the models do on purpose what may surprise."""
    notes = []
    said = saved.option("activation_fn", None)
    if (
        options.activation
        and isinstance(said, str)
        and ACTIVATIONS.get(said, options.activation) != options.activation
    ):
        notes.append(f"it was trained with {said}, but activation takes the place of that")
    if not saved.is_stock and saved.flax_policy is None:
        note = f"the zip does not hold what {saved.policy_class} set, so SB3's defaults are assumed"
        if options.activation is None and said is None:
            note += f", such as the activation {builder.activation.get('nonlinearity')}; else pass activation"
        takes_choices = "value_net.weight" in saved.tensors and not isinstance(
            policy.action_space, Box
        )
        if takes_choices and options.action_mask is None and not saved.is_maskable:
            note += ". If it was trained with action masks, pass action_mask"
        notes.append(note)
    for role in sorted(saved.spaces.shifted):
        notes.append(
            f"the choices of its {role} count from 0, since stable-baselines3 ignores their start"
        )
    return notes + builder.notes
