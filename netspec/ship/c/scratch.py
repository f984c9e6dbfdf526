"""The second stage of writing C: placing a plan's buffers in one scratch array.

A buffer is alive from the statement that first writes it to the last that reads it. Two buffers may
share memory if they are never alive at once, so a deep network needs little more than two layers'.
"""

from dataclasses import dataclass

from netspec.ship.c.plan import Plan
from netspec.ship.c.statements import views_of

_ALIGNMENT = 16  # floats in a cache line


@dataclass
class Buffer:
    """An array in the scratch. Its size and offset count floats, and its uses count statements."""

    name: str
    size: int
    first_use: int
    last_use: int
    offset: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size


def find_buffers(plan: Plan) -> list[Buffer]:
    """The plan's buffers with their lifetimes, in the order of their first use."""
    buffers: dict[str, Buffer] = {}
    for now, statement in enumerate(plan.statements):
        for name, *_ in views_of(statement):
            if name in buffers:
                buffers[name].last_use = now
            elif name in plan.buffer_sizes:
                buffers[name] = Buffer(name, plan.buffer_sizes[name], first_use=now, last_use=now)
    return list(buffers.values())


def place_buffers(buffers: list[Buffer]) -> None:
    """Gives each buffer, in the order of first use, the lowest offset that is free for its life."""
    alive: list[Buffer] = []
    for buffer in buffers:
        alive = [other for other in alive if other.last_use >= buffer.first_use]
        buffer.offset = _lowest_gap(alive, buffer.size)
        alive.append(buffer)


def _lowest_gap(taken: list[Buffer], size: int) -> int:
    """The lowest aligned offset at which `size` floats overlap none of the `taken` buffers."""
    offset = 0
    for other in sorted(taken, key=lambda buffer: buffer.offset):
        if offset + size <= other.offset:
            break
        offset = max(offset, _aligned(other.end))  # an empty buffer may lie within another
    return offset


def _aligned(offset: int) -> int:
    """`offset`, rounded up to the start of a cache line."""
    return (offset + _ALIGNMENT - 1) // _ALIGNMENT * _ALIGNMENT
