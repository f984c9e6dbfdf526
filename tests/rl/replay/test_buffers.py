"""The transitions that a buffer holds, and how it draws them."""

import numpy as np
import pytest

from netspec import NetspecError, rl
from tests.helpers import assert_close
from tests.rl.replay.steps import LINE, SPEC, episodes, stored, walk


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
@pytest.mark.parametrize("n_step", [1, 3])
def test_n_step_transitions_by_brute_force(cls, n_step):
    buffer = cls(LINE, 11, n_step=n_step, discount=0.9, seed=0)
    ends = episodes(buffer, [4, 1, 2, 5, 4])
    batch = buffer.sample(300)
    assert sorted(set(batch["observations"][:, 0])) == list(range(5, 16))
    for i, t in enumerate(batch["observations"][:, 0].astype(int)):
        stop = min(t + n_step, ends[t][0])
        expected = [
            sum(0.9 ** (k - t) * k for k in range(t, stop)),
            stop,
            0 if ends[t] == (stop, 1) else 0.9 ** (stop - t),
        ]
        assert_close(
            [batch["rewards"][i], batch["next_observations"][i, 0], batch["discounts"][i]], expected
        )
    assert_close(
        buffer.statistics(),
        {
            "observations": {"mean": np.array([10]), "std": np.sqrt([10])},
            "actions": {"mean": np.array([0.5]), "std": np.zeros(1)},
        },
    )


def test_returns_stop_at_a_reset_that_no_flag_marked():
    buffer = walk(rl.ReplayBuffer(SPEC, 10, n_step=3, discount=0.5), [0, 1, 10, 11])
    assert stored(buffer) == {0: (0.5, 2, 0.25), 1: (1, 2, 0.5), 10: (15.5, 12, 0), 11: (11, 12, 0)}


def test_demonstrations_stay_and_bad_steps_are_refused():
    buffer = rl.ReplayBuffer(LINE, 5, seed=0)
    path = {
        "observations": [[50], [51]],
        "actions": [[0], [0]],
        "rewards": [1, 1],
        "last_observation": [52],
        "terminated": True,
    }
    buffer.add_paths([path], demonstrations=True)
    episodes(buffer, [10])
    for call, message in [
        (lambda: buffer.add([0], [0], np.nan, [0], False), "rewards that are finite"),
        (lambda: buffer.add([0], [0, 0], 0, [0], False), r"shape \(1,\)"),
        (lambda: buffer.add_paths([path], demonstrations=True), "added first"),
        (lambda: rl.ReplayBuffer(LINE).sample(1), "empty"),
    ]:
        with pytest.raises(NetspecError, match=message):
            call()
    batch = buffer.sample(100)
    assert set(zip(batch["observations"][:, 0], batch["demonstrations"], strict=True)) == {
        (50, 1),
        (51, 1),
        (7, 0),
        (8, 0),
        (9, 0),
    }


def test_priorities_set_frequencies_and_weights():
    buffer = rl.PrioritizedReplayBuffer(
        LINE, 6, alpha=0.5, beta=rl.PolynomialSchedule(0, 1, 10), seed=0
    )
    errors = np.array([1, -4, 9, 16])
    episodes(buffer, [4])
    buffer.update_priorities(np.arange(4), errors)
    episodes(buffer, [1])
    batch = buffer.sample(100_000, step=5)
    expected = np.array([1, 2, 3, 4, 4]) / 14
    assert_close(np.bincount(batch["indices"]) / 100_000, expected, 0.005)
    assert_close(batch["weights"], (14 * expected[batch["indices"]]) ** -0.5)
    with pytest.raises(NetspecError, match="finite error"):
        buffer.update_priorities([0], [np.nan])


def test_a_schedule_for_beta_moves_with_each_sample_or_with_the_step():
    buffer = walk(
        rl.PrioritizedReplayBuffer(SPEC, 9, alpha=1, beta=rl.PolynomialSchedule(0, 1, 10)), range(2)
    )
    buffer.update_priorities([0, 1], [1.0, 4.0])
    assert_close([buffer.sample(200)["weights"].min() for _ in range(3)], [1, 0.25**0.1, 0.25**0.2])
    assert_close([buffer.sample(200, step)["weights"].min() for step in (0, 5, 10)], [1, 0.5, 0.25])
