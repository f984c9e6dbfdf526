"""Annotations that check a constructor's argument and bring it to one form, however it was written.

They are plain functions because they run on every load, where importing pydantic would cost more than all the rest.
"""

import functools
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Annotated, Any, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from netspec.core import registry
from netspec.core.errors import at, expected, show

Schema = dict[str, Any]
P = ParamSpec("P")
G = TypeVar("G")

MOST_ITEMS = 10_000  # in a list of sizes, each of which may be a layer
_EXPONENT = (
    r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"  # 1e-6, which a YAML 1.1 parser hands to a validator as text
)


@dataclass(frozen=True, eq=False)
class Kind:
    """The metadata of an annotation: `Annotated[int, Kind(...)]`.

    Attributes:
        convert: Gives the value's one form, or raises a `SpecError`. Converting twice changes nothing.
        schema: The JSON Schema of the value in a spec.
        dump: Gives the converted value as plain data, where the general rule would not do.
        record: Gives what to record of the converted value, where that is less than all of it.
        ordered: Whether the value is a mapping whose order matters, which a spec then states.
    """

    convert: Callable[[Any], Any]
    schema: Schema
    dump: Callable[[Any], Any] | None = None
    record: Callable[[Any], Any] | None = None
    ordered: bool = False

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A script's class is pickled with its annotations. They go by name, or by the call that made them."""
        for module in _HOMES:
            for name, value in vars(sys.modules[module]).items():
                if value is self or (
                    hasattr(value, "__metadata__") and value.__metadata__[0] is self
                ):
                    return named, (module, name)
        return vars(self).get("_call") or super().__reduce_ex__(protocol)


_HOMES = [
    f"netspec.{name}"
    for name in ("core.kinds", "layers.base", "layers.initializers", "spaces.env_spec")
]


def named(module: str, name: str) -> Kind:
    """Stored pickles name this function: it must stay here."""
    value = getattr(sys.modules[module], name)
    return value if isinstance(value, Kind) else value.__metadata__[0]


def _factory(function: Callable[P, Kind]) -> Callable[P, Kind]:
    @functools.wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> Kind:
        vars(kind := function(*args, **kwargs))["_call"] = (
            functools.partial(make, *args, **kwargs),
            (),
        )
        return kind

    return make


def means_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null"))


def to_number(value: Any, what: str = "a number") -> float:
    """A float, maybe infinite, from any real number or from its text."""
    if type(value) is float and not math.isnan(value):
        return value
    found = value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    try:
        if isinstance(value, str):
            value = float(re.sub(r"(?i)\.(?=inf)", "", value.replace("\N{MINUS SIGN}", "-")))
        if isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value):
            return float(str(value)) if isinstance(value, np.floating) else float(value)
    except (ValueError, OverflowError):
        pass
    comma = isinstance(found, str) and re.search(r"\d,\d", found)
    raise expected(what, found, "write numbers with a decimal point and no comma" if comma else "")


@_factory
def number(what: str, holds: Callable[[float], bool], **bounds: float) -> Kind:
    def convert(value: Any) -> float:
        result = to_number(value, what)
        if not holds(result):
            raise expected(what, value)
        return result

    return Kind(convert, {"type": ["number", "string"], "pattern": _EXPONENT, **bounds})


@_factory
def integer(what: str, minimum: int = -(2**63), maximum: int = 2**63 - 1) -> Kind:
    def convert(value: Any) -> int:
        if type(value) is int and minimum <= value <= maximum:
            return value
        digits = isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d{1,40}\s*", value)
        exact = digits or (isinstance(value, Integral) and not isinstance(value, bool))
        result = int(value) if exact else to_number(value, what)
        if not minimum <= result <= maximum or result != int(result):
            raise expected(what, value)
        return int(result)

    return Kind(convert, {"type": "integer", **({"minimum": minimum} if minimum >= 0 else {})})


def is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def to_list(value: Any) -> list[Any]:
    """The items of a sequence or of text such as `(64, 64)`; a single value is a list of one."""
    if isinstance(value, str):
        bracketed = re.fullmatch(r"\s*[(\[](.*)[)\]]\s*", value, re.DOTALL)
        if bracketed or ", " in value:  # a bare `64,5` may be a decimal comma, so it is not split
            items = (bracketed[1] if bracketed else value).strip().removesuffix(",")
            return [item.strip() for item in items.split(",")] if items else []
    return list(value) if is_list(value) else [value]


def each(convert: Callable[[Any], Any], items: Sequence[Any]) -> tuple[Any, ...]:
    converted = []
    for index, item in enumerate(items):
        with at(index):
            converted.append(convert(item))
    return tuple(converted)


@_factory
def tuple_of(item: Kind, min_length: int = 0) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        items = to_list(value)
        if len(items) > MOST_ITEMS:
            raise expected(f"a list within the limit of {MOST_ITEMS:,} layers or axes", value)
        if len(items) < min_length:
            raise expected(f"a list of at least {min_length}", value)
        return each(item.convert, items)

    return Kind(
        convert,
        {"anyOf": [{"type": "array", "items": item.schema, "minItems": min_length}, item.schema]},
    )


