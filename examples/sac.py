"""Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al., 2018)."""

from collections.abc import Callable
from pathlib import Path

import common
import gymnasium as gym
import numpy as np
import tensorflow as tf

import netspec
from netspec import rl

ENVS = 4
LENGTH = 10  # each environment's steps in a segment
SEGMENT = ENVS * LENGTH  # each of these steps is followed by one update
WARM_UP = 1000
MINIBATCH = 256


def learner(actor: netspec.policies.Policy, critics: list, targets: list) -> Callable:
    """Gives `update(batch)`: one gradient step for each part. That returns the temperature."""
    low, high = actor.action_space.bounds
    # The usual -1 for each action in [-1, 1].
    target_entropy = float(np.sum(np.log((high - low) / 2) - 1))
    log_temperature = tf.Variable(0.0)
    actor_variables = [*actor.get_params(trainable=True), log_temperature]
    critic_variables = netspec.JointParameterized(critics).get_params(trainable=True)
    actor_adam = tf.keras.optimizers.Adam(1e-3)
    critic_adam = tf.keras.optimizers.Adam(2e-3)
    actor_adam.build(actor_variables)
    critic_adam.build(critic_variables)

    def soft_values(twins: list, observations: tf.Tensor, temperature: tf.Tensor) -> tuple:
        info = actor.dist_info_sym(observations)
        actions, log_likelihoods = actor.distribution.sample_with_log_likelihood_sym(info)
        values = tf.minimum(*(critic.get_qval_sym(observations, actions) for critic in twins))
        return values - temperature * log_likelihoods, log_likelihoods

    @tf.function
    def update(batch: dict) -> tf.Tensor:
        observations = batch["observations"]
        temperature = tf.exp(log_temperature)
        later, _ = soft_values(targets, batch["next_observations"], temperature)
        returns = batch["rewards"] + batch["discounts"] * later
        with tf.GradientTape() as tape:
            values = [critic.get_qval_sym(observations, batch["actions"]) for critic in critics]
            loss = tf.reduce_mean(tf.square([value - returns for value in values]))
        critic_adam.apply(tape.gradient(loss, critic_variables), critic_variables)

        with tf.GradientTape() as tape:
            values, log_likelihoods = soft_values(critics, observations, temperature)
            # Less entropy than the target raises the temperature.
            shortfall = tf.stop_gradient(target_entropy + log_likelihoods)
            loss = -tf.reduce_mean(values + log_temperature * shortfall)
        actor_adam.apply(tape.gradient(loss, actor_variables), actor_variables)

        for target, critic in zip(targets, critics, strict=True):
            netspec.soft_update(target, critic, tau=0.01)
        return temperature

    return update


def main() -> None:
    parser = common.parser(__doc__, "squashed_gaussian.yaml", "Pendulum-v1", steps=15_000)
    parser.add_argument(
        "--critic", type=Path, default=common.SPECS / "continuous_q.yaml", help="the critics' YAML"
    )
    args = parser.parse_args()

    tf.random.set_seed(args.seed)
    envs = gym.make_vec(args.env, num_envs=ENVS)
    shared = {"env_spec": envs, "normalize_observations": True}
    actor = netspec.build(args.spec, **shared, squash=True, seed=args.seed)
    critics = [netspec.build(args.critic, **shared, seed=2 * args.seed + i) for i in range(2)]
    update = learner(actor, critics, targets=[critic.clone() for critic in critics])
    collector = rl.Collector(envs, actor, seed=args.seed)
    buffer = rl.ReplayBuffer(envs, discount=0.99, seed=args.seed)

    with rl.Log(args.steps, args.logdir) as log:
        for steps in range(SEGMENT, args.steps + SEGMENT, SEGMENT):
            segment = collector.collect(LENGTH)
            buffer.add_segment(segment)
            for model in (actor, *critics):
                model.update_normalizer(segment["observations"])
            temperature = 1.0
            if steps >= WARM_UP:
                for _ in range(SEGMENT):
                    temperature = update(buffer.sample(MINIBATCH))
            if len(collector.episode_returns):
                log(steps, mean_return=collector.episode_returns.mean(), temperature=temperature)

    common.finish(actor, args)


if __name__ == "__main__":
    main()
