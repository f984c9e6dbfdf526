"""Annotations that check a constructor's argument and convert it to a canonical form.

    def __init__(self, hidden_sizes: Sizes = (32, 32), min_std: Positive | None = None): ...

Here `hidden_sizes` arrives as a tuple of positive ints, whether the caller wrote `[64, 64]`, `64`
or `"(64, 64)"`. Each such annotation carries a `Kind`, which `core.signature` applies to every
call. This module has the common ones, the functions that make others, and their conversions.

Stored pickles name `Kind`, `named`, `each`, `means_none` and the `to_*` functions in this module.
"""

import functools
import inspect
import math
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Annotated, Any, ParamSpec, SupportsIndex, TypeVar

import numpy as np

from netspec.core import registry
from netspec.core.errors import at, expected, show

Schema = dict[str, Any]
P = ParamSpec("P")
G = TypeVar("G")

MOST_ITEMS = 10_000  # in a list of sizes, each of which may be a layer

# 1e-6, which a YAML 1.1 parser hands to a schema's validator as text.
_EXPONENT = r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"
_TRUE_WORDS = ("true", "yes", "on", "1")
_FALSE_WORDS = ("false", "no", "off", "0")

_published = [__name__]  # the modules whose kinds a user's class may have in its annotations


@dataclass(frozen=True, eq=False)
class Kind:
    """The metadata of an annotation: `Annotated[int, Kind(...)]`.

    Attributes:
        convert: Gives the value in its canonical form, or raises a `SpecError`. Converting twice
            changes nothing.
        schema: The JSON Schema of the value in a spec.
        dump: Gives the converted value as plain data, where the general rule would not do.
        record: Gives what to record of the converted value, where that is less than all of it.
        ordered: Whether the value is a mapping whose order matters, which a spec then states.
        remake: For a kind from a function such as `tuple_of`, the call that makes it again.
    """

    convert: Callable[[Any], Any]
    schema: Schema
    dump: Callable[[Any], Any] | None = None
    record: Callable[[Any], Any] | None = None
    ordered: bool = False
    remake: Callable[[], "Kind"] | None = field(default=None, init=False, repr=False)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickles a kind by its name, or by the call that made it, so that no code is stored.

        cloudpickle stores a script's class by value, with the annotations of its constructor.
        """
        for module in _published:
            for name, value in vars(sys.modules[module]).items():
                if _unwrapped(value) is self:
                    return named, (module, name)
        if self.remake:
            return self.remake, ()
        return super().__reduce_ex__(protocol)


def publish_kinds(module: str) -> None:
    """Makes the kinds in `module` pickle by name. The module and those names must then stay."""
    _published.append(module)


def named(module: str, name: str) -> Kind:
    """The kind that a module holds under this name, bare or in an annotation."""
    return _unwrapped(getattr(sys.modules[module], name))


def _unwrapped(value: Any) -> Any:
    """`kind` for `Annotated[X, kind]`; any other value as it is."""
    return value.__metadata__[0] if hasattr(value, "__metadata__") else value


def _factory(function: Callable[P, Kind]) -> Callable[P, Kind]:
    """Marks a function that makes kinds, so that each remembers the call as its `remake`."""

    @functools.wraps(function)
    def make(*args: P.args, **kwargs: P.kwargs) -> Kind:
        kind = function(*args, **kwargs)
        object.__setattr__(kind, "remake", functools.partial(make, *args, **kwargs))
        return kind

    return make


# Conversions. Several begin with a test of the exact type, as a fast path for the usual value.


def means_none(value: Any) -> bool:
    """Whether it is None, or the text `none` or `null` in any case."""
    return value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null"))


def to_number(value: Any, what: str = "a number") -> float:
    """A float from any real number or from its text. It may be infinite, but not NaN."""
    if type(value) is float and not math.isnan(value):
        return value
    scalar = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    try:
        if isinstance(scalar, str):
            text = scalar.replace("\N{MINUS SIGN}", "-")
            scalar = float(re.sub(r"(?i)\.(?=inf)", "", text))  # YAML writes `.inf`
        if isinstance(scalar, Real) and not isinstance(scalar, bool) and not math.isnan(scalar):
            # By way of its text, float32's 0.1 gives 0.1 and not 0.10000000149.
            return float(str(scalar)) if isinstance(scalar, np.floating) else float(scalar)
    except (ValueError, OverflowError):
        pass
    if isinstance(value, str) and re.search(r"\d,\d", value):
        raise expected(what, value, "write numbers with a decimal point and no comma")
    raise expected(what, value)


def to_flag(value: Any) -> bool:
    """A bool from a bool, 0 or 1, or a word such as `yes` or `off`."""
    if type(value) is bool:
        return value
    if isinstance(value, str | int | np.bool_ | np.integer):
        word = str(value).strip().lower()
        if word in _TRUE_WORDS:
            return True
        if word in _FALSE_WORDS:
            return False
    raise expected("true or false", value)


def to_name(value: Any) -> str:
    """A name from text that is not empty, or from an integer."""
    if isinstance(value, bool):
        raise expected("a name", value, "put a name such as on, off, yes or no in quotes")
    if not isinstance(value, str | Integral) or value == "":
        raise expected("a name", value)
    return str(value)


def to_function(value: Any) -> Any:
    """The function for a registered name, or the function given. `np.tanh` becomes netspec's."""
    if isinstance(value, str):
        return registry.find_function(value)
    if not callable(value) or isinstance(value, type):
        raise expected("a function or its name", value)
    return registry.own_function(value)


