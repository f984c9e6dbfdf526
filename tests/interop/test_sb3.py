"""`to_sb3`, against stable-baselines3's own `predict` and against a policy's own acting."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_maskable
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecTransposeImage

from netspec import EnvSpec, NetspecError, policies, to_sb3
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction
from netspec.spaces.goals import GoalBox
from netspec.spaces.unit import UnitBox
from tests.helpers import assert_close, assert_equal, normal, randomize, run_python
from tests.importers.sb3.cases import BITS, CASES, MULTI, PARTS, SEVERAL
from tests.importers.sb3_files import CHOICE, TORQUES, VECTOR, load_quietly, make, samples, saved

CHOOSING = EnvSpec(VECTOR, CHOICE)
STEERING = EnvSpec(VECTOR, TORQUES)
WITH_MASK = spaces.Dict(legal=spaces.MultiBinary(4), seen=VECTOR)


def stacked(rows):
    if isinstance(rows[0], dict):
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]}
    return np.stack(rows)


def random_masks(rng, rows, counts):
    """Each choice keeps one legal value for sure, and each other with probability 0.4."""
    pieces = [
        (rng.random((rows, n)) < 0.4) | (np.arange(n) == rng.integers(n, size=(rows, 1)))
        for n in counts
    ]
    return np.concatenate(pieces, axis=1)


class Recorded(gym.Env):
    """Episodes of `length` steps that are always the same. It records the actions."""

    def __init__(self, observed, acted, length=4):
        self.observation_space = observed
        self.action_space = acted
        self.observations = samples(observed, length + 1)
        self.masks = random_masks(np.random.default_rng(length), length + 1, [4])
        self.actions = []

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.observations[0], {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.time += 1
        done = self.time == len(self.observations) - 1
        return self.observations[self.time], 1.0, done, False, {}

    def action_masks(self):
        return self.masks[self.time]


def evaluated(model, observed, acted, evaluate=evaluate_policy, wrap=lambda env: env):
    """Two environments, after at least two episodes each, which end at different times."""
    envs = [Recorded(observed, acted, length) for length in (3, 5)]
    vector_env = wrap(DummyVecEnv([lambda env=env: env for env in envs]))
    evaluate(model, vector_env, n_eval_episodes=4, warn=False)
    return envs


def assert_acted_as(policy, envs, observe=lambda env, time: env.observations[time]):
    """Each environment got what `policy.act` gives in an episode of its own.

    Only two episodes count: after those, `evaluate_policy` stops updating `episode_start`.
    """
    for env in envs:
        length = len(env.observations) - 1
        assert len(env.actions) == 10
        for step, action in enumerate(env.actions[: 2 * length]):
            time = step % length
            if time == 0:
                policy.reset()
            assert_close(action, policy.act(observe(env, time), deterministic=True))


# Against stable-baselines3


@pytest.mark.parametrize(
    "case",
    [
        *("PPO", "PPO box", "SAC box", "TD3 box", "DQN", "MaskablePPO", "maskable bits", "bits"),
        *("several choices", "matrices", "channels last", "parts", "one part", "LSTM"),
        "shared LSTM",
    ],
)
def test_an_imported_model_predicts_what_the_original_does(case, tmp_path):
    algorithm, observed, acted, options = CASES[case]
    theirs = make(algorithm, observed, acted, **options)
    ours = to_sb3(load_quietly(saved(theirs, tmp_path))["policy"])
    rows = samples(observed, 12)
    starts = [[True] * 3, [False] * 3, [False, True, False], [False] * 3]
    runs = {
        "single": [(row, None) for row in rows[:3]],
        "one row": [(stacked([row]), None) for row in rows[:3]],
        "batch": [(stacked(rows[i::4]), np.array(starts[i])) for i in range(4)],
    }
    for run in runs.values():
        our_state = their_state = None
        for observation, start in run:
            found, our_state = ours.predict(observation, our_state, start, deterministic=True)
            wanted, their_state = theirs.predict(observation, their_state, start, True)
            assert type(found) is np.ndarray
            assert found.dtype == (acted.dtype if acted is BITS else wanted.dtype)
            assert_close(found, wanted, 1e-4)
            assert (our_state is None) == (their_state is None)
            if case == "shared LSTM":
                assert_close(our_state, their_state, 1e-4)


@pytest.mark.parametrize("action_mask", [None, False])
@pytest.mark.parametrize(
    ("observed", "acted", "counts", "options"),
    [(VECTOR, SEVERAL, [3, 2, 4], {}), (VECTOR, BITS, [2] * 3, {}), (PARTS, CHOICE, [4], MULTI)],
)
def test_masks_give_maskable_ppo_s_actions(observed, acted, counts, options, action_mask, tmp_path):
    theirs = make("MaskablePPO", observed, acted, **options)
    ours = to_sb3(load_quietly(saved(theirs, tmp_path), action_mask=action_mask)["policy"])
    rows = samples(observed, 30)
    masks = random_masks(np.random.default_rng(0), 30, counts)
    for observation, mask in [(stacked(rows), masks), (rows[0], masks[0]), (rows[1], masks[1:2])]:
        wanted, _ = theirs.predict(observation, deterministic=True, action_masks=mask)
        assert_equal(ours.predict(observation, deterministic=True, action_masks=mask)[0], wanted)


# In evaluate_policy

IMAGE = spaces.Box(0, 255, (5, 6, 3), np.uint8)
NESTED = spaces.Dict(move=TORQUES, tool=CHOICE)
PAIR = spaces.Tuple([VECTOR, CHOICE])


@pytest.mark.parametrize(
    ("cls", "observed", "acted", "options"),
    [
        (policies.GaussianMLPPolicy, VECTOR, TORQUES, {"rescale_actions": True}),
        (policies.GaussianGRUPolicy, VECTOR, TORQUES, {}),
        (policies.CategoricalLSTMPolicy, PARTS, SEVERAL, {}),
        (policies.CategoricalMLPPolicy, spaces.Discrete(5, start=2), BITS, {}),
        (policies.MLPPolicy, PAIR, NESTED, {}),
        (policies.MLPPolicy, VECTOR, PAIR, {}),
        (policies.MLPPolicy, PARTS, TORQUES, {"observation_keys": ["z"]}),
        (DiscreteMLPQFunction, VECTOR, spaces.Discrete(4, start=-1), {}),
    ],
)
def test_evaluate_policy_takes_the_actions_of_act(cls, observed, acted, options):
    policy = randomize(cls(EnvSpec(observed, acted), **options))
    assert_acted_as(policy, evaluated(to_sb3(policy), observed, acted))


def test_a_compiled_recurrent_policy_acts_alike():
    policy = randomize(policies.GaussianLSTMPolicy(STEERING, hidden_dim=4))
    assert_acted_as(policy, evaluated(to_sb3(policy.clone().compile()), VECTOR, TORQUES))


@pytest.mark.parametrize("observed", [IMAGE, spaces.Dict(camera=IMAGE, speed=VECTOR)])
def test_images_may_come_transposed(observed):
    policy = policies.GaussianMLPPolicy(EnvSpec(observed, TORQUES), seed=0)
    assert_acted_as(policy, evaluated(to_sb3(policy), observed, TORQUES, wrap=VecTransposeImage))


def test_parts_that_are_not_read_may_be_anything():
    policy = policies.MLPPolicy(EnvSpec(WITH_MASK, TORQUES), observation_keys=["seen"], seed=0)
    batch = {"seen": normal(1, 5), "mission": "go", "step": 3}
    wanted = policy.act({"seen": normal(5)}, deterministic=True)
    assert_close(to_sb3(policy).predict(batch, deterministic=True)[0], wanted[None])


def test_a_goal_box_takes_the_environment_s_dict():
    observed = spaces.Dict(observation=VECTOR, desired_goal=TORQUES, achieved_goal=TORQUES)
    policy = policies.GaussianMLPPolicy(EnvSpec(GoalBox(-9, 9, (8,)), TORQUES), seed=0)
    assert_acted_as(policy, evaluated(to_sb3(policy), observed, TORQUES))


@pytest.mark.parametrize("observes_mask", [True, False])
@pytest.mark.parametrize(
    "cls", [policies.CategoricalMLPPolicy, policies.CategoricalGRUPolicy, DiscreteMLPQFunction]
)
def test_the_maskable_evaluate_policy_keeps_masks_and_memory(cls, observes_mask):
    """That function drops the state. The previous action must be the masked one."""
    masked = randomize(cls(EnvSpec(WITH_MASK, CHOICE), action_mask="legal"))
    policy = masked if observes_mask else randomize(cls(CHOOSING))
    envs = evaluated(to_sb3(policy), VECTOR, CHOICE, evaluate_maskable)
    assert_acted_as(
        masked, envs, lambda env, t: {"seen": env.observations[t], "legal": env.masks[t]}
    )


# State


def test_the_state_is_the_caller_s_alone():
    policy = randomize(policies.GaussianGRUPolicy(STEERING))
    policy.get_actions(normal(2, 5))
    policy.reset([True, False])
    twin = copy.deepcopy(policy)
    predictor = to_sb3(policy)
    xs = normal(3, 5)

    first, state = predictor.predict(xs, deterministic=True)
    kept = copy.deepcopy(state)
    second, _ = predictor.predict(xs, state, deterministic=True)
    assert not np.allclose(first, second)
    assert_equal(predictor.predict(xs, state, deterministic=True)[0], second)
    assert_equal(predictor.predict(xs, None, [False] * 3, deterministic=True)[0], first)
    assert_equal(state, kept)
    with pytest.raises(NetspecError, match="not finite"):
        predictor.predict(xs * np.nan, state)

    # The row that was reset still waits, and so starts from the new parameters.
    assert_equal(randomize(policy, 1).get_state(), randomize(twin, 1).get_state())
    twin.reset()
    wanted = twin.env_action(twin.get_actions(xs, deterministic=True)[0])
    assert_equal(predictor.predict(xs, state, [True] * 3, deterministic=True)[0], wanted)


def test_a_masked_loop_that_passes_its_state_starts_anew_without_one():
    predictor = to_sb3(randomize(policies.CategoricalGRUPolicy(CHOOSING)))
    options = {"deterministic": True, "action_masks": [1, 1, 0, 1]}
    _, first = predictor.predict(normal(5), None, [True], **options)
    predictor.predict(normal(5), first, [False], **options)
    for _ in range(2):
        assert_equal(predictor.predict(normal(5), None, [False], **options)[1], first)


def test_a_dropped_state_is_not_given_to_another_number_of_environments():
    predictor = to_sb3(randomize(policies.CategoricalGRUPolicy(CHOOSING)))
    options = {"deterministic": True, "action_masks": np.ones((2, 4))}
    wanted = predictor.predict(normal(2, 5), **options)
    predictor.predict(normal(5), None, [True], action_masks=np.ones(4))
    assert_equal(predictor.predict(normal(2, 5), None, [False, False], **options), wanted)


@pytest.mark.parametrize("copy_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_policy_and_goes_on(copy_of):
    predictor = to_sb3(randomize(policies.GaussianGRUPolicy(STEERING, seed=0)))
    _, state = predictor.predict(normal(5))
    twin = copy_of(predictor)
    wanted = predictor.predict(normal(5), state)
    randomize(predictor.policy, 1)
    assert_equal(twin.predict(normal(5), state), wanted)


# Samples and masks


def test_samples_are_the_policy_s_own():
    policy = policies.GaussianMLPPolicy(STEERING, seed=0)
    twin = policy.clone()
    assert_equal(to_sb3(policy).predict(normal(5))[0], twin.act(normal(5)))
    wanted = twin.env_action(twin.get_actions(normal(3, 5))[0])
    assert_equal(to_sb3(policy).predict(normal(3, 5))[0], wanted)


def test_masked_samples_follow_the_renormalized_distribution():
    policy = policies.CategoricalMLPPolicy(CHOOSING, seed=0)
    xs = np.tile(normal(5), (4000, 1))
    mask = np.array([1, 0, 1, 1])
    actions, _ = to_sb3(policy).predict(xs, action_masks=np.tile(mask, (4000, 1)))
    weights = policy.dist_info(xs[:1])["prob"][0] * mask
    assert 1 not in actions
    assert_close(np.bincount(actions) / 4000, weights / weights.sum(), 0.03)


def test_masks_hold_for_sampled_bits_and_for_parts():
    bits = to_sb3(policies.CategoricalMLPPolicy(EnvSpec(VECTOR, BITS), seed=0))
    actions, _ = bits.predict(normal(50, 5), action_masks=[[1, 0, 0, 1, 1, 1]] * 50)
    assert [set(column) for column in actions.T] == [{0}, {1}, {0, 1}]
    actions, _ = bits.predict(normal(50, 5), action_masks=[[1, 0, 1]] * 50)
    assert [set(column) for column in actions.T] == [{0, 1}, {0}, {0, 1}]

    parts = to_sb3(policies.MLPPolicy(EnvSpec(VECTOR, NESTED), seed=0))
    actions, _ = parts.predict(normal(50, 5), action_masks=[[0, 1, 0, 1]] * 50)
    assert {action["tool"] for action in actions} == {1, 3}


def test_the_observation_s_mask_and_action_masks_both_hold():
    policy = policies.MLPPolicy(EnvSpec(WITH_MASK, CHOICE), action_mask="legal", seed=0)
    batch = {"seen": normal(50, 5), "legal": np.tile([1, 1, 0, 0], (50, 1))}
    assert set(to_sb3(policy).predict(batch)[0]) == {0, 1}
    assert set(to_sb3(policy).predict(batch, action_masks=[[0, 1, 1, 0]] * 50)[0]) == {1}
    assert batch["legal"][:, 0].all()


# Subclasses


class OwnAct(policies.GaussianGRUPolicy):
    def act(self, observation, deterministic=False):
        return super().act(observation[::-1], deterministic)


class OwnGetAction(policies.GaussianGRUPolicy):
    def get_action(self, observation, *, deterministic=False):
        return super().get_action(observation[::-1], deterministic)


class OwnGetActions(policies.GaussianGRUPolicy):
    def get_actions(self, observations, deterministic=False):
        return super().get_actions(observations[:, ::-1], deterministic)


class OwnEnvAction(policies.GaussianGRUPolicy):
    def env_action(self, action):
        return super().env_action(action[::-1])


class Counting(policies.CategoricalMLPPolicy):
    def reset(self):
        self.count = 0

    def act(self, observation, deterministic=False):
        self.count += 1
        return self.count - 1


class CountingEach(policies.CategoricalMLPPolicy):
    def reset(self, dones):
        self.counts = np.where(dones, 0, getattr(self, "counts", 0))

    def get_actions(self, observations, deterministic=False):
        self.counts += 1
        return (self.counts - 1) % 4, {}


@pytest.mark.parametrize("cls", [OwnAct, OwnGetAction, OwnGetActions, OwnEnvAction])
def test_a_subclass_s_own_methods_are_used(cls):
    policy = randomize(cls(STEERING))
    envs = evaluated(to_sb3(policy), VECTOR, TORQUES)
    assert_acted_as(randomize(OwnAct(STEERING)) if cls is OwnGetActions else policy, envs)
    single, _ = to_sb3(policy).predict(envs[0].observations[0], deterministic=True)
    assert_close(single, envs[0].actions[0])


def test_a_subclass_s_own_memory_is_reset_and_never_shared():
    predictor = to_sb3(Counting(CHOOSING))
    env = Recorded(VECTOR, CHOICE, length=3)
    evaluate_policy(predictor, env, n_eval_episodes=2, warn=False)
    assert env.actions == [0, 1, 2, 0, 1, 2]
    with pytest.raises(NetspecError, match="would share its memory"):
        predictor.predict(normal(2, 5))
    with pytest.raises(NetspecError, match="action_masks would skip Counting's own act"):
        predictor.predict(normal(5), action_masks=[1, 1, 1, 0])


def test_a_subclass_that_acts_on_batches_has_each_row_reset():
    short, long = evaluated(to_sb3(CountingEach(CHOOSING)), VECTOR, CHOICE)
    assert short.actions[:6] == [0, 1, 2] * 2
    assert long.actions == [0, 1, 2, 3, 0] * 2


# Refusals


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observation": normal(4)}, r"expected shape \(5,\).*found shape \(4,\)"),
        ({"observation": normal(0, 5)}, "one or more"),
        ({"observation": [[1], [1, 2]]}, "expected numbers"),
        ({"observation": {"x": normal(5)}}, "expected numbers"),
        ({"observation": (normal(5), {})}, "env.reset"),
        ({"state": (normal(1, 3, 32), normal(1, 3, 4))}, "the state that predict gave for 2"),
        ({"state": "none"}, "the state that predict gave"),
        ({"state": (normal(1, 2, 32) * np.nan, normal(1, 2, 4))}, "finite"),
        ({"episode_start": [True]}, "each of 2 observations"),
        ({"episode_start": [2, 0]}, "episode_start as booleans"),
        ({"action_masks": [1, 1, 1, 1]}, r"action_masks of shape \(2, 4\)"),
        ({"action_masks": [[0, -np.inf, 0, 0]] * 2}, "action_masks as booleans"),
        ({"action_masks": [[1, 0, 0, 0], [0, 0, 0, 0]]}, "no legal choice in row 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    predictor = to_sb3(policies.CategoricalGRUPolicy(CHOOSING))
    with pytest.raises(NetspecError, match=message):
        predictor.predict(**{"observation": normal(2, 5)} | arguments)


def test_what_cannot_work_is_refused():
    with pytest.raises(NetspecError, match="found a ContinuousMLPQFunction"):
        to_sb3(ContinuousMLPQFunction(STEERING))
    with pytest.raises(NetspecError, match="needs actions that are choices"):
        to_sb3(policies.GaussianMLPPolicy(STEERING)).predict(normal(5), action_masks=[1, 1, 1])
    predictor = to_sb3(policies.MLPPolicy(EnvSpec(WITH_MASK, CHOICE)))
    with pytest.raises(NetspecError, match="must have one length"):
        predictor.predict({"seen": normal(2, 5), "legal": np.ones(4)})
    with pytest.raises(NetspecError, match="expected a dict with the keys"):
        predictor.predict({"seen": normal(5)})


def test_a_policy_without_its_bounds_is_refused_until_it_has_them():
    policy = policies.GaussianMLPPolicy(EnvSpec(VECTOR, UnitBox(-1, 1, (3,))), seed=0)
    with pytest.raises(NetspecError, match="rescale_actions=True"):
        to_sb3(policy)
    bounded = to_sb3(policy.clone(env_spec=STEERING, rescale_actions=True))
    fraction = (policy.act(normal(5), deterministic=True) + 1) / 2
    wanted = TORQUES.low + fraction * (TORQUES.high - TORQUES.low)
    assert_close(bounded.predict(normal(5), deterministic=True)[0], wanted)


def test_it_imports_no_framework():
    code = """
        import sys, netspec
        spec = netspec.EnvSpec(netspec.spaces.Box(-1, 1, (2,)), netspec.spaces.Discrete(2))
        netspec.to_sb3(netspec.policies.CategoricalGRUPolicy(spec)).predict([0, 1])
        print({"torch", "stable_baselines3", "tensorflow", "jax", "gymnasium"} & set(sys.modules))
    """
    assert run_python(code).strip() == "set()"
