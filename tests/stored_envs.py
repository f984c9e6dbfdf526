"""A user's environments. The stored collectors in `data/formats` name them: change none.

They do not derive from Gymnasium's classes, so that no pickle depends on its version.
"""

import numpy as np


class Walk:
    """Adds up the actions, and terminates after `length` steps."""

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        self.position = 0.0
        return self.view(), {}

    def view(self):
        return np.float32([self.clock, self.position])

    def step(self, action):
        self.clock += 1
        self.position += float(action[0])
        return self.view(), self.position, self.clock == self.length, False, {"cost": self.clock}


class GearedWalk(Walk):
    """Has a Dict of actions, and a mask that allows one gear at a time."""

    def view(self):
        return {"legal": np.int8(np.arange(2) == self.clock % 2), "walk": super().view()}

    def step(self, action):
        assert action["gear"] == self.clock % 2
        return super().step(action["move"])


class Walks:
    """A vector environment with next-step autoreset."""

    def __init__(self, lengths):
        self.walks = [Walk(length) for length in lengths]
        self.num_envs = len(lengths)

    def reset(self, *, seed=None, options=None):
        return np.array([walk.reset()[0] for walk in self.walks]), {}

    def step(self, actions):
        results = []
        for walk, action in zip(self.walks, actions, strict=True):
            if walk.clock == walk.length:
                results.append((walk.reset()[0], 0.0, False, False, {}))
            else:
                results.append(walk.step(action))
        *batches, infos = zip(*results, strict=True)
        return *map(np.array, batches), list(infos)