def to_nonlinearity(value: Any) -> Any:
    """As `to_function`, for one that takes one array and gives another of that shape."""
    function = to_function(value)
    if function is registry.builtin("argmax") or _needs_more_arguments(function):
        hint = "an `op` layer can apply it"
        raise expected("a function of one argument that keeps its shape", value, hint)
    return function


def _needs_more_arguments(function: Any) -> bool:
    """Whether a call with one argument must fail. Only of a Python function is that known."""
    if not inspect.isfunction(function):
        return False
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return True
    return False


def is_list(value: Any) -> bool:
    """Whether it is a sequence other than text, or an array with at least one axis."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def to_list(value: Any) -> list[Any]:
    """The items of a sequence or of text such as `(64, 64)`; a single value is a list of one."""
    if isinstance(value, str):
        bracketed = re.fullmatch(r"\s*[(\[](.*)[)\]]\s*", value, re.DOTALL)
        if bracketed or ", " in value:  # a bare `64,5` may be a decimal comma, so it is not split
            inside = bracketed[1] if bracketed else value
            inside = inside.strip().removesuffix(",")
            return [item.strip() for item in inside.split(",")] if inside else []
    return list(value) if is_list(value) else [value]


def each(convert: Callable[[Any], Any], items: Sequence[Any]) -> tuple[Any, ...]:
    """Converts each item. A `SpecError` gets the item's index in its path."""
    converted = []
    for index, item in enumerate(items):
        with at(index):
            converted.append(convert(item))
    return tuple(converted)


def to_tags(value: Any) -> dict[str, bool | None]:
    """`{tag: wanted}` from that mapping, from a list of tags, or from one tag."""
    if not isinstance(value, Mapping):
        value = dict.fromkeys(each(to_name, to_list(value)), True)
    return mapping_of(optional(FLAG), "tags").convert(value)


