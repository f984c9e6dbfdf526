"""The arguments that `load_sb3` and the `import` command share, checked before any file is read."""

from dataclasses import dataclass
from typing import Any, Literal

from netspec.core.errors import at
from netspec.core.kinds import FLAG, NAME, SIZE
from netspec.importers.pytorch.modules import checked_module
from netspec.importers.stacks.activations import Activation, given_activation
from netspec.support import paths


@dataclass
class Options:
    """The arguments of `load_sb3`, which documents them. None leaves a choice to the file."""

    vecnormalize: str | Literal[False] | None
    action_mask: str | Literal[False] | None
    assume_stock: bool
    activation: Activation | None
    max_bytes: int
    features_extractor: Any
    group: bool


def checked_options(
    vecnormalize: Any,
    action_mask: Any,
    assume_stock: Any,
    activation: Any,
    max_bytes: Any,
    features_extractor: Any = None,
    group: Any = False,
) -> Options:
    """Converts the user's arguments. A wrong one raises a `SpecError` that names it."""
    if vecnormalize is not None and vecnormalize is not False:
        with at("vecnormalize"):
            vecnormalize = paths.to_path(vecnormalize)
    if action_mask is not None and action_mask is not False:
        with at("action_mask"):
            action_mask = NAME.convert(action_mask)
    with at("assume_stock"):
        assume_stock = FLAG.convert(assume_stock)
    if activation is not None:
        with at("activation"):
            activation = given_activation(activation)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    if features_extractor is not None:
        with at("features_extractor"):
            features_extractor = checked_module(features_extractor)
    with at("group"):
        group = FLAG.convert(group)
    return Options(
        vecnormalize, action_mask, assume_stock, activation, max_bytes, features_extractor, group
    )
