"""The `run` command: a policy's mean return in a Gymnasium environment."""

from argparse import Namespace
from typing import Any

import numpy as np

import netspec
from netspec.cli import video
from netspec.cli.commands import output_encoding
from netspec.cli.opening import open_model_with
from netspec.core.errors import NetspecError, at
from netspec.rl.bounds import with_bounds_of
from netspec.spaces import Space
from netspec.spaces.composite import in_order_of, slices_of
from netspec.spaces.env_spec import EnvSpec, make_env
from netspec.spaces.partial import PartialDict, read_parts
from netspec.specs.building import in_file
from netspec.support.progress import progress


def run(args: Namespace) -> None:
    """Run a policy in an environment, and print its mean return."""
    model, metadata = open_model_with("act", args)
    env_id, env = _make_environment(args, metadata)
    video_path = args.output
    options = {"deterministic": args.deterministic, "max_path_length": args.max_steps}
    model.reseed(args.seed)

    returns: list[float] = []
    with env, progress(args.episodes, delay=0.5) as report:
        model = with_bounds_of(model, env)
        _require_same_spaces(model.env_spec, EnvSpec.convert(env), env_id)
        if video_path is not None:
            video.require_recordable(video_path, env, env_id)
        for episode in range(args.episodes):
            returns.extend(netspec.rl.evaluate(env, model, 1, seed=args.seed + episode, **options))
            report(episode + 1, f"mean return {np.mean(returns):.1f}")
    sign = "±" if "±".encode(output_encoding(), "ignore") else "+/-"
    outcome = f"{np.mean(returns):.1f} {sign} {np.std(returns):.1f}"
    print(f"mean return {outcome} over {args.episodes} episodes")

    if video_path is not None:  # the first episode again
        model.reseed(args.seed)
        video.record(video_path, env_id, model, seed=args.seed, **options)


def _make_environment(args: Namespace, metadata: dict[str, Any]) -> tuple[str, Any]:
    """The id from `--env`, or else from the file, and a new environment of that id."""
    if args.env is not None:
        return args.env, make_env(args.env)
    if "env_id" not in metadata:
        raise NetspecError(f"{args.file} names no environment; give a Gymnasium id with --env")
    with in_file(args.file), at("metadata", "env_id"):
        return metadata["env_id"], make_env(metadata["env_id"])


def _require_same_spaces(of_model: EnvSpec, of_env: EnvSpec, env_id: str) -> None:
    """Raises unless the two have spaces of the same classes and shapes. Bounds may differ."""
    for name in ("observation_space", "action_space"):
        needed = getattr(of_model, name)
        offered = in_order_of(needed, getattr(of_env, name))
        if isinstance(needed, PartialDict) and needed.spaces.keys() <= slices_of(offered).keys():
            offered = read_parts(offered, list(needed.spaces), None)  # the model ignores the rest
        if not _have_same_form(needed, offered):
            raise NetspecError(
                f"the model's {name} is {needed!r}, but that of {env_id} is {offered!r}"
            )


def _have_same_form(first: Space, second: Space) -> bool:
    if type(first) is not type(second) or first.flat_dim != second.flat_dim:
        return False
    return getattr(first, "shape", None) == getattr(second, "shape", None)