def to_array(value: Any) -> Any:
    """A float64 array from an array, a number, nested lists of numbers, or text like `(1, 2)`."""
    if type(value) is float and not math.isnan(value):
        return np.array(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        if np.isnan(value).any():
            raise expected("numbers", value, "it holds NaN")
        return value.astype(np.float64)
    if isinstance(value, list) and all(type(x) in (int, float) and abs(x) < 1e308 for x in value):
        return np.array(value, np.float64)  # a long list of finite numbers, in one call
    is_row_as_text = isinstance(value, str) and re.fullmatch(r"\s*[(\[][^(\[]*[)\]]\s*", value)
    if not is_list(value) and not is_row_as_text:
        return np.array(to_number(value))
    rows = each(to_array, to_list(value))
    if len({row.shape for row in rows}) > 1:
        raise expected("rows of one length", value)
    if rows and rows[0].ndim >= 30:
        raise expected("an array of at most 30 axes", value)
    return np.array(rows)


# Functions that make kinds. `what` completes the message "expected ..., found ...".


@_factory
def number(what: str, holds: Callable[[float], bool], **bounds: float) -> Kind:
    """The kind of a float for which `holds` is true. `bounds` say the same for JSON Schema."""

    def convert(value: Any) -> float:
        result = to_number(value, what)
        if not holds(result):
            raise expected(what, value)
        return result

    return Kind(convert, {"type": ["number", "string"], "pattern": _EXPONENT, **bounds})


@_factory
def integer(what: str, minimum: int = -(2**63), maximum: int = 2**63 - 1) -> Kind:
    """An int within bounds, also from a whole float or from text, but not from a bool."""

    def convert(value: Any) -> int:
        if type(value) is int and minimum <= value <= maximum:
            return value
        is_digits = isinstance(value, str) and re.fullmatch(r"\s*[-+]?\d{1,40}\s*", value)
        is_integer = isinstance(value, Integral) and not isinstance(value, bool)
        # A float would round a large integer.
        result = int(value) if is_digits or is_integer else to_number(value, what)
        if not minimum <= result <= maximum or result != int(result):
            raise expected(what, value)
        return int(result)

    schema: Schema = {"type": "integer"}
    if minimum >= 0:
        schema["minimum"] = minimum
    return Kind(convert, schema)


@_factory
def tuple_of(item: Kind, min_length: int = 0) -> Kind:
    """A tuple of values of one kind, from whatever `to_list` takes."""

    def convert(value: Any) -> tuple[Any, ...]:
        items = to_list(value)
        if len(items) > MOST_ITEMS:
            raise expected(f"a list within the limit of {MOST_ITEMS:,} layers or axes", value)
        if len(items) < min_length:
            raise expected(f"a list of at least {min_length}", value)
        return each(item.convert, items)

    array = {"type": "array", "items": item.schema, "minItems": min_length}
    return Kind(convert, {"anyOf": [array, item.schema]})


@_factory
def mapping_of(item: Kind, what: str) -> Kind:
    """A dict from names to values of one kind, whose order matters."""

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
    """A value of `kind`, or None for whatever `means_none`."""
    return replace(
        kind,
        convert=lambda value: None if means_none(value) else kind.convert(value),
        schema={"anyOf": [kind.schema, {"type": "null"}]},
    )


@_factory
def one_of(*options: str) -> Kind:
    """One of these words, which may be written in any case."""

    def convert(value: Any) -> str:
        for option in options:
            if isinstance(value, str) and value.strip().lower() == option.lower():
                return option
        raise expected("one of " + ", ".join(map(show, options)), value)

    return Kind(convert, {"enum": list(options)})


# The common kinds, and then the annotations that carry them.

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
Nonlinearity = Annotated[
    Callable[..., Any] | str, Kind(to_nonlinearity, {"$ref": "#/$defs/function"})
]
Tags = Annotated[
    Mapping[str, bool | None] | Sequence[str],
    Kind(to_tags, {"type": ["object", "array", "string"]}),
]
Numbers = Annotated[
    Any, Kind(to_array, {"type": ["number", "array", "string"]}, lambda x: np.asarray(x).tolist())
]

FORWARDED = Kind(lambda value: value, {})
Forwarded = Annotated[Any, FORWARDED]
"""`**options: Forwarded` adopts the keyword-only parameters of the parent's constructor.

`Annotated[Forwarded, Group]` adopts the fields of the dataclass `Group` too, for `take` to gather.
"""


def take(group: type[G], options: dict[str, Any]) -> G:
    """Makes the dataclass `group` from its fields among `options`, and removes them there."""
    values = {}
    for name in group.__dataclass_fields__:  # type: ignore[attr-defined]
        if name in options:
            values[name] = options.pop(name)
    return group(**values)
