"""The processes that train one model together."""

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
    message: str


class Ranks:
    """An mpi4py communicator, or None for one process.

    Every exchange is one `allgather`. So all ranks sum in one order and agree bit for bit, and a
    rank that fails can answer whichever exchange the others are waiting in.
    """

    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "allgather"):
            raise NetspecError(
                f"expected an mpi4py communicator, such as MPI.COMM_WORLD; found a {type(comm).__name__}"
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
        own = {name: zlib.crc32(np.ascontiguousarray(x).data) for name, x in arrays.items()}
        everyone = self.gather(own)
        return [name for name in own if any(other.get(name) != own[name] for other in everyone)]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Makes an error on one rank raise on all. The block must end with an exchange."""
        try:
            yield
        except BaseException as error:  # Ctrl-C too
            if self._comm and not isinstance(error, PeerError):
                self._comm.allgather(_Failure(str(error) or type(error).__name__))
            raise
