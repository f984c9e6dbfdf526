"""The base class that gives an object a spec, pickles, clones and a repr.

All four derive from one record of the constructor's arguments, which `core/constructor.py` takes.

A "model" is one with state beyond its arguments, such as a policy; a space is `_stateless`. A
"part" is a model that another model's constructor makes.
"""

import copy
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from netspec.copies import arrival, construction
from netspec.copies.notes import take_notes
from netspec.copies.stateful import Stateful, arguments_of, set_arguments
from netspec.core import formats, plain
from netspec.core.constructor import Constructor, wrap_constructor
from netspec.core.errors import show
from netspec.core.imports import require
from netspec.core.signature import Arguments, Signature

Self = TypeVar("Self", bound="Serializable")

# What writes a pickle or a clone is imported inside the methods. A worker that only loads a policy
# then starts sooner.


class Serializable(Stateful):
    """The base class of objects that can be pickled, cloned, and written as a spec.

    It records the constructor's arguments. A copy has the original's current attributes. Only those
    that cannot be pickled, such as a lock, an open file or a closure, are recreated by running the
    constructor again.

    Attributes:
        resource_attributes: The names of attributes that a saved file or checkpoint does not store,
            so that the constructor recreates them. Environments, files, locks, loggers, writers and
            functions are treated this way already. A pickle does store these attributes, if they
            can be pickled.
    """

    resource_attributes: Collection[str] = ()
    _init_arguments: Arguments

    def __init__(self) -> None:
        pass

    def to_spec(self) -> plain.Spec:
        """Returns the spec: a dict of `type` and the constructor's arguments, with defaults.

        It has no weights. `netspec.build` makes a new object from it.
        """
        return plain.dump(type(self), self._init_arguments)

    def to_yaml(self) -> str:
        """`to_spec()` as YAML text."""
        require("yaml", "writing YAML", "pyyaml")
        from netspec.core.yaml_writer import write_yaml

        return write_yaml(self.to_spec())

    def clone(self: Self, /, **overrides: Any) -> Self:
        """Returns an independent copy, with `overrides` replacing arguments of the constructor.

        Weights and other state that the overrides do not affect are copied.
        """
        if not overrides:
            return copy.deepcopy(self)
        from netspec.copies import cloning

        return cloning.clone(self, self._overrides_for_clone(overrides))

    def quick_init(self, locals_: dict[str, Any]) -> None:
        """Records the arguments from `locals()`, as they are now.

        Only a call from the outermost constructor counts. One from a parent's does nothing.
        """
        outermost = inspect.unwrap(type(self).__init__)
        caller = sys._getframe(1).f_code
        if caller is not getattr(outermost, "__code__", None):
            return
        signature = self._checked_signature()
        arguments = {name: locals_[name] for name in signature.parameters if name in locals_}
        set_arguments(self, self._init_arguments | signature.record(arguments))

    def __repr__(self) -> str:
        signature = self._checked_signature()
        arguments = arguments_of(self)
        shown = [
            f"{name}={_brief(value)}"
            for name, value in arguments.items()
            if signature.is_set(name, arguments)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    # For netspec's subclasses to override

    def _constructed(self) -> None:
        """Runs once, when the outermost constructor has returned."""

    def _overrides_for_clone(self, overrides: Arguments) -> Arguments:
        """The arguments to replace, given those that the caller of `clone` named."""
        return overrides

    # Construction

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in reversed(cls.__mro__[1:]):
            if Serializable in base.__mro__[1:]:  # `@dataclass` may have changed this base since
                _finish_class_setup(base)
        own_init = vars(cls).get("__init__")
        if own_init is not None and not isinstance(own_init, Constructor):
            cls.__init__ = Constructor(cls, cls.__init__)  # type: ignore[method-assign,assignment]

    if not TYPE_CHECKING:  # a type checker would take `__new__`'s signature for every subclass's

        def __new__(cls, /, *args, **kwargs):
            if cls is not Serializable:
                _finish_class_setup(cls)
            new = super().__new__

            def new_object():
                return new(cls) if new is object.__new__ else new(cls, *args, **kwargs)

            return new_object() if cls._stateless else construction.allocate(cls, new_object)

    @classmethod
    def _checked_signature(cls) -> Signature:
        """The signature of the class's constructor, which is first wrapped if it is not yet."""
        _finish_class_setup(cls)
        return cls.__init__.netspec_signature  # type: ignore[attr-defined]

    def _is_ready_made(self) -> bool:
        """Whether to skip `__init__`, since `__new__` returned a model that a pickle had loaded.

        See `construction.py`.
        """
        return construction.is_ready_made(self)

    def _around_constructor(
        self, run: Callable[[], None], arguments: Arguments, namespace: Mapping[str, Any]
    ) -> None:
        """Calls `run`, the outermost constructor, and then `_constructed`.

        For a model, it then records what the constructor left in the attributes, so that a copy can
        tell which objects another run would make again.
        """
        if self._stateless:
            run()
            self._constructed()
            return
        with construction.constructing(self) as watched:
            run()
            self._constructed()
        take_notes(self, watched.made, arguments, namespace)

    # Pickle's and copy's protocols

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        from netspec.copies import records

        return records.reduce(self)

    def __getstate__(self) -> arrival.Record:
        from netspec.copies import records

        return records.record_of(self)

    def __setstate__(self, record: arrival.Record) -> None:
        if arrival.version_of(self, record) <= formats.LAST_OLD_VERSION:
            arrival.arrive_from_old_format(self, record)
            return
        if arrival.may_share_internals(self, record):
            from netspec.copies import records

            record = records.as_if_pickled(record, self)
        arrival.arrive(self, record)

    def __copy__(self: Self) -> Self:
        twin = object.__new__(type(self))
        twin.__setstate__(self.__getstate__())
        return twin


def _finish_class_setup(cls: type) -> None:
    """Wraps the `__init__` that `@dataclass` adds to a class, and removes its pickling methods.

    `__init_subclass__` cannot do this, since the decorator runs after it.
    """
    if "__slots__" in vars(cls):
        for name in ("__getstate__", "__setstate__"):
            if getattr(vars(cls).get(name), "__module__", "") == "dataclasses":
                delattr(cls, name)  # the dataclass's version would store only the fields
    wrap_constructor(cls)


def _brief(value: object) -> str:
    """An argument as `repr` shows it: a model or a nested spec by its class alone."""
    if isinstance(value, Stateful) and value._stateless:
        return repr(value)
    if isinstance(value, Serializable):
        return f"{type(value).__name__}(...)"
    if isinstance(value, dict) and isinstance(value.get("type"), type):
        return f"{value['type'].__name__}(...)"
    return getattr(value, "__name__", None) or show(value)
