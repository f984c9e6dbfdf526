"""Runs every example to its target, and draws the curves.

    python -m benchmarks.learning DIRECTORY PICTURE

A run whose result is already in the directory is not repeated.
"""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

EXAMPLES = Path(__file__).parents[1] / "examples"
ONE_CORE = dict.fromkeys(
    ["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"],
    "1",
)


class Run(NamedTuple):
    command: str
    target: float
    seeds: int = 3
    curve: str = "mean_return"

    def is_met(self, result: float) -> bool:
        return result >= self.target if self.curve == "mean_return" else result < self.target


RUNS = {
    "hopper": Run("trpo.py --env Hopper-v5 --steps 990000", 1500),
    "pendulum": Run("trpo.py", -250),
    "pendulum_torch": Run("trpo.py --backend torch", -250, seeds=1),
    "pendulum_jax": Run("trpo.py --backend jax", -250, seeds=1),
    "inverted": Run("trpo.py --env InvertedPendulum-v5 --steps 200000", 950),
    "reinforce": Run("policy_gradient.py", 400),
    "actor_critic": Run("policy_gradient.py --actor-critic", 400),
    "ppo": Run("ppo.py", 475),
    "mdpo": Run("ppo.py --mdpo", 475),
    "ppo_recurrent": Run("ppo.py --env CartPoleNoVelocity-v1 --spec specs/cartpole_gru.yaml", 450),
    "ppo_history": Run(
        "ppo.py --env CartPoleNoVelocity-v1 --spec specs/cartpole_history.yaml", 450
    ),
    "ppo_masked": Run(
        "ppo.py --env MaskedTaxi-v0 --spec specs/masked_taxi.yaml --learning-rate 3e-3", 0
    ),
    "ppo_torch": Run("ppo_torch.py", 475),
    "ppo_gymnax": Run("ppo_gymnax.py", 475),
    "ddpg": Run("ddpg.py", -250),
    "td3": Run("ddpg.py --td3", -250),
    "sac": Run("sac.py", -200),
    "sac_pixels": Run("sac.py --env CentreTheDot-v0 --spec specs/sac_pixels.yaml --steps 4000", 16),
    "dqn": Run("dqn.py", 400),
    "gail": Run("gail.py", 450),
    "gail_scratch": Run("gail.py --no-cloning", 450),
    "autoencoder": Run("autoencoder.py", 0.5, curve="relative_error"),
    "maml": Run("maml_jax.py", 0.2, curve="relative_error"),
}


def score(name: str, seed: int, directory: Path) -> float:
    """The last number that the example prints: the score of the model that it has reloaded."""
    folder = directory / name / str(seed)
    if not (folder / "result").exists():
        script, *options = RUNS[name].command.split()
        files = ["--seed", str(seed), "--logdir", folder, "--output", folder / "model.safetensors"]
        options = [str(EXAMPLES / x) if x.startswith("specs/") else x for x in options]
        command = [sys.executable, EXAMPLES / script, *options, *files]
        environment = os.environ | ONE_CORE
        done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
        (folder / "result").write_text(done.stdout.split()[-1])
    return float((folder / "result").read_text())


def draw(directory: Path, picture: str) -> None:
    from matplotlib.figure import Figure
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    rows = math.ceil(len(RUNS) / 6)
    figure = Figure((15, 2.5 * rows), layout="constrained")
    for place, (name, run) in enumerate(RUNS.items(), 1):
        unit = "steps" if run.curve == "mean_return" else "epochs"
        axes = figure.add_subplot(rows, 6, place, xlabel=unit)
        axes.set_title(run.command.partition(" --s")[0].replace(" ", "\n", 1), fontsize=9)
        axes.set_ylabel(run.curve.replace("_", " "))
        axes.ticklabel_format(axis="x", scilimits=(0, 3))
        axes.axhline(run.target, color="0.5", linestyle="--", linewidth=1)
        for seed in range(run.seeds):
            events = EventAccumulator(str(directory / name / str(seed))).Reload().Tensors(run.curve)
            steps = [event.step for event in events]
            axes.plot(steps, [make_ndarray(event.tensor_proto) for event in events], lw=1)
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    where = Path(sys.argv[1])
    with ThreadPoolExecutor(2) as pool:
        jobs = {
            name: [pool.submit(score, name, seed, where) for seed in range(run.seeds)]
            for name, run in RUNS.items()
        }
        for name, results in jobs.items():
            scores = ", ".join(f"{job.result():g}" for job in results)
            print(f"| `{RUNS[name].command}` | {RUNS[name].target:g} | {scores} |")
    draw(where, sys.argv[2])
