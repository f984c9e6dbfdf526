"""PPO (Schulman et al., 2017) on gymnax: the whole run of several seeds is one `jax.jit`."""

from functools import partial
from typing import NamedTuple

import common
import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import optax

import netspec
from netspec import rl

ENVS = 16
HORIZON = 128
EPOCHS = 4
MINIBATCHES = 8
DISCOUNT = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2


class Envs(NamedTuple):
    """The environments of one seed, each with its return so far and that of its last episode."""

    observations: jax.Array
    states: gymnax.EnvState
    returns: jax.Array
    last_returns: jax.Array


class PPO:
    """The algorithm for one seed, from the outermost loop inwards. Each loop is a `lax.scan`."""

    def __init__(self, pure, distribution, env, updates):
        self.pure = pure
        self.distribution = distribution
        self.env = env
        self.updates = updates
        rate = optax.linear_schedule(1e-3, 0, updates * EPOCHS * MINIBATCHES)
        self.adam = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5))

    def train(self, params, key):
        """Gives the trained vector, and the mean return at each update."""
        keys = jax.random.split(key, ENVS + self.updates)
        observations, states = jax.vmap(self.env.reset)(keys[:ENVS])
        envs = Envs(observations, states, jnp.zeros(ENVS), jnp.zeros(ENVS))
        start = (params, self.adam.init(params), envs)
        (params, _, _), mean_returns = jax.lax.scan(self.update, start, keys[ENVS:])
        return params, mean_returns

    def update(self, run, key):
        """Collects a segment from each environment, and learns from those for a few epochs."""
        params, moments, envs = run
        keys = jax.random.split(key, HORIZON + EPOCHS)
        envs, steps = jax.lax.scan(partial(self.act, params), envs, keys[:HORIZON])
        _, steps["advantages"] = jax.lax.scan(gae, jnp.zeros(ENVS), steps, reverse=True)

        samples = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), steps)
        rows = jax.vmap(lambda key: jax.random.permutation(key, HORIZON * ENVS))(keys[HORIZON:])
        minibatches = rows.reshape(EPOCHS * MINIBATCHES, -1)
        descend = partial(self.descend, samples)
        (params, moments), _ = jax.lax.scan(descend, (params, moments), minibatches)

        params = self.pure.update_normalizer(params, steps["observations"])
        return (params, moments, envs), envs.last_returns.mean()

    def act(self, params, envs, key):
        """One step of each environment. gymnax resets those whose episodes end."""
        action_key, env_key = jax.random.split(key)
        outputs, _ = self.pure.step(params, envs.observations, {}, action_key)
        observations, states, rewards, terminated, truncated, info = jax.vmap(self.env.step)(
            jax.random.split(env_key, ENVS), envs.states, outputs["action"]
        )
        dones = terminated | truncated
        # A time limit does not end the task, so the value of where it stopped still counts.
        reached, _ = self.pure.step(params, info["final_observation"], {})
        next_values = jnp.where(terminated, 0, reached["value"][:, 0])
        step = {
            "observations": envs.observations,
            "actions": outputs["raw_action"],
            "log_likelihoods": outputs["log_likelihood"],
            "values": outputs["value"][:, 0],
            "targets": rewards / common.ValueHead.SCALE + DISCOUNT * next_values,
            "dones": dones,
        }
        returns = envs.returns + rewards
        last_returns = jnp.where(dones, returns, envs.last_returns)
        return Envs(observations, states, jnp.where(dones, 0, returns), last_returns), step

    def descend(self, samples, learner, rows):
        """One step of Adam. Statistics and frozen weights get no gradient, and so stay."""
        params, moments = learner
        batch = jax.tree.map(lambda x: x[rows], samples)
        change, moments = self.adam.update(jax.grad(self.loss)(params, batch), moments)
        return (optax.apply_updates(params, change), moments), None

    def loss(self, params, batch):
        outputs, _ = self.pure.step(params, batch["observations"], {})
        log_likelihoods = self.distribution.log_likelihood_sym(batch["actions"], outputs)
        ratio = jnp.exp(log_likelihoods - batch["log_likelihoods"])
        advantages = jax.nn.standardize(batch["advantages"], epsilon=1e-12)
        gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
        error = outputs["value"][:, 0] - (batch["values"] + batch["advantages"])
        return jnp.mean(0.5 * error**2 - gain)


def gae(next_advantage, step):
    """A step's advantage from the next one's (Schulman et al., 2016)."""
    later = jnp.where(step["dones"], 0, next_advantage)
    advantage = step["targets"] - step["values"] + DISCOUNT * GAE_LAMBDA * later
    return advantage, advantage


def main() -> None:
    parser = common.parser(__doc__, "cartpole_value_head.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument("--runs", type=int, default=4, help="how many seeds train at once")
    args = parser.parse_args()

    env, env_params = gymnax.make(args.env)
    env_spec = netspec.EnvSpec(env.observation_space(env_params), env.action_space(env_params))
    options = {"env_spec": env_spec, "heads": {"value": 1}, "normalize_observations": True}
    seeds = range(args.seed * args.runs, (args.seed + 1) * args.runs)
    policies = [netspec.build(args.spec, seed=seed, **options) for seed in seeds]
    first = policies[0]
    if first.recurrent:
        parser.error("this example shuffles single steps, so it needs a feed-forward policy")

    updates = max(args.steps // (HORIZON * ENVS), 1)
    ppo = PPO(netspec.pure(first), first.distribution, env, updates)
    vectors = jnp.stack([policy.get_param_values() for policy in policies])
    keys = jax.random.split(jax.random.key(args.seed), args.runs)
    vectors, curves = jax.jit(jax.vmap(ppo.train))(vectors, keys)

    with rl.Log(args.steps, args.logdir) as log:
        for number, mean_return in enumerate(curves.mean(0).tolist(), 1):
            log(number * HORIZON * ENVS, mean_return=mean_return)
    print("Last training return of each seed:", curves[:, -1].round().tolist())
    first.set_param_values(vectors[0])
    if args.env in gymnasium.registry:
        common.finish(first, args)
    else:
        netspec.save(first, args.output)


if __name__ == "__main__":
    main()
