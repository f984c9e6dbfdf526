"""A constructor's arguments by name: binding them, checking them, and calling with them again."""

import copy
import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

import numpy as np

from netspec.core import registry
from netspec.core.errors import SignatureError, SpecError, show, unknown
from netspec.core.kinds import FORWARDED, Kind, optional
from netspec.core.nests import ATOMS

Arguments = dict[str, Any]
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    """The parameters of `init`, a constructor of `owner`, without `self`.

    In `Arguments`, `*args` is one tuple under its own name, and the entries of `**kwargs` stand beside the rest.

    Two class attributes of `owner` tell which options depend on others. `_supersedes = {"a": ("b", "c")}`: once `a` is
    set, `b` and `c` must keep their defaults, and a spec leaves them out. `_needs = {"b": "a"}`: `b` may be set only
    with `a`.
    """

    def __init__(self, owner: type, init: Callable[..., None], parent: "Signature | None") -> None:
        self.owner = owner.__name__
        self.supersedes: Mapping[str, tuple[str, ...]] = vars(owner).get("_supersedes", {})
        self.needs: Mapping[str, str] = vars(owner).get("_needs", {})
        self.parameters: dict[str, Parameter] = {}
        self.groups: tuple[Any, ...] = ()
        self.var_positional: str | None = None
        self.var_keyword: str | None = None
        for parameter in list(inspect.signature(init).parameters.values())[1:]:
            parameter = parameter.replace(annotation=_resolve(parameter.annotation, init))
            if parameter.kind is not Parameter.VAR_KEYWORD:
                self.parameters[parameter.name] = parameter
            elif _kind(parameter.annotation) is FORWARDED and (
                parent or parameter.annotation.__metadata__[1:]
            ):
                self.groups = parameter.annotation.__metadata__[1:]
                for field in (
                    field
                    for group in self.groups
                    for field in dataclasses.fields(group)
                    if field.kw_only
                ):
                    option = Parameter(
                        field.name,
                        Parameter.KEYWORD_ONLY,
                        default=field.default,
                        annotation=field.type,
                    )
                    self.parameters.setdefault(field.name, option)
                for inherited in parent.parameters.values() if parent else ():
                    if inherited.kind is Parameter.KEYWORD_ONLY:
                        self.parameters.setdefault(inherited.name, inherited)
            else:
                self.var_keyword = parameter.name
            if parameter.kind is Parameter.VAR_POSITIONAL:
                self.var_positional = parameter.name
        self.positional = [
            name for name, parameter in self.parameters.items() if parameter.kind in _POSITIONAL
        ]
        self.defaults = {
            name: p.default
            for name, p in self.parameters.items()
            if p.default is not Parameter.empty
        }
        if self.var_positional:
            self.defaults[self.var_positional] = ()
        self.kinds = {
            name: kind for name, p in self.parameters.items() if (kind := _kind(p.annotation))
        }
        self.by_name = {name for name in self.kinds if self.parameters[name].kind in _BY_NAME}
        self._blank = {name: self.defaults.get(name, Parameter.empty) for name in self.parameters}
        self._required = [name for name in self.parameters if name not in self.defaults]
        self._records = {name: kind.record for name, kind in self.kinds.items() if kind.record}

    def public(self) -> inspect.Signature:
        """What `inspect.signature` and `help` show: forwarded options by name."""
        rest = [Parameter(self.var_keyword, Parameter.VAR_KEYWORD)] if self.var_keyword else []
        plain = [p.replace(annotation=_plain(p.annotation)) for p in self.parameters.values()]
        return inspect.Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *plain, *rest])

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        given = dict(zip(self.positional, args, strict=False))
        if len(args) > len(given):
            if not self.var_positional:
                names = ", ".join(self.positional) or "nothing"
                raise SignatureError(
                    f"{self.owner} takes {names} by position; pass its other arguments by name"
                )
            given[self.var_positional] = args[len(given) :]
        if twice := given.keys() & kwargs.keys():
            raise SignatureError(
                f"{self.owner} got this argument twice, by position and by name", (min(twice),)
            )
        return given | kwargs

    def check(self, given: Mapping[str, Any], without: tuple[str, ...] = ()) -> Arguments:
        """Every argument but those in `without`, converted, with defaults filled in."""
        for name in given:
            if name not in self.parameters and not (self.var_keyword and isinstance(name, str)):
                problem = unknown(f"{self.owner} argument", name, self.parameters)
                comma = (
                    "; is it the rest of a number with a decimal comma?"
                    if str(name).isdigit()
                    else ""
                )
                raise SignatureError(problem + comma, (str(name),))
        arguments = {**self._blank, **given}
        for name in without:
            arguments.pop(name, None)
        for name in self._required:
            if arguments.get(name) is Parameter.empty:
                raise SignatureError(f"{self.owner} needs the argument {name!r}")
        for name, value in given.items():
            if name in self.kinds and value is not self._blank[name] and name in arguments:
                try:
                    arguments[name] = self.kinds[name].convert(value)
                except SpecError as error:
                    error.path = (name, *error.path)
                    raise
        if self.supersedes or self.needs:
            self._check_dependencies(arguments)
        return arguments

    def _check_dependencies(self, arguments: Arguments) -> None:
        for name, winner in self.superseded(arguments).items():
            if self.is_set(name, arguments):
                state = "false" if arguments[winner] is False else "set"
                raise SpecError(
                    f"{show(arguments[name])} has no effect when {winner} is {state}; remove one",
                    (name,),
                )
        for name, needed in self.needs.items():
            if self.is_set(name, arguments) and not self.is_set(needed, arguments):
                raise SpecError(
                    f"{show(arguments[name])} has no effect unless {needed} is set too", (name,)
                )

    def superseded(self, arguments: Arguments) -> dict[str, str]:
        """Each option that has no effect here, with the one that takes its place."""
        pairs = self.supersedes.items()
        return {
            name: winner
            for winner, names in pairs
            if self.is_set(winner, arguments)
            for name in names
        }

    def is_set(self, name: str, arguments: Arguments) -> bool:
        """Whether an argument differs from its default."""
        value, default = arguments[name], self.defaults.get(name, Parameter.empty)
        return value is not default and (
            isinstance(value, np.ndarray) or (value == default) is not True
        )

    def record(self, arguments: Arguments) -> Arguments:
        """What to keep of checked arguments."""
        records = {
            name: record(arguments[name])
            for name, record in self._records.items()
            if arguments.get(name) is not None
        }
        return snapshot(arguments | records)

    def unbind(self, arguments: Arguments) -> tuple[list[Any], Arguments]:
        """The `*args` and `**kwargs` that pass complete `arguments` to the constructor."""
        kwargs = dict(arguments)
        args = [kwargs.pop(name) for name in self.positional]
        if self.var_positional:
            args += kwargs.pop(self.var_positional)
        return args, kwargs


