"""Objects that are nothing but their arguments, such as spaces, layers and distributions."""

from typing import Any

from netspec.copies.serializable import Serializable
from netspec.core.nests import map_leaves


class Description(Serializable):
    """A `Serializable` that is nothing but its arguments, and cannot be changed."""

    _stateless = True
    _sealed = False

    def _constructed(self) -> None:
        self._sealed = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self._sealed:
            raise AttributeError(
                f"a {type(self).__name__} cannot be changed; make another with clone({name}=...)"
            )
        object.__setattr__(self, name, value)


class Value(Description):
    """A `Description` that equals any other with the same spec."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(type(self))

    def _identity(self) -> list[Any]:
        """The arguments in a form that `==` can compare."""

        def without_arrays(value: Any) -> Any:
            return value.tolist() if hasattr(value, "tolist") else value

        # As pairs, because the order of a Dict space's keys matters.
        arguments = map_leaves(without_arrays, self._init_arguments).values()
        return [list(value.items()) if isinstance(value, dict) else value for value in arguments]
