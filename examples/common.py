"""The command line, the building blocks and the ending that the examples share."""

import argparse
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import tasks  # noqa: F401 (it registers them)

import netspec

SPECS = Path(__file__).parent / "specs"


def parser(
    description: str | None, spec: str | None, env: str | None, steps: int
) -> argparse.ArgumentParser:
    """The options that all examples take, with these defaults. `spec` names a file in `specs/`."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = options.add_argument
    add("--spec", type=Path, default=SPECS / spec if spec else None, help="the model's YAML")
    if env:
        add("--env", default=env, help="a Gymnasium id")
    add("--seed", type=int, default=0, help="for the models, the environments and all draws")
    add("--steps", type=int, default=steps, help="how long to train")
    add("--output", type=Path, default="policy.safetensors", help="where to save the result")
    add("--logdir", type=Path, help="write scalars there for TensorBoard")
    return options


def build_agent(args: argparse.Namespace, env: object, **changes: dict) -> netspec.Models:
    """The group in --spec, for `env`. `changes` replace options of the members that they name."""
    spec = netspec.read_spec(args.spec)
    if spec.get("type") != "Models":
        sys.exit(f"{args.spec}: expected all the agent's models, as `type: Models`; see {SPECS}")
    overrides = {"env_spec": env, "seed": args.seed}
    if any(changes.values()):
        members = spec["models"].items()
        overrides["models"] = {name: member | changes.get(name, {}) for name, member in members}
    return netspec.build(args.spec, **overrides)


def actor_and_value(args: argparse.Namespace, env: object) -> netspec.Models:
    """As `build_agent`; but a policy's spec gives a group of that `actor`, with a value head."""
    if netspec.read_spec(args.spec).get("type") != "Models":
        policy = netspec.build(args.spec, env_spec=env, seed=args.seed, heads={"value": 1})
        return netspec.Models({"actor": policy.to_spec()})
    agent = build_agent(args, env)
    if "value" in agent and agent["value"].recurrent:
        sys.exit(f"{args.spec}: a segment has only the actor's memory; give the actor a value head")
    return agent


class ValueHead:
    """A policy's head as a baseline. It shares the policy's trunk, so its targets are near 1."""

    SCALE = 0.5 / (1 - 0.99)

    def __init__(self, policy: netspec.policies.Policy) -> None:
        self.policy = policy

    def predict(self, path: dict) -> np.ndarray:
        observations = path["observations"]
        if not self.policy.recurrent:
            return self.SCALE * self.policy.head("value", observations)[:, 0]
        actions = self.policy.action_space.flatten_n(path["actions"])
        previous = np.vstack([np.zeros_like(actions[:1]), actions])[: len(observations)]
        values = self.policy.head("value", observations[None], {"prev_action": previous[None]})
        return self.SCALE * values[0, :, 0]


def mean_return(paths: list[dict]) -> float:
    return sum(path["rewards"].sum() for path in paths) / len(paths)


def finish(model: netspec.Serializable, args: argparse.Namespace) -> None:
    """Saves the model, and scores the reloaded copy on episodes that training never saw."""
    netspec.save(model, args.output, {"env_id": args.env})
    reloaded = netspec.load(args.output)
    returns = netspec.rl.evaluate(gym.make(args.env), reloaded, episodes=30, seed=1_000_000)
    print(f"Saved {args.output}. Mean return: {returns.mean():.1f}")
