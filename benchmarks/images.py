"""The Atari network of Mnih et al. (2015), against the same network in a `tf.function`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import netspec
from benchmarks.measure import Row, peak_megabytes, seconds
from netspec.core.imports import tf

SPEC = Path(__file__).parents[1] / "examples" / "specs" / "categorical_conv.yaml"


def rows() -> Iterator[Row]:
    policy = netspec.build(SPEC)
    frame = policy.observation_space.sample(0)
    values = [tf.Variable(x) for x in policy.get_param_dict().values()]

    @tf.function
    def logits(frames: np.ndarray) -> np.ndarray:
        x = tf.cast(frames, tf.float32) * 0.00392157
        for W, b, stride in zip(values[0:6:2], values[1:6:2], (4, 2, 1), strict=True):
            x = tf.nn.relu(tf.nn.conv2d(x, W, stride, "VALID") + b)
        return tf.nn.relu(tf.reshape(x, (1, -1)) @ values[6] + values[7]) @ values[8] + values[9]

    def theirs() -> np.ndarray:
        return logits(frame[None]).numpy()

    ours = partial(policy.get_action, frame)
    np.testing.assert_allclose(ours()[1]["logits"], theirs()[0], atol=1e-4)
    times = seconds(ours, theirs, rounds=7, at_least=1.0)
    yield Row("one action, Atari network", "the same in a `tf.function`", *times, faster=1.5)

    frames = "numpy.ones((1024, 84, 84, 4), 'uint8')"
    code = f"import netspec, numpy; netspec.build({str(SPEC)!r}).get_actions({frames})"
    work = "actions for 1,024 Atari frames"
    yield Row(work, "a budget of 1,500 MB", peak_megabytes(code), 1500, within=1, unit="MB")
