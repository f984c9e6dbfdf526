"""Replay buffers: stores of transitions for off-policy learning.

A step reaches a buffer's rows through three modules. `sources` picks the real steps out of a path,
a segment or a vector environment's results. `steps` checks each one and copies its values.
`uniform` holds it back until its n-step return is known, and then writes a row.

`prioritized` adds a priority to each row, `reuse` catches environments that overwrite their
observations, and `refitting` adapts the stored state to a clone's arguments.
"""

# Stored pickles name both classes under this package.
from netspec.rl.replay.prioritized import PrioritizedReplayBuffer
from netspec.rl.replay.uniform import ReplayBuffer

__all__ = ["PrioritizedReplayBuffer", "ReplayBuffer"]
