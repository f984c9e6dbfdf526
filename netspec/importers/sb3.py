"""The models in a stable-baselines3 zip."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np

from netspec.core import paths
from netspec.core.errors import NetspecError, at, show
from netspec.core.kinds import FLAG, NAME, SIZE, to_function
from netspec.importers.sb3_layers import ACTIVATIONS, Spec
from netspec.importers.sb3_models import Conversion
from netspec.importers.sb3_zip import BY_HAND, Zip
from netspec.importers.streams import Unreadable, reading
from netspec.importers.vecnormalize import Statistics, lying_beside, read_statistics
from netspec.io.container import load_error
from netspec.spaces import Box
from netspec.specs import limits

_EXTRACTORS = [
    f"stable_baselines3.common.{module}.{name}"
    for module in ("torch_layers", "policies")  # where they were before 0.7
    for name in ("FlattenExtractor", "NatureCNN", "CombinedExtractor")
]


class Imported(NamedTuple):
    models: dict[str, Any]
    notes: list[str]
    source: dict[str, Any]


def load_sb3(
    path: paths.Path,
    vecnormalize: paths.Path | None = None,
    *,
    action_mask: str | None = None,
    assume_stock: bool = False,
    activation: Any = None,
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> dict[str, Any]:
    """The models of a stable-baselines3 or sb3-contrib zip, by key. It needs no PyTorch, and runs nothing in the files.

    `["policy"].act(observation, deterministic=True)` is what `predict` gives. What cannot be converted exactly raises
    `LoadError`.

    Args:
        vecnormalize: The path of the `VecNormalize` pickle. The models then take raw observations.
        action_mask: For MaskablePPO: the key of the mask, in what is then a Dict observation.
        assume_stock: Your word that a policy class of your own only set options.
        activation: That of the hidden layers, in place of what the zip says: PyTorch's class or its name, with
            PyTorch's defaults, or a function of netspec's.
        max_bytes: Bounds what is read, and the arrays.
    """
    models, notes, _ = convert(path, vecnormalize, action_mask, assume_stock, activation, max_bytes)
    for note in notes:
        warnings.warn(str(load_error(path, note)), stacklevel=2)
    return models


def convert(
    path: paths.Path,
    vecnormalize: paths.Path | None,
    action_mask: str | None,
    assume_stock: bool,
    activation: Any,
    max_bytes: int,
) -> Imported:
    with at("action_mask"):
        mask = None if action_mask is None else NAME.convert(action_mask)
    with at("assume_stock"):
        assume_stock = FLAG.convert(assume_stock)
    with at("activation"):
        given = None if activation is None else _given_activation(activation)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    if not os.path.isfile(name := paths.to_path(path)) and os.path.isfile(f"{name}.zip"):  # as SB3's `load` takes it
        name += ".zip"
    with reading(path), open(name, "rb") as file:
        saved = Zip(file, max_bytes)
        _require_stock(saved, assume_stock)
        notes, observed, known = _mask_notes(saved, mask), saved.space("observation_space"), given or _activation(saved)
        statistics = Statistics({}) if vecnormalize is None else read_statistics(vecnormalize, observed, max_bytes)
        said = saved.option("activation_fn", None) if given else None
        if isinstance(said, str) and ACTIVATIONS.get(said, given) != given:
            notes.append(f"it was trained with {said}, but activation takes the place of that")
        with np.errstate(all="ignore"):  # what overflows is refused as not finite
            conversion = Conversion(saved, observed, statistics, mask, known, max_bytes)
            models = _all_models(conversion)
        if (acted := statistics.action_space) and saved.to_space(acted, "action_space") != saved.space("action_space"):
            notes.append("the VecNormalize file was saved with another action space, so it may be another model's")
    if not saved.is_stock:
        default = conversion.activation.get("nonlinearity")
        assumed = "" if known else f", such as the activation {default}; else pass activation"
        notes.append(f"the zip does not hold what {saved.policy_class} set, so SB3's defaults are assumed{assumed}")
        if mask is None and conversion.is_actor_critic and not isinstance(models["policy"].action_space, Box):
            notes[-1] += ". If it was trained with action masks, pass action_mask"
    if vecnormalize is None:
        notes += _normalization_notes(name, saved, conversion)
    source = {"library": "stable-baselines3", "version": saved.version, "policy_class": saved.policy_class}
    return Imported(models, list(dict.fromkeys(notes + saved.notes + conversion.notes)), source)


def _require_stock(saved: Zip, assume_stock: bool) -> None:
    if not saved.is_stock and not assume_stock:
        raise Unreadable(
            f"its policy class, {saved.policy_class}, is not one that is known here. If it only sets options, pass "
            f"assume_stock=True (--assume-stock); else {BY_HAND}"
        )
    extractor = saved.option("features_extractor_class", _EXTRACTORS[0])
    if not isinstance(extractor, str) or extractor not in _EXTRACTORS:
        name = saved.printed("features_extractor_class")
        raise Unreadable(
            f"its features extractor, {name}, is custom code, which the zip's tensors do not describe; {BY_HAND}"
        )


def _given_activation(given: Any) -> Spec:
    """PyTorch's meaning of a name comes first: its leaky ReLU has another slope than netspec's."""
    if isinstance(given, type) and (name := f"{given.__module__}.{given.__name__}") in ACTIVATIONS:
        return ACTIVATIONS[name]
    by_name = {name.rpartition(".")[2].lower(): spec for name, spec in ACTIVATIONS.items()}
    found = by_name.get(given.replace("_", "").lower()) if isinstance(given, str) else None
    return found or {"nonlinearity": to_function(given)}


def _activation(saved: Zip) -> Spec | None:
    if (name := saved.option("activation_fn", None)) is None:
        return None
    if not isinstance(name, str) or name not in ACTIVATIONS:
        raise Unreadable(
            f"its activation, {saved.printed('activation_fn')}, is not one that is known here. Name or register its "
            f"equal, and pass that as activation (--activation); or {BY_HAND}"
        )
    return ACTIVATIONS[name]


def _all_models(conversion: Conversion) -> dict[str, Any]:
    try:
        models = dict(conversion.models())
    except NetspecError as error:  # custom code is the likely cause, and its tensors are a better sign of that
        left = [key for key in conversion.tensors.left if "features_extractor." in key]
        hint = f" (left over so far: {show(left)})" if left else ""
        raise Unreadable(f"{error}{hint}. If it is not a stock policy, {BY_HAND}") from error
    if left := list(conversion.tensors.left):
        raise Unreadable(f"a stock policy has no place for {len(left)} of its tensors, {show(left)}; {BY_HAND}")
    return models


def _mask_notes(saved: Zip, mask: str | None) -> list[str]:
    is_maskable = "Maskable" in saved.policy_class
    if mask is not None and saved.is_stock and not is_maskable:
        raise Unreadable(f"action_mask is for MaskablePPO, and its policy is a {saved.policy_class}")
    note = "it was trained with action masks, but now every action is allowed; pass action_mask (--action-mask)"
    return [note] if is_maskable and mask is None else []


def _normalization_notes(path: str, saved: Zip, conversion: Conversion) -> list[str]:
    advice = "pass it as vecnormalize (--vecnormalize), or the actions will be wrong"
    if found := lying_beside(path):
        return [f"the VecNormalize file {os.path.relpath(found)} lies beside it; {advice}"]
    # Only `VecNormalize` makes these algorithms keep that. The others always do.
    on_policy = conversion.is_actor_critic or conversion.is_ars
    if on_policy and saved.data.get("_last_original_obs") is not None:
        return [f"it was trained under VecNormalize; if that normalized observations, find its file and {advice}"]
    return []
