"""Second-order MAML (Finn et al., 2017) in JAX.

It learns weights from which one gradient step on ten points fits a sine wave.
"""

import common
import jax
import jax.numpy as jnp
import numpy as np

import netspec
from netspec import rl

TASKS = 25
SHOTS = 10
INNER_RATE = 0.01
OUTER_RATE = 3e-3


def draw_tasks(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on `count` waves, as `[count, 2, SHOTS, 1]`: one set to learn from, one to test on."""
    amplitude = rng.uniform(0.1, 5, (count, 1, 1, 1))
    phase = rng.uniform(0, np.pi, (count, 1, 1, 1))
    xs = rng.uniform(-5, 5, (count, 2, SHOTS, 1))
    return xs, amplitude * np.sin(xs + phase)


def errors(
    model: netspec.Network, theta: jax.Array, xs: jax.Array, ys: jax.Array, rate: float
) -> jax.Array:
    """The mean test error over the tasks, each after its own gradient step from `theta`."""

    def error(theta: jax.Array, xs: jax.Array, ys: jax.Array) -> jax.Array:
        params = model.params_from(theta, trainable=True)
        return jnp.mean((model.predict_sym(xs, params) - ys) ** 2)

    def after_a_step(xs: jax.Array, ys: jax.Array) -> jax.Array:
        adapted = theta - rate * jax.grad(error)(theta, xs[0], ys[0])
        return error(adapted, xs[1], ys[1])

    return jax.vmap(after_a_step)(xs, ys).mean()


def main() -> None:
    args = common.parser(__doc__, "sine.yaml", None, steps=20_000).parse_args()
    model = netspec.build(args.spec, seed=args.seed)
    rng = np.random.default_rng(args.seed)

    @jax.jit
    def adam_step(theta: jax.Array, moments: tuple, step: int, tasks: tuple) -> tuple:
        xs, ys = tasks
        # This differentiates through the inner gradient.
        loss, grad = jax.value_and_grad(errors, argnums=1)(model, theta, xs, ys, INNER_RATE)
        mean, square = moments
        mean = 0.9 * mean + 0.1 * grad
        square = 0.999 * square + 0.001 * grad**2
        move = mean / (1 - 0.9**step) / (jnp.sqrt(square / (1 - 0.999**step)) + 1e-8)
        rate = OUTER_RATE * (1 - step / (args.steps + 1))
        return theta - rate * move, (mean, square), loss / ys.var()

    theta = jnp.asarray(model.get_param_values(trainable=True))
    moments = (jnp.zeros_like(theta), jnp.zeros_like(theta))
    with rl.Log(args.steps, args.logdir) as log:
        for step in range(1, args.steps + 1):
            theta, moments, loss = adam_step(theta, moments, step, draw_tasks(rng, TASKS))
            if step % 100 == 0 or step == args.steps:
                log(step, relative_error=loss)

    model.set_param_values(theta, trainable=True)
    netspec.save(model, args.output)

    model = netspec.load(args.output)
    theta = jnp.asarray(model.get_param_values(trainable=True))
    xs, ys = draw_tasks(np.random.default_rng(1_000_000), 1000)
    before = errors(model, theta, xs, ys, rate=0) / ys.var()
    after = errors(model, theta, xs, ys, rate=INNER_RATE) / ys.var()
    print(
        f"Saved {args.output}. Error on new waves over their variance: {before:.2f}, "
        f"and after one step {after:.2f}"
    )


if __name__ == "__main__":
    main()
