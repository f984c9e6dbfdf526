"""Soft actor-critic, with twin critics and a learned temperature (Haarnoja et al., 2018).

A network that the actor shares with the critic learns from the critic alone (Yarats et al., 2019).
"""

from collections.abc import Callable

import common
import gymnasium as gym
import numpy as np
import tensorflow as tf

import netspec
from netspec import rl
from netspec.q_functions import QFunction

ENVS = 4
LENGTH = 10  # each environment's steps in a segment
SEGMENT = ENVS * LENGTH  # each of these steps is followed by one update
WARM_UP = 1000
MINIBATCH = 256


def learner(agent: netspec.Models) -> Callable:
    """Gives `update(batch)`: one gradient step for each part. That returns the temperature."""
    actor, critic, target_critic = agent["actor"], agent["critic"], agent["target_critic"]
    low, high = actor.action_space.bounds
    # The usual -1 for each action in [-1, 1].
    target_entropy = float(np.sum(np.log((high - low) / 2) - 1))
    log_temperature = tf.Variable(0.0)
    actor_variables = [*actor.get_params(trainable=True, critic=False), log_temperature]
    critic_variables = critic.get_params(trainable=True)
    actor_adam = tf.keras.optimizers.Adam(1e-3)
    critic_adam = tf.keras.optimizers.Adam(2e-3)
    actor_adam.build(actor_variables)
    critic_adam.build(critic_variables)

    def soft_values(twins: QFunction, observations: tf.Tensor, temperature: tf.Tensor) -> tuple:
        info = actor.dist_info_sym(observations)
        actions, log_likelihoods = actor.distribution.sample_with_log_likelihood_sym(info)
        values = tf.reduce_min(twins.get_qval_sym(observations, actions), -1)
        return values - temperature * log_likelihoods, log_likelihoods

    @tf.function
    def update(batch: dict) -> tf.Tensor:
        observations = batch["observations"]
        temperature = tf.exp(log_temperature)
        later, _ = soft_values(target_critic, batch["next_observations"], temperature)
        returns = batch["rewards"] + batch["discounts"] * later
        with tf.GradientTape() as tape:
            values = critic.get_qval_sym(observations, batch["actions"])
            loss = tf.reduce_mean(tf.square(values - returns[:, None]))
        critic_adam.apply(tape.gradient(loss, critic_variables), critic_variables)

        with tf.GradientTape() as tape:
            values, log_likelihoods = soft_values(critic, observations, temperature)
            # Less entropy than the target raises the temperature.
            shortfall = tf.stop_gradient(target_entropy + log_likelihoods)
            loss = -tf.reduce_mean(values + log_temperature * shortfall)
        actor_adam.apply(tape.gradient(loss, actor_variables), actor_variables)

        netspec.soft_update(target_critic, critic, tau=0.01)
        return temperature

    return update


def main() -> None:
    parser = common.parser(__doc__, "sac.yaml", "Pendulum-v1", steps=15_000)
    args = parser.parse_args()
    tf.random.set_seed(args.seed)
    envs = gym.make_vec(args.env, num_envs=ENVS)
    agent = common.build_agent(args, envs)
    if not (agent["actor"].to_spec().get("squash") and agent["critic"].to_spec()["ensemble"]):
        parser.error("the spec's actor needs `squash: true`, and its critic an `ensemble`")
    update = learner(agent)
    collector = rl.Collector(envs, agent["actor"], seed=args.seed)
    buffer = rl.ReplayBuffer(envs, discount=0.99, seed=args.seed)

    with rl.Log(args.steps, args.logdir) as log:
        for steps in range(SEGMENT, args.steps + SEGMENT, SEGMENT):
            segment = collector.collect(LENGTH)
            buffer.add_segment(segment)
            agent.update_normalizer(segment["observations"])
            temperature = 1.0
            if steps >= WARM_UP:
                for _ in range(SEGMENT):
                    temperature = update(buffer.sample(MINIBATCH))
            if len(collector.episode_returns):
                log(steps, mean_return=collector.episode_returns.mean(), temperature=temperature)

    common.finish(agent["actor"], args)


if __name__ == "__main__":
    main()
