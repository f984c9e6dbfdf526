"""`history`, against a plain policy of the same weights under Gymnasium's `FrameStackObservation`."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

import netspec
from netspec import rl
from netspec.core.errors import NetspecError, SpecError
from netspec.policies import CategoricalConvPolicy, GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.ship.shipping import onnx_session, run_c, run_onnx
from tests.table.parts import dense

K = 3
VECTOR = spaces.Box(-1, 1, (2,))
PARTS = spaces.Dict(a=VECTOR, b=spaces.Discrete(3), c=spaces.Tuple([VECTOR, spaces.MultiBinary(2)]))
CONV = {"type": "conv1d", "num_filters": 3, "filter_size": 2}
OVER_TIME = [CONV, {"type": "reduce", "mode": "max"}]
EMBEDDING = {"type": "embedding", "input_size": 3, "output_size": 2}
BY_NAME = [
    {"type": "input", "name": "a"},
    CONV,
    {"type": "flatten", "name": "from_a"},
    {"type": "input", "name": "b"},
    EMBEDDING,
    {"type": "flatten", "name": "from_b"},
    {"type": "concat", "incoming": ["from_a", "from_b"]},
]


class Noise(gym.Env):
    """Random observations, in episodes of 1 to 6 steps."""

    def __init__(self, space=VECTOR):
        self.observation_space = space
        self.action_space = VECTOR

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 7)
        return self.observe(), {}

    def step(self, action):
        self.left -= 1
        return self.observe(), 0.0, False, self.left == 0, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


def remembering(space=VECTOR, cls=GaussianMLPPolicy, **options):
    return randomize(cls(Noise(space), **({"history": K, "seed": 0} | options)))


def plain_twin(policy, space=VECTOR, **options):
    twin = type(policy)(FrameStackObservation(Noise(space), K), **options)
    twin.set_param_values(policy.get_param_values())
    return twin


def means(policy, observations):
    return np.array([policy.get_action(x, deterministic=True)[0] for x in observations])


def episodes(policy, env):
    return [rl.rollout(env, policy, deterministic=True, seed=i)["actions"] for i in range(4)]


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (VECTOR, {}),
        (VECTOR, {"feature_network": [CONV], "observation_clip": 0.5}),
        (VECTOR, {"cls": GaussianGRUPolicy}),
        (spaces.Box(-1, 1, (2, 4)), {"feature_network": [dense(2, num_leading_axes=3)]}),
        (spaces.Discrete(3), {"feature_network": [EMBEDDING]}),
        (PARTS, {"cls": MLPPolicy}),
        (PARTS, {"feature_network": BY_NAME}),
    ],
)
def test_it_acts_as_a_plain_policy_does_under_the_wrapper(space, options):
    policy = remembering(space, **options)
    twin = plain_twin(policy, space, **{k: v for k, v in options.items() if k != "cls"})
    expected = episodes(twin, FrameStackObservation(Noise(space), K))
    assert_close(episodes(policy, Noise(space)), expected)


@pytest.mark.parametrize("shape", [(4, 5), (4, 5, 2)])
def test_layers_for_images_get_the_frames_as_channels(shape):
    def build(shape, **options):
        env_spec = netspec.EnvSpec(spaces.Box(-1, 1, shape), spaces.Discrete(3))
        options |= {"conv_filters": 2, "conv_filter_sizes": 2}
        return randomize(CategoricalConvPolicy(env_spec, **options))

    images = normal(K, *shape)
    stacked = np.concatenate(np.atleast_3d(*images), -1)
    policy = build(shape, history=K)
    infos = [policy.get_action(image)[1] for image in images]
    assert_close(infos[-1], build(stacked.shape).get_action(stacked)[1])


def test_the_mask_is_the_present_one_and_is_not_kept():
    observed = spaces.Dict(legal=spaces.MultiBinary(2), x=VECTOR)
    policy = MLPPolicy(
        netspec.EnvSpec(observed, spaces.Discrete(2)), history=K, action_mask="legal"
    )
    for choice in (0, 1, 1, 0):
        assert policy.act({"legal": np.eye(2)[choice], "x": [1, choice]}) == choice
    assert_equal(policy.get_state()["history/observations"], np.float32([[1, 1, 1, 0]]))


def test_new_statistics_apply_to_all_frames_in_mid_episode():
    options = {"observation_clip": 1.0}
    policy = GaussianMLPPolicy(Noise(), history=K, normalize_observations=True, **options)
    twin = GaussianMLPPolicy(FrameStackObservation(Noise(), K), **options)
    twin.copy_params_from(policy)
    xs = 5 + 3 * normal(K, 2)
    means(policy, xs[:-1])
    policy.update_normalizer(xs)
    assert_close(means(policy, xs[-1:]), means(twin, [(xs - xs.mean(0)) / xs.std(0)]))


@pytest.mark.parametrize("length", [1, 2, 7])
def test_segments_give_what_the_policy_gave_as_it_acted(length):
    policy = remembering(history=4, heads={"value": 1})
    collector = rl.Collector(gym.vector.SyncVectorEnv([Noise] * 3), policy, seed=0)
    module = netspec.to_torch(policy)
    for _ in range(4):
        segment = collector.collect(length)
        observations, infos = segment["observations"], segment["agent_infos"]
        assert_close(policy.dist_info(observations, infos)["mean"], infos["mean"])
        assert_close(module(torch.tensor(observations), infos)["mean"].detach(), infos["mean"])
        later = {key: entry[:, length // 2 :] for key, entry in infos.items()}
        assert_close(policy.dist_info(observations[:, length // 2 :], later)["mean"], later["mean"])


def test_the_value_at_an_episodes_last_observation_has_that_episodes_history():
    policy = remembering(heads={"value": 1})
    twin = plain_twin(policy, heads={"value": 1})

    def values(policy, make_env):
        collector = rl.Collector(gym.vector.SyncVectorEnv([make_env] * 2), policy, seed=0)
        return [rl.head_values(policy, collector.collect(5)) for _ in range(3)]

    assert_close(values(policy, Noise), values(twin, lambda: FrameStackObservation(Noise(), K)))


def test_copies_and_checkpoints_go_on_in_mid_episode(tmp_path):
    policy = remembering()
    xs = normal(5, 2)
    means(policy, xs[:2])
    netspec.Checkpoints(tmp_path).save(1, policy=policy)
    restored = remembering()
    netspec.Checkpoints(tmp_path).restore_or_initialize(policy=restored)
    resumed = remembering()
    resumed.set_state(policy.get_state())
    twins = [restored, resumed, policy.clone(), pickle.loads(pickle.dumps(policy))]
    expected = means(policy, xs[2:])
    for twin in twins:
        assert_equal(means(twin, xs[2:]), expected)


def test_pure_sb3_compiled_code_and_split_state_agree_with_the_wrapper(tmp_path):
    policy = remembering()
    xs = normal(5, 2)
    xs[0] = 0  # which is an observation like any other, though zeros also start an episode
    stacks = [xs[np.maximum(np.arange(t - K + 1, t + 1), 0)] for t in range(len(xs))]
    expected = policy.env_action(means(plain_twin(policy), stacks))

    pure = netspec.pure(policy)
    params = policy.get_param_values()
    pure_state = pure.initial_state(params, 1)
    predictor = netspec.to_sb3(policy)
    sb3_state = None
    compiled = policy.clone().compile()
    session = onnx_session(policy, tmp_path, split_state=True)
    state_names = [port.name for port in session.get_inputs()[1:]]
    onnx_state = [np.zeros((1, size), np.float32) for size in (4, 1)]
    for x, action in zip(xs, expected, strict=True):
        outputs, pure_state = pure.step(params, x[None], pure_state)
        assert_close(outputs["action"][0], action)
        predicted, sb3_state = predictor.predict(x, sb3_state, deterministic=True)
        assert_close(predicted, action)
        assert_close(compiled.act(x, deterministic=True), action)
        feeds = dict(zip(state_names, onnx_state, strict=True)) | {"observations": x[None]}
        outputs = run_onnx(session, feeds)
        onnx_state = list(outputs.values())[-2:]
        assert_close(outputs["action"][0], action)

    with_a_bad_reading = [*xs[:2], [np.nan, 0], *xs[2:]]
    in_c = run_c(tmp_path, {"policy": policy}, {"policy": with_a_bad_reading})["policy"]
    assert in_c[2, 0] != 0
    assert_close(np.delete(in_c, 2, 0)[:, 1:], expected)


OLDEST = [{"type": "slice", "stop": 1, "axis": 1}]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_bad_reading_raises_as_it_comes_and_changes_nothing(compiled):
    policy = remembering(feature_network=OLDEST)
    if compiled:
        policy.compile()
    means(policy, normal(2, 2))
    before = policy.get_state()
    for bad, word in ((np.nan, "NaN"), (-np.inf, "infinity")):
        with pytest.raises(NetspecError, match=f"the observation holds {word}"):
            policy.act([0, bad])
        assert_equal(policy.get_state(), before)


def test_a_clip_lets_an_infinite_reading_in():
    policy = remembering(observation_clip=2)
    expected = means(policy.clone(), [[2, 0], [0, 1]])
    means(policy, [[np.inf, 0]])
    policy.set_state(policy.get_state())
    assert_close(means(policy, [[0, 1]]), expected[1:])


def test_a_history_of_one_is_the_plain_policy():
    policy = remembering(history=1)
    assert not policy.recurrent
    assert policy.summary() == GaussianMLPPolicy(Noise()).summary()


@pytest.mark.parametrize("history", [0, 2.5, 1001, 10**12])
def test_bad_lengths_are_refused(history):
    with pytest.raises(SpecError, match="history: expected an integer from 1 to"):
        remembering(history=history)


def test_off_policy_training_is_refused_by_name():
    policy = remembering()
    buffer = rl.ReplayBuffer(Noise())
    buffer.add_paths([rl.rollout(Noise(), policy)])
    with pytest.raises(NetspecError, match=r"history .* replay buffer"):
        policy.dist_info(buffer.sample(4)["observations"])
    with pytest.raises(NetspecError, match=r"rl\.pad_paths"):
        policy.dist_info(rl.concat_paths([rl.rollout(Noise(), policy)])["observations"])
    with pytest.raises(NetspecError, match="history"):
        rl.ParameterNoise().get_action(0, np.zeros(2), policy)
    with pytest.raises(NetspecError, match="history"):
        netspec.q_functions.ContinuousMLPQFunction(Noise(), history=K)


@pytest.mark.parametrize(("space", "name"), [(VECTOR, "input"), (PARTS, "a")])
@pytest.mark.parametrize("history", [2, 5])
def test_a_clone_keeps_the_weights_that_serve_any_length(space, name, history):
    trunk = [{"type": "input", "name": name}, *OVER_TIME]
    policy = remembering(space, feature_network=trunk, normalize_observations=True)
    policy.act(space.sample())
    twin = policy.clone(history=history)
    assert_equal(twin.get_param_values(), policy.get_param_values())
    assert twin.get_state() == {}


def test_a_weight_never_comes_to_read_other_steps():
    policy = remembering(feature_network=OLDEST)
    with pytest.raises(NetspecError, match="other steps"):
        policy.clone(history=2)
    with pytest.raises(NetspecError, match="other steps"):
        policy.copy_params_from(GaussianMLPPolicy(Noise()))
    with pytest.raises(NetspecError, match="other steps"):  # as many inputs, in other frames
        remembering().copy_params_from(remembering(spaces.Box(-1, 1, (3,)), history=2))
    with pytest.raises(NetspecError, match="other steps"):  # a fifth frame adds no window
        remembering(history=4, feature_network=[CONV | {"stride": 2}]).clone(history=5)
    two = spaces.Dict(a=VECTOR, b=VECTOR)
    with pytest.raises(NetspecError, match="would move"):
        remembering(two, history=2, observation_keys=["a"]).copy_params_from(
            remembering(two, history=1)
        )


def test_weights_follow_a_dicts_parts():
    policy = remembering(PARTS, normalize_observations=True)
    backwards = spaces.Dict(list(PARTS.spaces.items())[::-1])
    twin = GaussianMLPPolicy(Noise(backwards), history=K, normalize_observations=True)
    twin.copy_params_from(policy)
    observations = [PARTS.sample() for _ in range(4)]
    assert_close(means(twin, observations), means(policy, observations))


@pytest.mark.parametrize("space", [VECTOR, PARTS])
def test_weights_come_from_a_policy_for_the_wrapper(space):
    wrapped = FrameStackObservation(Noise(space), K)
    source = randomize(GaussianMLPPolicy(wrapped))
    policy = GaussianMLPPolicy(Noise(space), history=K)
    assert policy.copy_params_from(source) == []
    assert_close(episodes(policy, Noise(space)), episodes(source, wrapped))


def test_in_a_group_a_trunk_is_shared_only_by_members_with_one_history():
    actor = {"type": "GaussianMLPPolicy", "feature_network": "trunk", "history": K}

    def group(other):
        spec = {"type": "Models", "env_spec": "Pendulum-v1", "shared": {"trunk": OVER_TIME}}
        return netspec.build(spec | {"models": {"actor": actor, "other": other}})

    member = randomize(group(actor))["other"]
    xs = normal(4, 3)
    assert_close(means(member.clone(), xs), member.dist_info(xs[None])["mean"][0])
    with pytest.raises(SpecError, match="must be fed alike.*`history` is 2 here"):
        group(actor | {"history": 2})
    with pytest.raises(SpecError, match=r"`history` is 1 here.*heads"):
        group({"type": "MLPValueFunction", "feature_network": "trunk"})
