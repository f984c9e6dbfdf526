"""A constructor's arguments by name: binding them, checking them, and calling with them again.

Each `Serializable` class has one `Signature`. `core.constructor` passes every call through it:

    given = signature.bind(args, kwargs)         # by name
    arguments = signature.check(given)           # converted by their kinds, with the defaults
    recorded = signature.record(arguments)       # what specs, pickles and clones start from
    args, kwargs = signature.unbind(arguments)   # what the class's own `__init__` gets

An argument's kind is the check and conversion that its annotation carries; see `core.kinds`.
`core.plain` reads the same signature to write and read specs.
"""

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
"""A call's arguments by name. `*args` is one tuple under its own name, and the entries of
`**kwargs` stand beside the rest."""

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_BY_POSITION = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    """The parameters of `init`, a constructor of the class `owner`, without `self`.

    `parent` is the signature of the constructor that `super().__init__` reaches, if it has one.

    Attributes:
        owner: The class's name, for messages.
        parameters: Each by name, with those that `**options: Forwarded` adopts, but no `**kwargs`.
        positional: The names of those that can be passed by position.
        var_positional: The name of `*args`, or None.
        var_keyword: The name of `**kwargs`, or None. `**options: Forwarded` does not count.
        groups: The dataclasses whose fields `**options: Annotated[Forwarded, Group]` adopts.
        defaults: The default of each parameter that has one.
        kinds: The `Kind` of each parameter whose annotation carries one.
        by_name: The names among `kinds` that can be passed by name.
        supersedes: The class's `_supersedes`. `{"a": ("b", "c")}` says that once `a` is set, `b`
            and `c` must keep their defaults, and a spec leaves them out.
        needs: The class's `_needs`. `{"b": "a"}` says that `b` may be set only with `a`.
    """

    def __init__(self, owner: type, init: Callable[..., None], parent: "Signature | None") -> None:
        self.owner = owner.__name__
        self.supersedes: Mapping[str, tuple[str, ...]] = vars(owner).get("_supersedes", {})
        self.needs: Mapping[str, str] = vars(owner).get("_needs", {})
        self.parameters: dict[str, Parameter] = {}
        self.groups: tuple[Any, ...] = ()
        self.var_positional: str | None = None
        self.var_keyword: str | None = None
        for parameter in _declared_parameters(init):
            if parameter.kind is Parameter.VAR_KEYWORD:
                self._add_keywords(parameter, parent)
            else:
                self.parameters[parameter.name] = parameter

        self.positional: list[str] = []
        self.defaults: Arguments = {}
        self.kinds: dict[str, Kind] = {}
        self.by_name: set[str] = set()
        for parameter in self.parameters.values():
            self._index(parameter)

        # Every construction needs these, so they are found once.
        self._unset = {name: self.defaults.get(name, Parameter.empty) for name in self.parameters}
        self._required = [name for name in self.parameters if name not in self.defaults]
        self._recorders = {name: kind.record for name, kind in self.kinds.items() if kind.record}

    def _add_keywords(self, parameter: Parameter, parent: "Signature | None") -> None:
        """Adds the options that `**options: Forwarded` stands for, or notes a plain `**kwargs`."""
        is_forwarded = _kind_in(parameter.annotation) is FORWARDED
        if is_forwarded:
            self.groups = parameter.annotation.__metadata__[1:]
        if not is_forwarded or not (parent or self.groups):
            self.var_keyword = parameter.name
            return
        for group in self.groups:
            for option in _keyword_fields(group):
                self.parameters.setdefault(option.name, option)
        if parent:
            for option in parent.parameters.values():
                if option.kind is Parameter.KEYWORD_ONLY:
                    self.parameters.setdefault(option.name, option)

    def _index(self, parameter: Parameter) -> None:
        """Enters a parameter in each of the tables that it belongs in."""
        name = parameter.name
        if parameter.kind in _BY_POSITION:
            self.positional.append(name)
        if parameter.kind is Parameter.VAR_POSITIONAL:
            self.var_positional = name
            self.defaults[name] = ()
        if parameter.default is not Parameter.empty:
            self.defaults[name] = parameter.default
        if kind := _kind_in(parameter.annotation):
            self.kinds[name] = kind
            if parameter.kind in _BY_NAME:
                self.by_name.add(name)

    def public(self) -> inspect.Signature:
        """What `inspect.signature` and `help` show: forwarded options by name, and no kinds."""
        shown = [Parameter("self", Parameter.POSITIONAL_ONLY)]
        for parameter in self.parameters.values():
            shown.append(parameter.replace(annotation=_without_kind(parameter.annotation)))
        if self.var_keyword:
            shown.append(Parameter(self.var_keyword, Parameter.VAR_KEYWORD))
        return inspect.Signature(shown)

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """The arguments of a call by name, unchecked and without defaults."""
        given = dict(zip(self.positional, args, strict=False))
        if len(args) > len(given):
            if not self.var_positional:
                names = ", ".join(self.positional) or "nothing"
                raise SignatureError(
                    f"{self.owner} takes {names} by position; pass its other arguments by name"
                )
            given[self.var_positional] = args[len(given) :]
        if twice := given.keys() & kwargs.keys():
            problem = f"{self.owner} got this argument twice, by position and by name"
            raise SignatureError(problem, (min(twice),))
        return given | kwargs

    def check(self, given: Mapping[str, Any], without: tuple[str, ...] = ()) -> Arguments:
        """The arguments, each converted by its kind, with defaults. `without` names any to omit.

        It raises for an argument that is unknown, missing, wrong, or set to no effect.
        """
        for name in given:
            if name not in self.parameters and not (self.var_keyword and isinstance(name, str)):
                raise self._unknown_argument(name)
        arguments = {**self._unset, **given}
        for name in without:
            arguments.pop(name, None)
        for name in self._required:
            if arguments.get(name) is Parameter.empty:
                raise SignatureError(f"{self.owner} needs the argument {name!r}")
        for name, value in given.items():
            # A default needs no check. `with at(name)` would cost three calls for each argument.
            if name in self.kinds and value is not self._unset[name] and name in arguments:
                try:
                    arguments[name] = self.kinds[name].convert(value)
                except SpecError as error:
                    error.path = (name, *error.path)
                    raise
        if self.supersedes or self.needs:
            self._refuse_options_without_effect(arguments)
        return arguments

    def _unknown_argument(self, name: Any) -> SignatureError:
        problem = unknown(f"{self.owner} argument", name, self.parameters)
        if str(name).isdigit():  # YAML reads `{low: 1,5}` as the keys `low` and `5`
            problem += "; is it the rest of a number with a decimal comma?"
        return SignatureError(problem, (str(name),))

    def _refuse_options_without_effect(self, arguments: Arguments) -> None:
        """Raises for an option that is set against the class's `_supersedes` or `_needs`."""
        for name, winner in self.superseded(arguments).items():
            if self.is_set(name, arguments):
                state = "false" if arguments[winner] is False else "set"
                problem = f"has no effect when {winner} is {state}; remove one"
                raise SpecError(f"{show(arguments[name])} {problem}", (name,))
        for name, needed in self.needs.items():
            if self.is_set(name, arguments) and not self.is_set(needed, arguments):
                problem = f"has no effect unless {needed} is set too"
                raise SpecError(f"{show(arguments[name])} {problem}", (name,))

    def superseded(self, arguments: Arguments) -> dict[str, str]:
        """Maps each option that has no effect in this call to the option that supersedes it."""
        winners = {}
        for winner, names in self.supersedes.items():
            if self.is_set(winner, arguments):
                for name in names:
                    winners[name] = winner
        return winners

    def is_set(self, name: str, arguments: Arguments) -> bool:
        """Whether an argument differs from its default."""
        value = arguments[name]
        default = self.defaults.get(name, Parameter.empty)
        if value is default:
            return False
        # An array or a tensor compares entry by entry, and so never counts as equal.
        return isinstance(value, np.ndarray) or (value == default) is not True

    def record(self, arguments: Arguments) -> Arguments:
        """A copy of checked arguments for the object to keep. A kind's `record` may trim one."""
        recorded = dict(arguments)
        for name, record in self._recorders.items():
            if arguments.get(name) is not None:
                recorded[name] = record(arguments[name])
        return snapshot(recorded)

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