def snapshot(value: Any) -> Any:
    """A copy of nested arguments that later changes to a list or an array among them do not reach.

    Models and other objects are not copied. A function such as `np.tanh` becomes netspec's own.
    """
    cls = type(value)
    # Every constructor runs this, so numbers and text are passed over without a call.
    if cls is dict:
        return {key: item if type(item) in ATOMS else snapshot(item) for key, item in value.items()}
    if cls is list or cls is tuple:
        return cls([item if type(item) in ATOMS else snapshot(item) for item in value])
    if hasattr(cls, "to_spec"):
        return value
    if callable(value):
        return registry.own_function(value)
    if isinstance(value, np.ndarray | set | dict | list | bytearray):
        return copy.copy(value)
    return value


def _resolve(annotation: Any, init: Callable[..., None]) -> Any:
    """Evaluates an annotation that is text. One that cannot be evaluated yet counts as absent."""
    if not isinstance(annotation, str):
        return annotation
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, getattr(init, "__globals__", {}), include_extras=True)[
            "it"
        ]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Parameter.empty


def without_none(annotation: Any) -> Any:
    """`X` for `X | None`; any other annotation as it is."""
    options = typing.get_args(annotation)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return options[0] if is_union and options[1:] == (type(None),) else annotation


def _kind(annotation: Any) -> Kind | None:
    inner = without_none(annotation)
    for kind in getattr(inner, "__metadata__", ()):
        if isinstance(kind, Kind):
            return kind if inner is annotation else optional(kind)
    return None


def _plain(annotation: Any) -> Any:
    inner = without_none(annotation)
    if not _kind(inner):
        return annotation
    return inner.__origin__ if inner is annotation else typing.Optional[inner.__origin__]  # noqa: UP045
