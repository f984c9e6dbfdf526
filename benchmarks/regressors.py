"""How well a Gaussian regressor learns six environments' dynamics, beside scikit-learn's MLP.

python -m benchmarks.regressors
"""

from netspec.regressors import GaussianMLPRegressor
from tests.regressors.data import dynamics, r2, scikit_learn_s_r2, scores

ENVS = [
    "Pendulum-v1",
    "CartPole-v1",
    "MountainCarContinuous-v0",
    "Acrobot-v1",
    "Reacher-v5",
    "Hopper-v5",
]


def gap(regressor: GaussianMLPRegressor, env: str) -> float:
    """How far the worst output's held-out R² is below scikit-learn's."""
    _, _, xs, ys = dynamics(env)
    return (scikit_learn_s_r2(env) - r2(ys, regressor.predict(xs))).max()


def shown(gap: float) -> str:
    return f"{gap:.3f}" if gap >= 0.0005 else "none"


def row(env: str) -> list[str]:
    xs, ys, test_xs, test_ys = dynamics(env)
    sizes = xs.shape[1], ys.shape[1]
    varies = ys.std(0) > 0

    free_gaps = []
    spreads = []
    for seed in range(3):
        free = GaussianMLPRegressor(*sizes, use_trust_region=False, seed=seed)
        for _ in range(10):
            free.fit(xs, ys)
        free_gaps.append(gap(free, env))
        spreads.extend(scores(free, test_xs, test_ys).std(0)[varies])

    bounded = GaussianMLPRegressor(*sizes, seed=0)
    bounded_gaps = []
    for fits in range(1, 51):
        bounded.fit(xs, ys)
        if fits in (20, 30, 50):
            bounded_gaps.append(shown(gap(bounded, env)))

    spread = f"{min(spreads):.2f} to {max(spreads):.2f}"
    return [env.partition("-")[0], shown(max(free_gaps)), spread, ", ".join(bounded_gaps)]


if __name__ == "__main__":
    for env in ENVS:
        print("|", " | ".join(row(env)), "|", flush=True)
