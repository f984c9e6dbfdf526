"""The ordinary annotations of a user's class check and convert a spec's arguments."""

import dataclasses
import enum
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple, NewType, Protocol, TypedDict, TypeVar

import jsonschema
import numpy as np
import pytest

import netspec
from netspec.spaces import Discrete, Space

pytestmark = pytest.mark.usefixtures("forget_names")


@pytest.fixture(autouse=True)
def without_pydantic(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic", None)


class Color(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


@dataclasses.dataclass
class Adam:
    rate: float = 1.0
    fallback: "Adam | None" = None

    def __post_init__(self):
        if self.rate < 0:
            raise ValueError("a negative rate")


@dataclasses.dataclass
class Momentum:
    rate: float
    momentum: float = 0.0


class Point(NamedTuple):
    x: int
    y: float = 0.0


class Options(TypedDict):
    sizes: tuple[int, ...]


class Flies(Protocol):
    def fly(self): ...


class Validating:
    """Has the one method by which a pydantic model is known."""

    @classmethod
    def model_validate(cls, value):
        if "n" not in value:
            raise ValueError("n:\n  Field required")
        return ("validated", value["n"])


# As `annotated_types.Interval(gt=0)` and `pydantic.Field(max_length=1)` are laid out
POSITIVE = SimpleNamespace(gt=0, lt=None)
SHORT = SimpleNamespace(metadata=[SimpleNamespace(max_length=1)])


def register_class_with(annotation):
    @netspec.register
    class WithAnnotation(netspec.Serializable):
        def __init__(self, x: annotation):
            self.x = x


def built(annotation, value):
    register_class_with(annotation)
    return netspec.build({"type": "WithAnnotation", "x": value}).x


@pytest.mark.parametrize(
    ("annotation", "value", "converted"),
    [
        (float, "1e-3", 0.001),
        (float, 3, 3.0),
        (float, math.nan, math.nan),
        (int, "3", 3),
        (int | None, 3.0, 3),
        (int | None, "3.0", 3),
        (int | None, True, 1),
        (int | None, None, None),
        (bool | None, "no", False),
        (str, "", ""),
        (str | None, "none", "none"),
        (bytes, "a", b"a"),
        (Path, "a/b", Path("a/b")),
        (int | str, "3", "3"),
        (int | float, "0.5", 0.5),
        (int | float, np.float64(3), 3.0),
        (float | int, 3, 3),
        (bool | float, 1, 1.0),
        (float | Callable, "1e-3", 0.001),
        (float | np.ndarray, "1e-3", 0.001),
        (list[float] | list[int], [1], [1]),
        (float | Literal["auto"], "auto", "auto"),
        (Literal[1, 3], 3.0, 3),
        (Color, "red", Color.RED),
        (Level, "3", Level.HIGH),
        (list[float], (1, "2"), [1.0, 2.0]),
        (tuple[int, ...], [1, 2.0], (1, 2)),
        (tuple[int, float], [1, 2], (1, 2.0)),
        (set[int], [1, "1"], {1}),
        (Sequence[float], [1], [1.0]),
        (Sequence[float], (1,), (1.0,)),
        (Sequence, "abc", "abc"),
        (Mapping[int, list[float]], {"1": [2]}, {1: [2.0]}),
        (Adam, {"fallback": {"rate": "1e-3"}}, Adam(1.0, Adam(0.001))),
        (Adam, Adam(2), Adam(2)),
        (Adam | Momentum, {"rate": 1}, Adam(1.0)),
        (Adam | Momentum, {"rate": 1, "momentum": 1}, Momentum(1.0, 1.0)),
        (Point, ["1"], Point(1)),
        (Point, {"y": 2, "x": 1}, Point(1, 2.0)),
        (Options, {"sizes": [1]}, {"sizes": (1,)}),
        (Validating, {"n": 1}, ("validated", 1)),
        (Space, {"type": "discrete", "n": 2}, Discrete(2)),
        (Annotated[float, "a note"], 1, 1.0),
        (Annotated[float, POSITIVE], "1e-3", 0.001),
        (Annotated[float | None, POSITIVE], None, None),
        (NewType("Rate", float), 1, 1.0),
        *((other, "3", "3") for other in (Any, object, Flies, TypeVar("T"), date)),
    ],
)
def test_a_value_is_converted(annotation, value, converted):
    assert repr(built(annotation, value)) == repr(converted)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, True, "x: expected an integer, found True"),
        (int | None, 0.5, "x: expected an integer, found 0.5"),
        (int | None, math.inf, "x: expected an integer, found inf"),
        (float, "fast", "x: expected a number, found 'fast'"),
        (float, None, "x: expected a number, found None"),
        (bool | None, 2, "x: expected true or false, found 2"),
        (Path, 1, "x: expected a path, found 1"),
        (Literal["a", "b"], "A", "x: expected one of 'a', 'b', found 'A'"),
        (Color, "RED", "x: expected one of 'red', found 'RED'"),
        (list[str], "abc", "x: expected a list, found 'abc'"),
        (list[str] | None, ["a", 1], "x[1]: expected a string, found 1"),
        (None | list[str], ["a", 1], "x[1]: expected a string, found 1"),
        (tuple[int, int], [1], "x: expected a list of 2, found [1]"),
        (set, [[1]], "x: unhashable type: 'list'"),
        (dict[str, list[int]], {"a": [0, "b"]}, "x.a[1]: expected an integer, found 'b'"),
        (dict, [1], "x: expected a mapping, found [1]"),
        (Adam, {"rate": "a"}, "x.rate: expected a number, found 'a'"),
        (Adam, {"rate": -1}, "x: a negative rate"),
        (Momentum, {}, "missing 1 required positional argument: 'rate'"),
        (Point, [1, 2, 3], "x: expected a list of at most 2, found [1, 2, 3]"),
        (Point, {"x": 1, "z": 2}, "x: expected the fields of Point, found ['x', 'z']"),
        (Options, {}, "x: Options needs the key 'sizes'"),
        (Validating, {}, "x: n: Field required"),
        (Annotated[float, POSITIVE], 0, "x: expected more than 0, found 0"),
        (Annotated[list, SHORT], [1, 2], "x: expected a length of at most 1, found [1, 2]"),
        (Space, 3, "x: expected an instance of Space, found 3"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(annotation, value, message):
    with pytest.raises(netspec.SpecError) as caught:
        built(annotation, value)
    assert str(caught.value).endswith(message)


def test_the_schema_describes_them():
    register_class_with(dict[str, tuple[Color, list[float] | None, Literal[1, 2], Adam]])
    validator = jsonschema.Draft202012Validator(netspec.json_schema())

    def is_valid(*items):
        return validator.is_valid({"type": "WithAnnotation", "x": {"key": list(items)}})

    assert is_valid("red", [0.5], 1, {})
    assert is_valid("red", None, 2, {"rate": 1})
    assert not is_valid("blue", None, 1, {})
    assert not is_valid("red", ["a"], 1, {})
    assert not is_valid("red", None, 3, {})
    assert not is_valid("red", None, 1)
