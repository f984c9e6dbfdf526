"""Made-up steps for a buffer, and a way to read back what it holds."""

from netspec import EnvSpec, rl
from netspec.spaces import Box, Dict, Discrete

ONE = Box(-99, 99, (1,))
SPEC = EnvSpec(ONE, Discrete(2))
PAIR = EnvSpec(Dict({"place": ONE, "goal": ONE}), Discrete(2))

LINE = EnvSpec(Box(0, 99, 1), Box(-1, 1, 1))
BUFFERS = [rl.ReplayBuffer, rl.PrioritizedReplayBuffer]


def walk(buffer, times):
    """Step t goes from t to t + 1 for a reward of t. Every fourth one terminates."""
    for t in times:
        buffer.add([t], 0, t, [t + 1], t % 4 == 3)
    return buffer


def episodes(buffer, lengths, start=0):
    """Step t has observation t and reward t. Episodes of odd length terminate. Gives each step's episode's end."""
    ends = []
    for length in lengths:
        for t in range(start, end := start + length):
            buffer.add([t], [0.5], t, [t + 1], t + 1 == end and length % 2, t + 1 == end)
            ends.append((end, length % 2))
        start = end
    return ends


def stored(buffer):
    """`{observation: (reward, next observation, discount)}`."""
    batch = buffer.sample(500, step=0)
    columns = batch["rewards"], batch["next_observations"][:, 0], batch["discounts"]
    return dict(zip(batch["observations"][:, 0].tolist(), zip(*columns, strict=True), strict=True))
