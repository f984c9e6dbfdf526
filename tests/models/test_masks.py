"""Action masks, and the parts of an observation that are read."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.special

import netspec
from netspec import EnvSpec, NetspecError, SpecError, rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.policies import (
    CategoricalConvPolicy,
    CategoricalGRUPolicy,
    CategoricalMLPPolicy,
    GaussianMLPPolicy,
    MLPPolicy,
)
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from tests.helpers import (
    BOX,
    assert_close,
    assert_equal,
    mean_kl,
    normal,
    random_batch,
    randomize,
    surrogate,
)
from tests.ship.shipping import run_c

X = normal(3)


def masked(cls, actions, **options):
    observed = Dict({"legal": Box(0, 1, actions.flat_dim, "int8"), "x": BOX.observation_space})
    return randomize(cls(EnvSpec(observed, actions), action_mask="legal", seed=0, **options))


def test_the_legal_choices_share_the_probability_and_the_network_never_sees_the_mask():
    options = {"normalize_observations": True, "heads": {"value": 1}}
    policy = masked(CategoricalMLPPolicy, MultiDiscrete([3, 2]), **options)
    plain = randomize(
        CategoricalMLPPolicy(EnvSpec(BOX.observation_space, policy.action_space), **options)
    )
    observations = [{"legal": [1, 0, 1, 0, 1], "x": x} for x in normal(500, 3)]
    policy.update_normalizer(observations)
    plain.update_normalizer(normal(500, 3))
    assert_equal(policy.get_param_values(), plain.get_param_values())
    actions, info = policy.get_actions(observations)
    legal = scipy.special.softmax(plain.dist_info(normal(500, 3))["logits"][:, [0, 2]], 1)
    assert_close(info["prob"][:, [0, 2]], legal)
    assert_equal(info["prob"][:, [1, 3, 4]], np.tile([0, 0, 1], (500, 1)))
    assert {tuple(x) for x in actions} == {(0, 1), (2, 1)}
    assert_close(
        policy.head("value", policy.observation_space.flatten_n(observations)),
        plain.head("value", normal(500, 3)),
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_mask_raises_and_padding_is_finite(compiled):
    policy = masked(CategoricalGRUPolicy, MultiDiscrete([2, 2]))
    policy = policy.compile() if compiled else policy
    for mask, message in (
        ([1, 1, 0, 0], "leaves no legal choice"),
        ([1, 2, 1, 0], "only 0 and 1, found 2"),
    ):
        with pytest.raises(NetspecError, match=message):
            policy.act({"legal": mask, "x": X})
    assert policy.get_state() == {}
    info = policy.dist_info(np.zeros((1, 2, 7)), {"prev_action": np.zeros((1, 2, 4))})
    assert (np.abs(policy.distribution.log_likelihood(np.zeros((1, 2, 2)), info)) < 100).all()


@pytest.mark.parametrize("cls", [MLPPolicy, DiscreteMLPQFunction])
def test_in_c_no_legal_choice_is_a_failure(cls, tmp_path):
    rows = [[0, 0, 1, *X], [0, 0, 0, *X], [0, 0.5, 1, *X]]
    found = run_c(tmp_path, {"p": masked(cls, Discrete(3))}, {"p": rows})["p"]
    assert found[:, [0, -1]].tolist() == [[0, 2], [1, 2], [1, 2]]


def test_a_masked_bit_is_never_set():
    actions, info = masked(MLPPolicy, MultiBinary(2)).get_actions([{"legal": [0, 1], "x": X}] * 200)
    assert (actions.any(0).tolist(), info["p"][0, 0]) == ([False, True], 0)


def test_a_trust_region_step_among_2000_actions():
    policy = masked(CategoricalMLPPolicy, Discrete(2000), hidden_sizes=[4])
    batch = random_batch(policy, 50)
    (dist_info, loss) = surrogate(policy)
    prob = batch["agent_infos"]["prob"]
    assert_close(
        policy.distribution.entropy(batch["agent_infos"]), scipy.special.entr(prob).sum(1), 1e-4
    )
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), 0.01))
    assert optimizer.optimize(batch).accepted
    new = policy.dist_info(batch["observations"])["prob"]
    assert 0.002 < mean_kl(policy, batch) <= 0.01
    assert_close(mean_kl(policy, batch), scipy.special.rel_entr(prob, new).sum(1).mean(), 1e-4)


@pytest.mark.parametrize("cls", [CategoricalMLPPolicy, DiscreteMLPQFunction])
def test_exploration_is_uniform_over_the_legal_choices(cls):
    model = masked(cls, Discrete(4, 1))
    explore = rl.EpsilonGreedy(1.0, seed=0)
    actions = [explore.get_action(0, {"legal": [1, 0, 1, 1], "x": X}, model) for _ in range(900)]
    assert_close(np.bincount(actions) / 900, np.array([0, 1, 0, 1, 1]) / 3, 0.04)
    assert 2 not in actions


def test_a_critic_takes_the_best_legal_choice():
    critic = masked(
        DiscreteMLPQFunction, Discrete(4), dueling="mean", normalize_outputs=True, num_quantiles=2
    )
    [values] = critic.get_qvals([{"legal": [1] * 4, "x": X}])
    observation = {"legal": np.int8(values < values.max()), "x": X}
    assert critic.act(observation) == np.argsort(values)[-2]
    assert critic.get_quantiles([observation]).mean(-1).argmax() == critic.act(observation)
    assert critic.get_qvals([observation]).max() == np.sort(values)[-2]
    with pytest.raises(NetspecError, match="leaves no legal choice"):
        critic.act({"legal": [0] * 4, "x": X})


class Filling(gym.Env):
    """Each cell can be taken once, so the last observation allows nothing."""

    action_space = gym.spaces.Discrete(3)
    observation_space = gym.spaces.Dict(
        legal=gym.spaces.MultiBinary(3), x=gym.spaces.Discrete(4), note=gym.spaces.Text(5)
    )

    def reset(self, seed=None, options=None):
        self.free = np.ones(3, np.int8)
        return self.seen(), {}

    def seen(self):
        return {"legal": self.free.copy(), "x": int(self.free.sum()), "note": "hi"}

    def step(self, action):
        self.free[action] -= 1
        return self.seen(), 1.0, not self.free.any(), False, {}


def test_collecting_past_a_full_board_and_a_text_that_is_not_read(tmp_path):
    netspec.save(MLPPolicy(Filling(), observation_keys=["x"], action_mask="legal"), tmp_path / "p")
    policy = netspec.load(tmp_path / "p")
    paths = rl.collect(gym.vector.SyncVectorEnv([Filling] * 2), policy, 20)
    assert {tuple(sorted(path["actions"])) for path in paths} == {(0, 1, 2)}
    assert not paths[0]["last_observation"][:3].any()
    rl.ReplayBuffer(policy.env_spec, 10).add(
        Filling().reset()[0], 0, 0.0, Filling().reset()[0], False
    )
    assert policy.act({"legal": [0, 1, 0], "x": 1}) == 1


def test_the_one_image_that_is_read_keeps_its_shape():
    image = Box(0, 1, (3, 3, 2))
    options = {"conv_filters": 2, "conv_filter_sizes": 2, "seed": 0}
    policy = CategoricalConvPolicy(
        EnvSpec(Dict({"a": Discrete(2), "b": image}), Discrete(2)),
        observation_keys=["b"],
        **options,
    )
    plain = CategoricalConvPolicy(EnvSpec(image, Discrete(2)), **options)
    assert_close(
        policy.get_action({"a": None, "b": image.sample(0)}), plain.get_action(image.sample(0))
    )


def test_observation_std_epsilon():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True, observation_std_epsilon=0.5)
    policy.update_normalizer(rows := normal(9, 3) * [0, 1, 2])
    assert_close(
        policy.get_output("normalizer", rows + 1), (rows + 1 - rows.mean(0)) / (rows.std(0) + 0.5)
    )


def test_observation_epsilon():
    policy = GaussianMLPPolicy(BOX, normalize_observations=True, observation_epsilon=0.5)
    policy.update_normalizer(rows := normal(9, 3))
    assert_close(
        policy.get_output("normalizer", rows), (rows - rows.mean(0)) / np.sqrt(rows.var(0) + 0.5)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {},
            "the part 'note', a Text, has no form as numbers; name the other parts in observation_keys",
        ),
        ({"observation_keys": ["y"]}, "observation_keys: unknown key 'y'"),
        ({"observation_keys": ["x"], "action_mask": "legl"}, "action_mask: unknown key 'legl'"),
        (
            {"observation_keys": ["legal"], "action_mask": "x"},
            "has 4 entries, but Discrete.* has 3 choices",
        ),
        ({"observation_keys": ["legal"], "action_mask": "legal"}, "no part beside the mask"),
        ({"observation_keys": ["x"], "observation_epsilon": 1}, "unless normalize_observations"),
        ({"observation_keys": ["x"], "squash": True}, "squash: has no effect"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(SpecError, match=message):
        MLPPolicy(Filling(), **options)


def test_a_mask_with_the_action_s_keys_goes_by_key():
    observed = Dict(
        {"x": BOX.observation_space, "legal": Dict({"a": MultiBinary(2), "b": MultiBinary(3)})}
    )
    policy = MLPPolicy(
        EnvSpec(observed, Dict({"b": Discrete(3), "c": Box(0, 0, 1), "a": Discrete(2)})),
        action_mask="legal",
    )
    observation = {"x": X, "legal": {"a": [1, 0], "b": [0, 0, 1]}}
    for action in (
        policy.act(observation),
        rl.EpsilonGreedy(1.0).get_action(0, observation, policy),
    ):
        assert action == {"a": 0, "b": 2, "c": 0}


def test_options_that_would_quietly_do_nothing():
    with pytest.raises(SpecError, match="did you mean 'trainable'"):
        MLPPolicy(BOX, param_tags={"*": {"trainble": False}})


def test_a_set_s_mask_is_not_normalized():
    space = Dict({"set": Box(-1, 1, (3, 2)), "there": MultiBinary(3)})
    inputs = [{"type": "input", "name": name} for name in space.spaces]
    trunk = [
        *inputs,
        {"type": "reduce", "name": "sum", "mode": "sum", "incoming": ["set", "there"]},
    ]
    policy = MLPPolicy(
        EnvSpec(space, Discrete(2)), feature_network=trunk, normalize_observations=True
    )
    policy.update_normalizer([{"set": np.full((3, 2), x), "there": [1, 1, 1]} for x in (-2, 2)])
    flat = space.flatten_n([{"set": np.ones((3, 2)), "there": [1, 0, 1]}])
    assert_close(policy.get_output("feature_network/sum", flat), np.ones((1, 2)))
