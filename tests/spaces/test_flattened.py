"""Flattened elements carry the order of their parts, so any model reads them rightly."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec, JointParameterized, NetspecError, rl
from netspec.policies import GaussianMLPPolicy, MLPPolicy
from netspec.q_functions import ContinuousMLPQFunction
from netspec.spaces import Box, Dict
from netspec.spaces.images import Image
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize
from tests.spaces.dict_observations import ACTIONS, OBSERVATIONS, env_spec, outputs


def filled(spec):
    buffer = rl.ReplayBuffer(spec, 10, seed=0)
    for t in range(3):
        buffer.add(OBSERVATIONS[t], ACTIONS[t], 0.0, OBSERVATIONS[t + 1], False)
    return buffer


def test_a_model_reads_a_sample_of_another_order():
    critic = randomize(ContinuousMLPQFunction(env_spec("wvu")))
    batch = pickle.loads(
        pickle.dumps(pickle.loads(pickle.dumps(filled(env_spec("uvw")))).sample(6))
    )
    expected = outputs(critic)[batch["indices"]]
    assert_close(critic.get_qval(batch["observations"], batch["actions"]), expected)
    assert_close(
        critic.get_qval_sym(batch["observations"][[1, 0]], batch["actions"][[1, 0]]),
        expected[[1, 0]],
    )
    own = filled(env_spec("uvw")).clone(env_spec=critic.env_spec).sample(6)
    assert_close(critic.get_qval_sym(tf.constant(own["observations"]), own["actions"]), expected)


@pytest.mark.parametrize("in_a_dict", [False, True])
def test_a_model_with_its_channels_first_reads_a_sample_with_them_last(in_a_dict):
    def spec(image):
        return EnvSpec(Dict({"camera": image}) if in_a_dict else image, Box(-1, 1, 1))

    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)
    frames = [{"camera": x} for x in pixels] if in_a_dict else pixels
    critic = ContinuousMLPQFunction(spec(Image(0, 255, (3, 4, 5), "uint8")), seed=0)
    expected = critic.get_qval(frames[:1], [[0.5]])
    buffer = rl.ReplayBuffer(spec(Box(0, 255, (4, 5, 3), "uint8")), 10)
    buffer.add(frames[0], np.float32([0.5]), 0.0, frames[1], True)

    batch = pickle.loads(pickle.dumps(buffer)).sample(1)
    assert_close(critic.get_qval(batch["observations"], batch["actions"]), expected)
    own = buffer.clone(env_spec=critic.env_spec).sample(1)
    assert_close(critic.get_qval_sym(tf.constant(own["observations"]), own["actions"]), expected)
    assert_equal(buffer.env_spec.observation_space.unflatten(own["observations"][0]), frames[0])

    optimizer = netspec.optimizers.FirstOrderOptimizer()
    optimizer.update_opt(lambda params, batch: tf.reduce_sum(params), critic)
    with pytest.raises(NetspecError, match=r"batch has images of shape \(4, 5, 3\)"):
        optimizer.optimize(batch)


def test_an_optimizer_refuses_a_sample_of_another_order():
    critic = ContinuousMLPQFunction(env_spec("wvu"))

    def loss(params, batch):
        return tf.reduce_sum(critic.get_qval_sym(batch["observations"], batch["actions"], params))

    optimizer = netspec.optimizers.FirstOrderOptimizer(max_epochs=1)
    optimizer.update_opt(loss, JointParameterized([critic]))
    with pytest.raises(
        NetspecError, match="but the observation_space of the ContinuousMLPQFunction has"
    ):
        optimizer.optimize(filled(env_spec("uvw")).sample(3))
    assert optimizer.optimize(filled(critic.env_spec).sample(3)).accepted


def test_columns_that_the_caller_has_reordered_are_taken_as_they_are():
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batch = filled(env_spec("uvw")).sample(6)
    by_hand = batch["observations"][:, [2, 3, 0, 1, 4, 5, 6]]
    assert_close(critic.get_qval(by_hand, batch["actions"]), outputs(critic)[batch["indices"]])
    assert_equal(np.take(batch["observations"], [2, 3, 0, 1, 4, 5, 6], 1), by_hand)
    assert type(batch["observations"] @ np.eye(7)[::-1]) is np.ndarray
    assert type(np.take(batch["observations"], [2, 3, 0, 1, 4, 5, 6], 1)) is np.ndarray
    assert isinstance(batch["observations"].sum(), np.float32)


def test_a_space_unflattens_a_sample_of_another_order():
    space = env_spec("wvu").observation_space
    buffer = filled(env_spec("uvw"))
    batch = buffer.sample(6)
    flat = space.flatten_n(OBSERVATIONS)
    assert_equal(space.flatten_n(space.unflatten_n(batch["observations"])), flat[batch["indices"]])
    assert_equal(
        space.flatten(space.unflatten(batch["observations"][0])), flat[batch["indices"][0]]
    )
    assert_close(
        space.unflatten(buffer.statistics()["observations"]["mean"])["u"], flat[:3, -2:].mean(0)
    )


@pytest.mark.parametrize(
    "same", [np.copy, lambda x: np.where(x > -99, x, 0), lambda x: (x + np.zeros((2, 1, 1)))[0]]
)
def test_a_sample_keeps_its_order_through_work_on_each_entry(same):
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batch = filled(env_spec("uvw")).sample(6)
    assert_close(
        critic.get_qval(same(batch["observations"]), batch["actions"]),
        outputs(critic)[batch["indices"]],
    )


def test_steps_that_carry_no_order_are_in_the_buffer_s():
    critic = randomize(ContinuousMLPQFunction(env_spec("wvu")))
    path = rl.rollout(Parted(), GaussianMLPPolicy(env_spec("uvw")))
    buffer = rl.ReplayBuffer(env_spec("uvw"), 10, seed=0)
    buffer.add_paths([path | {"observations": np.array(path["observations"])}], demonstrations=True)
    reordered = buffer.clone(env_spec=critic.env_spec)
    buffer.add_paths([path])
    for batch in (buffer.sample(9), reordered.sample(9)):
        steps = batch["indices"] % 3
        assert_close(critic.get_qval(batch["observations"], ACTIONS[steps]), outputs(critic)[steps])


def test_samples_of_two_orders_can_be_joined():
    critic = randomize(ContinuousMLPQFunction(env_spec("vuw")))
    batches = [filled(env_spec(keys)).sample(3) for keys in ("uvw", "wvu")]
    batch = {key: np.concatenate([x[key] for x in batches]) for key in batches[0]}
    assert_close(
        critic.get_qval(batch["observations"], batch["actions"]), outputs(critic)[batch["indices"]]
    )


def test_a_distribution_reads_stored_actions_of_another_order():
    parts = [("a", Box(-9, 9, (1,))), ("b", Box(-9, 9, (1,)))]
    policy = randomize(MLPPolicy(EnvSpec(BOX.observation_space, Dict(dict(parts)))))
    buffer = rl.ReplayBuffer(EnvSpec(BOX.observation_space, Dict(dict(parts[::-1]))), 1)
    action, info = policy.get_action(normal(3))
    buffer.add(normal(3), action, 0.0, normal(3), True)
    found = policy.distribution.log_likelihood(buffer.sample(1)["actions"][0], info)
    assert_close(found, policy.distribution.log_likelihood(action, info))


class Parted:
    """An environment of Dict observations and actions."""

    def reset(self, seed=None):
        self.time = 0
        return OBSERVATIONS[0], {}

    def step(self, action):
        self.time += 1
        return OBSERVATIONS[self.time], 1.0, self.time == 3, False, {}


def test_paths_and_segments_of_two_orders_meet_in_one():
    first, second = (randomize(GaussianMLPPolicy(env_spec(keys))) for keys in ("uvw", "wvu"))
    paths = [rl.rollout(Parted(), policy) for policy in (first, second)]
    segment = rl.Collector(Parted(), second).collect(3)
    expected = np.tile(outputs(first)[:3], (2, 1))
    assert_close(first.dist_info(rl.concat_paths(paths[::-1])["observations"])["mean"], expected)
    assert_close(
        first.dist_info_sym(rl.flatten_segment(segment)["observations"])["mean"], expected[:3]
    )

    buffer = rl.ReplayBuffer(second.env_spec, 10)
    with pytest.raises(
        NetspecError, match="build it from the env_spec of the policy that took them"
    ):
        buffer.add_paths(paths[::-1])
    assert len(buffer) == 0
    buffer.add_segment(segment)
    buffer = buffer.clone(env_spec=first.env_spec)
    with pytest.raises(NetspecError, match="a Dict's parts in the order"):
        buffer.add_segment(segment)
    buffer.add_paths(paths[:1])
    batch = buffer.sample(30)
    flat = first.observation_space.flatten_n(OBSERVATIONS)
    assert_equal(batch["observations"], flat[batch["indices"] % 3])
    assert_equal(batch["next_observations"], flat[batch["indices"] % 3 + 1])
