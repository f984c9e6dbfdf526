import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec, NetspecError, rl
from netspec.policies import DeterministicMLPPolicy
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize

KERAS, LINE = tf.keras.optimizers.schedules, EnvSpec(Box(0, 99, 1), Box(-1, 1, 1))


def reloaded(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (rl.ConstantSchedule(3), lambda t: 3),
        (rl.PolynomialSchedule(2, 0.5, 10, power=2), KERAS.PolynomialDecay(2.0, 10, 0.5, 2.0)),
        (
            rl.ExponentialSchedule(2, 4, 0.5, staircase=True),
            KERAS.ExponentialDecay(2.0, 4, 0.5, True),
        ),
        (rl.InverseTimeSchedule(2, 4, 0.5), KERAS.InverseTimeDecay(2.0, 4, 0.5)),
        (
            rl.PiecewiseSchedule([3, 7], [1, 5, 2]),
            KERAS.PiecewiseConstantDecay([3, 7], [1.0, 5.0, 2.0]),
        ),
        (
            rl.NaturalExponentialSchedule(2, 4, 0.5, start=2, stop=9),
            lambda t: 2 * np.exp(-np.clip(t - 2, 0, 7) / 8),
        ),
        (rl.ExponentialSchedule(1, 1, 0.5, floor=0.1), lambda t: max(0.5**t, 0.1)),
    ],
)
def test_schedules(schedule, expected):
    for twin in (netspec.from_yaml(schedule.to_yaml()), reloaded(schedule)):
        assert_close([twin(t) for t in range(14)], [expected(t) for t in range(14)])


def episodes(buffer, lengths, start=0):
    """Step t has observation t and reward t. Episodes of odd length terminate. Gives each step's episode's end."""
    ends = []
    for length in lengths:
        for t in range(start, end := start + length):
            buffer.add([t], [0.5], t, [t + 1], t + 1 == end and length % 2, t + 1 == end)
            ends.append((end, length % 2))
        start = end
    return ends


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
@pytest.mark.parametrize("n_step", [1, 3])
def test_n_step_transitions_by_brute_force(cls, n_step):
    buffer = cls(LINE, 11, n_step=n_step, discount=0.9, seed=0)
    ends, batch = episodes(buffer, [4, 1, 2, 5, 4]), buffer.sample(300)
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


def test_priorities_set_frequencies_and_weights():
    buffer, errors = (
        rl.PrioritizedReplayBuffer(
            LINE, 6, alpha=0.5, beta=rl.PolynomialSchedule(0, 1, 10), seed=0
        ),
        np.array([1, -4, 9, 16]),
    )
    episodes(buffer, [4])
    buffer.update_priorities(np.arange(4), errors)
    episodes(buffer, [1])
    batch, expected = buffer.sample(100_000, step=5), np.array([1, 2, 3, 4, 4]) / 14
    assert_close(np.bincount(batch["indices"]) / 100_000, expected, 0.005)
    assert_close(batch["weights"], (14 * expected[batch["indices"]]) ** -0.5)
    with pytest.raises(NetspecError, match="finite error"):
        buffer.update_priorities([0], [np.nan])


IMAGE, COUNTS, ODD = Box(0, 255, 2, "uint8"), Box(-(2**62), 2**62, 2, "int64"), 2**24 + 1


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
@pytest.mark.parametrize(
    ("space", "as_action", "good", "bad"),
    [
        (IMAGE, False, [0, 255.0], [[0, 300], [1.5, 0], [-1, 0], [1 + 1e-9, 0]]),
        (COUNTS, False, [2**24, -(2**40)], [[0, ODD], [-float(ODD), 0], [2**60 + 1, 0]]),
        (COUNTS, True, [2**40, 0.5], [[0, ODD]]),
        (Discrete(3), True, 2.0, [1.5, 3, -1, 1 + 1e-9]),
        (Discrete(2, ODD), True, ODD, [ODD - 1]),
        (MultiDiscrete([2, 3]), True, [1, 2], [[2, 1], [0, 0.5]]),
        (MultiBinary(2), True, [True, False], [[2, 0], [0.5, 1], [-1, 0]]),
    ],
)
def test_a_value_is_stored_exactly_or_refused(cls, space, as_action, good, bad):
    buffer = cls(
        EnvSpec(LINE.observation_space, space) if as_action else EnvSpec(space, LINE.action_space),
        9,
        n_step=2,
    )

    def step(value):
        return ([0], value, 0, [0]) if as_action else (good, [0], 0, value)

    def path(value):
        x, action, reward, last = step(value)
        return {
            "observations": [x],
            "actions": [action],
            "rewards": [reward],
            "last_observation": last,
            "terminated": 1,
        }

    buffer.add(*step(good), False)
    before = pickle.dumps(buffer)
    for value in bad:
        with pytest.raises(NetspecError, match="actions" if as_action else "next_observations"):
            buffer.add(*step(value), True)
        with pytest.raises(NetspecError, match="actions" if as_action else "next_observations"):
            buffer.add_paths([path(good), path(value)])
    assert pickle.dumps(buffer) == before
    buffer.add(*step(good), True)
    buffer.add_paths([path(good)])
    assert len(buffer) == 3
    assert (
        buffer.sample(30)["actions" if as_action else "next_observations"].tolist() == [good] * 30
    )


