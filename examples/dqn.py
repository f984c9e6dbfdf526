"""Double DQN (van Hasselt et al., 2016) with a dueling head and three-step returns."""

import common
import gymnasium as gym
import tensorflow as tf

import netspec
from netspec import rl

BURST = 250  # environment steps between rounds of updates


def main() -> None:
    args = common.parser(__doc__, "discrete_q.yaml", "CartPole-v1", steps=60_000).parse_args()
    env = gym.make(args.env)
    q = netspec.build(args.spec, env_spec=env, seed=args.seed)
    target = q.clone()
    variables = q.get_params(trainable=True)
    adam = tf.keras.optimizers.Adam(1e-3, global_clipnorm=10)
    epsilon = rl.PolynomialSchedule(1, 0.05, max(1, args.steps // 5))
    exploration = rl.EpsilonGreedy(epsilon, seed=args.seed)
    buffer = rl.ReplayBuffer(env, 100_000, n_step=3, discount=0.99, seed=args.seed)

    @tf.function
    def update(batch: dict) -> None:
        following = batch["next_observations"]
        choices = tf.argmax(q.get_qvals_sym(following), -1) + q.action_space.start
        returns = batch["rewards"] + batch["discounts"] * target.get_qval_sym(following, choices)
        with tf.GradientTape() as tape:
            values = q.get_qval_sym(batch["observations"], batch["actions"])
            loss = tf.keras.losses.huber(returns, values)
        adam.apply(tape.gradient(loss, variables), variables)

    best = q.clone()
    best_score = -float("inf")
    observation, _ = env.reset(seed=args.seed)
    with rl.Log(args.steps, args.logdir) as log:
        for start in range(0, args.steps, BURST):
            with q.frozen():
                for step in range(start, start + BURST):
                    action = exploration.get_action(step, observation, q)
                    following, reward, terminated, truncated, _ = env.step(action)
                    buffer.add(observation, action, reward, following, terminated, truncated)
                    observation = env.reset()[0] if terminated or truncated else following
            for _ in range(BURST // 4):
                update(buffer.sample(128))
            netspec.soft_update(target, q, tau=1)

            # DQN's greedy policy comes and goes, so keep the best one on some validation episodes.
            if (start + BURST) % 2000 == 0 or start + BURST >= args.steps:
                score = rl.evaluate(gym.make(args.env), q, episodes=8, seed=start).mean()
                log(start + BURST, mean_return=score, epsilon=exploration.epsilon(start))
                if score >= best_score:
                    best = q.clone()
                    best_score = score

    common.finish(best, args)


if __name__ == "__main__":
    main()
