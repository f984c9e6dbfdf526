"""Which framework an optimizer computes in: the option `backend`, and its default."""

from typing import Annotated, NamedTuple

from netspec.core import formats
from netspec.core.kinds import one_of
from netspec.ops.transforms import FRAMEWORKS, transforms_of
from netspec.ops.transforms.base import Transforms

FRAMEWORK = one_of(*FRAMEWORKS)
Framework = Annotated[str, FRAMEWORK]


class FrameworkChoice(NamedTuple):
    """The value of a `backend` argument.

    Attributes:
        name: The framework, or None for the first one that is installed.
        is_binding: Whether it is an error if that one is missing. It is for a call that the user
            wrote. But a file or a spec may come from another machine, and must work on this one.
    """

    name: str | None
    is_binding: bool = False

    @classmethod
    def of(cls, backend: str | None) -> "FrameworkChoice":
        """The choice of the constructor that is running now."""
        return cls(backend, is_binding=not formats.is_reading() and not formats.is_building_spec())

    def transforms(self) -> Transforms:
        """The table of the chosen framework, which this imports."""
        if self.name and self.is_binding:
            return transforms_of(self.name)
        errors = []
        for name in (self.name, *FRAMEWORKS) if self.name else FRAMEWORKS:
            try:
                return transforms_of(name)
            except ImportError as error:
                errors.append(error)
        raise errors[0]