def test_only_the_integer_parts_of_an_observation_must_be_exact():
    buffer = rl.ReplayBuffer(
        EnvSpec(Dict({"real": Box(0, 1e9, 1), "count": COUNTS}), Discrete(2)), 9
    )
    good = {"real": [ODD], "count": [1, 2]}
    buffer.add(good, 0, ODD, good, True)
    path = {
        "observations": [[ODD, 1, 2]],
        "actions": [0],
        "rewards": [0],
        "last_observation": [0, 1, ODD],
    }
    with pytest.raises(NetspecError, match=f"cannot hold the integer {ODD}"):
        buffer.add(good | {"count": [ODD, 0]}, 0, 0, good, True)
    with pytest.raises(NetspecError, match=f"next_observations .* cannot hold the integer {ODD}"):
        buffer.add_paths([path | {"terminated": True}])
    assert (len(buffer), buffer.sample(1)["observations"].tolist()) == (1, [[2**24, 1, 2]])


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


@pytest.mark.parametrize("cls", [rl.ReplayBuffer, rl.PrioritizedReplayBuffer])
def test_a_buffer_pickles_and_checkpoints_mid_episode(cls, tmp_path):
    buffer = cls(LINE, 7, n_step=2, seed=0)
    episodes(buffer, [9])
    buffer.add([9], [0], 1, [10], False)
    netspec.Checkpoints(tmp_path).save(0, buffer=buffer)
    twins = [buffer, reloaded(buffer), netspec.Checkpoints(tmp_path).restore()["buffer"]]
    for twin in twins:
        episodes(twin, [2], start=10)
    assert_equal([twin.sample(30) for twin in twins[1:]], [buffer.sample(30)] * 2)


def test_epsilon_greedy_follows_its_schedule():
    q, strategy = (
        randomize(DiscreteMLPQFunction(CHOICE)),
        netspec.build(
            {
                "type": "epsilon_greedy",
                "epsilon": {"type": "PiecewiseSchedule", "boundaries": 5, "values": [0.4, 0]},
                "seed": 0,
            }
        ),
    )
    for step, share in [(5, 0.7), (6, 1)]:
        assert np.mean(
            [strategy.get_action(step, np.ones(3), q) == q.act(np.ones(3)) for _ in range(2000)]
        ) == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize(
    ("strategy", "variance", "correlation"),
    [
        (rl.GaussianNoise(0.1, seed=0), 0.01, 0),
        (rl.OrnsteinUhlenbeckNoise(0.1, theta=0.6, dt=0.5, seed=0), 0.005 / (1 - 0.7**2), 0.7),
    ],
)
def test_action_noise_has_its_variance_and_memory(strategy, variance, correlation):
    policy = DeterministicMLPPolicy(BOX, output_W_init=0)
    actions = np.array([strategy.get_action(0, np.ones(3), policy) for _ in range(10_000)])
    assert actions.var() == pytest.approx(variance, rel=0.05)
    assert np.mean(actions[1:] * actions[:-1]) / actions.var() == pytest.approx(
        correlation, abs=0.03
    )
    assert np.abs(strategy.clone(sigma=1e6).get_action(0, np.ones(3), policy)).tolist() == [1, 1]


def test_parameter_noise_holds_for_an_episode_and_finds_its_distance():
    policy, xs = (
        DeterministicMLPPolicy(BOX, hidden_sizes=[], output_nonlinearity=None),
        normal(50, 3),
    )
    strategy, before = (
        rl.ParameterNoise(1.0, target_distance=0.1, adaptation=1.05, seed=0),
        policy.get_param_values(),
    )
    first = strategy.get_action(0, xs[0], policy)
    assert_equal(strategy.get_action(1, xs[0], policy), first)
    strategy.reset()
    assert (strategy.get_action(2, xs[0], policy) != first).all()
    distances = [strategy.adapt(policy, xs) for _ in range(300)]
    assert np.median(distances[100:]) == pytest.approx(0.1, rel=0.1)
    assert_equal(policy.get_param_values(), before)


@pytest.mark.parametrize(
    "cls", [rl.EpsilonGreedy, rl.GaussianNoise, rl.OrnsteinUhlenbeckNoise, rl.ParameterNoise]
)
def test_exploration_pickles_mid_episode(cls):
    policy, strategy = DeterministicMLPPolicy(BOX), netspec.from_yaml(cls(seed=0).to_yaml())
    strategy.get_action(0, np.ones(3), policy)
    assert_equal(
        *(
            [twin.get_action(t, np.ones(3), policy) for t in range(20)]
            for twin in (reloaded(strategy), strategy)
        )
    )


@pytest.mark.parametrize(
    ("critic", "actions"),
    [
        (ContinuousMLPQFunction(BOX, normalize_outputs=True), normal(6, 2)),
        (DiscreteMLPQFunction(CHOICE, dueling="max", normalize_outputs=True), np.arange(6) % 4),
    ],
)
def test_pop_art_tracks_the_targets_and_keeps_the_values(critic, actions):
    target, xs, targets = (
        critic.clone(),
        normal(6, 3),
        30 * normal(3, 50).astype(float) + [[100], [0], [-50]],
    )
    before, pop_art = critic.get_qval(xs, actions), reloaded(rl.PopArt(rate=0.4))
    for part in targets:
        pop_art.update(part, critic, target)
    weights = np.repeat([0.3, 0.3, 0.4], 50)
    mean = np.average(targets.ravel(), weights=weights)
    assert_close(
        [critic.get_param_dict()["output_normalizer/mean"][0], target.output_scale_sym()],
        [mean, np.sqrt(np.average((targets.ravel() - mean) ** 2, weights=weights))],
    )
    assert_close(
        [critic.get_qval(xs, actions), target.get_qval_sym(xs, actions)], [before] * 2, 1e-4
    )
    with pytest.raises(NetspecError, match="normalize_outputs=True"):
        pop_art.update(targets, critic, ContinuousMLPQFunction(BOX))
