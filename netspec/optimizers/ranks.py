"""The processes that optimize one model together."""

from dataclasses import dataclass
from typing import Any

from netspec.core.errors import NetspecError


class PeerError(NetspecError):
    """Another rank raised during the step."""


@dataclass
class _Failure:
    message: str


class Ranks:
    """An mpi4py communicator, or None for one process.

    Every exchange is one `allgather`. So all ranks sum in one order and agree bit for bit, and a rank that fails can
    answer whichever exchange the others are waiting in.
    """

    def __init__(self, comm: Any = None) -> None:
        if comm is not None and not hasattr(comm, "allgather"):
            raise NetspecError(
                f"expected an mpi4py communicator, such as MPI.COMM_WORLD; found a {type(comm).__name__}"
            )
        self._comm = comm if comm is not None and comm.Get_size() > 1 else None
        self.several = self._comm is not None

    def gather(self, value: Any) -> list[Any]:
        values = self._comm.allgather(value) if self._comm else [value]
        for rank, other in enumerate(values):
            if isinstance(other, _Failure):
                raise PeerError(f"rank {rank} failed: {other.message}")
        return values

    def fail(self, error: BaseException) -> None:
        if self._comm and not isinstance(error, PeerError):
            self._comm.allgather(_Failure(str(error) or type(error).__name__))