@_factory
def mapping_of(item: Kind, what: str) -> Kind:
    def convert(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise expected(what, value)
        converted = {}
        for key, entry in value.items():
            with at(str(key)):
                converted[to_name(key)] = item.convert(entry)
        if len(converted) < len(value):
            raise expected("names that differ as text", list(value))
        return converted

    return Kind(convert, {"type": "object", "additionalProperties": item.schema}, ordered=True)


@_factory
def optional(kind: Kind) -> Kind:
    return replace(
        kind,
        convert=lambda value: None if means_none(value) else kind.convert(value),
        schema={"anyOf": [kind.schema, {"type": "null"}]},
    )


@_factory
def one_of(*options: str) -> Kind:
    def convert(value: Any) -> str:
        for option in options:
            if isinstance(value, str) and value.strip().lower() == option.lower():
                return option
        raise expected("one of " + ", ".join(map(show, options)), value)

    return Kind(convert, {"enum": list(options)})


def to_flag(value: Any) -> bool:
    if type(value) is bool:
        return value
    if isinstance(value, str | int | np.bool_ | np.integer):
        text = str(value).strip().lower()
        if text in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            return text in ("true", "yes", "on", "1")
    raise expected("true or false", value)


def to_name(value: Any) -> str:
    if isinstance(value, bool):
        raise expected("a name", value, "put a name such as on, off, yes or no in quotes")
    if not isinstance(value, str | Integral) or value == "":
        raise expected("a name", value)
    return str(value)


def to_function(value: Any) -> Any:
    if isinstance(value, str):
        return registry.find_function(value)
    if not callable(value) or isinstance(value, type):
        raise expected("a function or its name", value)
    return registry.own_function(value)


def to_tags(value: Any) -> dict[str, bool | None]:
    """`{tag: wanted}` from that mapping, from a list of tags, or from one tag."""
    pairs = (
        value if isinstance(value, Mapping) else dict.fromkeys(each(to_name, to_list(value)), True)
    )
    return mapping_of(optional(FLAG), "tags").convert(pairs)


def to_array(value: Any) -> Any:
    """A float64 array from an array, a number, or nested lists of numbers."""
    if type(value) is float and not math.isnan(value):
        return np.array(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        if np.isnan(value).any():
            raise expected("numbers", value, "it holds NaN")
        return value.astype(np.float64)
    if isinstance(value, list) and all(
        type(item) in (int, float) and abs(item) < 1e308 for item in value
    ):
        return np.array(value, np.float64)
    if not is_list(value) and not (
        isinstance(value, str) and re.fullmatch(r"\s*[(\[][^(\[]*[)\]]\s*", value)
    ):
        return np.array(to_number(value))
    rows = each(to_array, to_list(value))
    if len({row.shape for row in rows}) > 1:
        raise expected("rows of one length", value)
    if rows and rows[0].ndim >= 30:
        raise expected("an array of at most 30 axes", value)
    return np.array(rows)


SIZE = integer("a positive integer", 1)
COUNT = integer("an integer of 0 or more", 0)
SEED = integer("a seed: an integer of 0 or more", 0, 2**128)
POSITIVE = number("a positive number", lambda x: 0 < x < math.inf, exclusiveMinimum=0)
INTEGER = integer("an integer")
NUMBER = number("a finite number", math.isfinite)
FLAG = Kind(to_flag, {"type": "boolean"})
NAME = Kind(to_name, {"type": ["string", "integer"]})

Size = Annotated[int, SIZE]
Sizes = Annotated[Sequence[int], tuple_of(SIZE)]
SomeSizes = Annotated[Sequence[int], tuple_of(SIZE, min_length=1)]
Count = Annotated[int, COUNT]
Integer = Annotated[int, INTEGER]
Seed = Annotated[int, SEED]
Number = Annotated[float, NUMBER]
Positive = Annotated[float, POSITIVE]
NonNegative = Annotated[
    float, number("a number of 0 or more", lambda x: 0 <= x < math.inf, minimum=0)
]
Fraction = Annotated[
    float, number("a number in (0, 1]", lambda x: 0 < x <= 1, exclusiveMinimum=0, maximum=1)
]
Rate = Annotated[
    float, number("a number in [0, 1)", lambda x: 0 <= x < 1, minimum=0, exclusiveMaximum=1)
]
Flag = Annotated[bool, FLAG]
Name = Annotated[str, NAME]
Function = Annotated[Callable[..., Any] | str, Kind(to_function, {"$ref": "#/$defs/function"})]
Tags = Annotated[
    Mapping[str, bool | None] | Sequence[str],
    Kind(to_tags, {"type": ["object", "array", "string"]}),
]
Numbers = Annotated[
    Any, Kind(to_array, {"type": ["number", "array", "string"]}, lambda x: np.asarray(x).tolist())
]

FORWARDED = Kind(lambda value: value, {})
Forwarded = Annotated[Any, FORWARDED]
"""`**options: Forwarded` takes the keyword-only arguments of the parent's constructor as this one's own.

`Annotated[Forwarded, Group]` takes the fields of the dataclass `Group` too, for `take` to gather.
"""


def take(group: type[G], options: dict[str, Any]) -> G:
    """Makes a group of options from those among `options`, and removes them there."""
    return group(
        **{name: options.pop(name) for name in group.__dataclass_fields__ if name in options}
    )  # type: ignore[attr-defined]
