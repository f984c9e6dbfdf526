"""The MPI processes that train one model together, for the optimizers and the normalizers."""

import contextlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import NetspecError


class PeerError(NetspecError):
    """Another rank raised during the call."""


@dataclass
class _Failure:
    """What a rank that has raised sends in place of its value."""

    message: str


class Ranks:
    """An mpi4py communicator, or None for one process.

    Every exchange is one `allgather`. So all ranks sum in one order and agree bit for bit, and a
    rank that fails can answer whichever exchange the others are waiting in.

    Attributes:
        several: Whether there is more than one process.
    """

    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "allgather"):
            raise NetspecError(
                "expected an mpi4py communicator, such as MPI.COMM_WORLD; "
                f"found a {type(comm).__name__}"
            )
        self._comm = comm if comm is not None and comm.Get_size() > 1 else None
        self.several = self._comm is not None

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value, in the order of the ranks."""
        values = self._comm.allgather(value) if self._comm else [value]
        for rank, other in enumerate(values):
            if isinstance(other, _Failure):
                raise PeerError(f"rank {rank} failed: {other.message}")
        return values

    def differing(self, arrays: dict[str, NDArray[Any]]) -> list[str]:
        """The names of the arrays that are not the same on every rank."""
        checksums = {
            name: zlib.crc32(np.ascontiguousarray(array).data) for name, array in arrays.items()
        }
        of_each_rank = self.gather(checksums)
        return [
            name
            for name, checksum in checksums.items()
            if any(theirs.get(name) != checksum for theirs in of_each_rank)
        ]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Makes an error on one rank raise on all. The block must end with an exchange."""
        try:
            yield
        except BaseException as error:  # Ctrl-C too
            if self._comm and not isinstance(error, PeerError):
                self._comm.allgather(_Failure(str(error) or type(error).__name__))
            raise