def _declared_parameters(init: Callable[..., None]) -> list[Parameter]:
    """The parameters of `init` after `self`, with annotations that are text evaluated."""
    parameters = list(inspect.signature(init).parameters.values())[1:]
    namespace = getattr(init, "__globals__", {})
    for index, parameter in enumerate(parameters):
        if isinstance(parameter.annotation, str):
            annotation = _evaluate(parameter.annotation, namespace)
            parameters[index] = parameter.replace(annotation=annotation)
    return parameters


def _evaluate(annotation: str, namespace: dict[str, Any]) -> Any:
    """Evaluates an annotation that is text. One that cannot be evaluated yet counts as absent."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Parameter.empty


def _keyword_fields(group: Any) -> list[Parameter]:
    """The keyword-only fields of a dataclass, as parameters."""
    return [
        Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in dataclasses.fields(group)
        if field.kw_only
    ]


def without_none(annotation: Any) -> Any:
    """`X` for `X | None`; any other annotation as it is."""
    options = typing.get_args(annotation)
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return options[0] if is_union and options[1:] == (type(None),) else annotation


def _kind_in(annotation: Any) -> Kind | None:
    """The kind that `Annotated[X, kind]` or `Annotated[X, kind] | None` carries."""
    inner = without_none(annotation)
    for metadata in getattr(inner, "__metadata__", ()):
        if isinstance(metadata, Kind):
            return metadata if inner is annotation else optional(metadata)
    return None


def _without_kind(annotation: Any) -> Any:
    """`int` for `Size`, and `Optional[int]` for `Size | None`."""
    inner = without_none(annotation)
    if not _kind_in(inner):
        return annotation
    if inner is annotation:
        return inner.__origin__
    return typing.Optional[inner.__origin__]  # noqa: UP045
