"""The settings of a training run that its checkpoint does not hold, under rsl_rl's own names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from netspec.core.errors import SpecError, at, expected, unknown
from netspec.core.kinds import NAME, NUMBER, POSITIVE, SIZE, Kind, one_of, optional, tuple_of
from netspec.importers.stacks.activations import Activation, given_activation
from netspec.specs import limits

_TORCH_CLASSES = {
    "crelu": "CELU",
    "elu": "ELU",
    "gelu": "GELU",
    "identity": "Identity",
    "lrelu": "LeakyReLU",
    "mish": "Mish",
    "relu": "ReLU",
    "selu": "SELU",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "swish": "SiLU",
    "tanh": "Tanh",
}

Range = tuple[float, float]


@dataclass(frozen=True)
class Options:
    """The checked arguments of `load_rsl_rl`, which describes them."""

    activation_name: str
    std_type: str | None
    std_range: Range | None
    value_range: Range | None
    ignore: tuple[str, ...]
    max_bytes: int

    @property
    def activation(self) -> Activation:
        return given_activation(_TORCH_CLASSES[self.activation_name])


def checked_options(
    activation: str = "elu",
    std_type: str | None = None,
    std_range: Sequence[float] | None = None,
    value_range: Sequence[float] | None = None,
    ignore: Sequence[str] = (),
    max_bytes: int = limits.SNAPSHOT_BYTES,
) -> Options:
    with at("activation"):
        activation = _to_activation_name(activation)
    with at("std_type"):
        std_type = optional(one_of("scalar", "log")).convert(std_type)
    with at("std_range"):
        std_range = _to_range(std_range, POSITIVE)
    with at("value_range"):
        value_range = _to_range(value_range, NUMBER)
    with at("ignore"):
        ignored = tuple_of(NAME).convert(ignore)
    with at("max_bytes"):
        max_bytes = SIZE.convert(max_bytes)
    return Options(activation, std_type, std_range, value_range, ignored, max_bytes)


def _to_activation_name(value: Any) -> str:
    if not isinstance(value, str):
        raise expected("the name of an activation, as in rsl_rl's config", value)
    if value.lower() not in _TORCH_CLASSES:
        raise SpecError(unknown("activation", value, _TORCH_CLASSES))
    return value.lower()


def _to_range(value: Any, bound: Kind) -> Range | None:
    bounds = optional(tuple_of(bound)).convert(value)
    if bounds is not None and (len(bounds) != 2 or bounds[0] >= bounds[1]):
        raise expected("a lower and a higher bound", value)
    return bounds
