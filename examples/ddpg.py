"""DDPG (Lillicrap et al., 2016), with optional TD3, parameter noise, Pop-Art and demonstrations."""

import argparse
from collections.abc import Callable
from pathlib import Path

import common
import gymnasium as gym
import numpy as np
import tensorflow as tf

import netspec
from netspec import rl

# Environment steps, and then as many updates: the actor's variables are read once for each burst.
BURST = 50


def learner(agent: netspec.Models, args: argparse.Namespace) -> Callable:
    """Gives `update(batch, with_actor)`: one gradient step. That returns the critic's targets."""
    actor, critic = agent["actor"], agent["critic"]
    low, high = actor.action_space.bounds
    half_width = (high - low) / 2
    actor_variables = actor.get_params(trainable=True, critic=False)
    critic_variables = critic.get_params(trainable=True)
    actor_adam = tf.keras.optimizers.Adam(1e-3)
    critic_adam = tf.keras.optimizers.Adam(2e-3)
    actor_adam.build(actor_variables)
    critic_adam.build(critic_variables)

    def target_returns(batch: dict) -> tf.Tensor:
        following = batch["next_observations"]
        actions = agent["target_actor"].get_action_sym(following)
        if args.td3:  # smooth the target policy; it also has two critics (Fujimoto et al., 2018)
            noise = tf.clip_by_value(tf.random.normal(actions.shape, 0, 0.2), -0.5, 0.5)
            actions = tf.clip_by_value(actions + noise * half_width, low, high)
        values = agent["target_critic"].get_qval_sym(following, actions)
        return batch["rewards"] + batch["discounts"] * tf.reduce_min(values, -1)

    def actor_loss(batch: dict, scale: tf.Tensor) -> tf.Tensor:
        actions = actor.get_action_sym(batch["observations"])
        values = critic.get_qval_sym(batch["observations"], actions)[:, 0]
        loss = -tf.reduce_mean(values) / scale
        if args.demonstrations:  # clone them only where the critic prefers them (Nair et al., 2018)
            shown_values = critic.get_qval_sym(batch["observations"], batch["actions"])[:, 0]
            better = tf.cast(shown_values > values, tf.float32)
            distances = tf.reduce_sum(tf.square((actions - batch["actions"]) / half_width), -1)
            loss += tf.reduce_mean(batch["demonstrations"] * better * distances)
        return loss

    @tf.function
    def update(batch: dict, with_actor: bool) -> tf.Tensor:
        returns = target_returns(batch)
        scale = critic.output_scale_sym()
        with tf.GradientTape() as tape:
            values = critic.get_qval_sym(batch["observations"], batch["actions"])
            loss = tf.reduce_mean(tf.square((values - returns[:, None]) / scale))
        critic_adam.apply(tape.gradient(loss, critic_variables), critic_variables)
        if with_actor:
            with tf.GradientTape() as tape:
                loss = actor_loss(batch, scale)
            actor_adam.apply(tape.gradient(loss, actor_variables), actor_variables)
            netspec.soft_update(agent["target_actor"], actor, tau=0.02)
            netspec.soft_update(agent["target_critic"], critic, tau=0.02)
        return returns

    return update


def parse_arguments() -> argparse.Namespace:
    parser = common.parser(__doc__, "ddpg.yaml", "Pendulum-v1", steps=15_000)
    parser.add_argument("--td3", action="store_true")
    parser.add_argument("--parameter-noise", action="store_true", help="in place of action noise")
    parser.add_argument("--pop-art", action="store_true")
    parser.add_argument(
        "--demonstrations", type=Path, metavar="POLICY", help="a saved policy to record 10 times"
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    tf.random.set_seed(args.seed)
    env = gym.make(args.env)
    critic_options = {"ensemble": 2} if args.td3 else {}
    if args.pop_art:
        critic_options["normalize_outputs"] = True
    agent = common.build_agent(args, env, critic=critic_options)
    actor, critic, target_critic = agent["actor"], agent["critic"], agent["target_critic"]
    update = learner(agent, args)
    half_width = np.mean(env.action_space.high - env.action_space.low) / 2  # the noise's unit
    if args.parameter_noise:
        exploration = rl.ParameterNoise(target_distance=0.2 * half_width, seed=args.seed)
    else:
        exploration = rl.OrnsteinUhlenbeckNoise(0.15 * half_width, seed=args.seed)
    buffer = rl.ReplayBuffer(env, discount=0.98, seed=args.seed)
    if args.demonstrations:
        expert = netspec.load(args.demonstrations)
        paths = [rl.rollout(env, expert, deterministic=True, seed=i) for i in range(10)]
        paths = [path | {"actions": expert.env_action(path["actions"])} for path in paths]
        buffer.add_paths(paths, demonstrations=True)

    actor_period = 2 if args.td3 else 1
    observation, _ = env.reset(seed=args.seed)
    score = 0.0
    with rl.Log(args.steps, args.logdir) as log:
        for start in range(0, args.steps, BURST):
            seen = []
            with actor.frozen():
                for step in range(start, start + BURST):
                    action = exploration.get_action(step, observation, actor)
                    following, reward, terminated, truncated, _ = env.step(action)
                    buffer.add(observation, action, reward, following, terminated, truncated)
                    seen.append(observation)
                    observation = following
                    score += reward
                    if terminated or truncated:
                        log(step + 1, mean_return=score)
                        observation, _ = env.reset()
                        score = 0.0
                        exploration.reset()
            agent.update_normalizer(seen)
            if start >= 500:
                returns = [update(buffer.sample(128), i % actor_period == 0) for i in range(BURST)]
                if args.pop_art:
                    rl.PopArt(rate=0.1).update(np.concatenate(returns), critic, target_critic)
                if args.parameter_noise:
                    exploration.adapt(actor, buffer.sample(128)["observations"])

    common.finish(actor, args)


if __name__ == "__main__":
    main()
