"""What each command does. A docstring here is the command's help."""

import codecs
import json
import os
import sys
from argparse import Namespace
from typing import Any

import numpy as np

import netspec
from netspec.cli import video
from netspec.cli.opening import open_model, open_with_metadata
from netspec.core.errors import MissingDependencyError, NetspecError, at, printable
from netspec.rl.bounds import with_bounds_of
from netspec.spaces.composite import in_order_of, slices_of
from netspec.spaces.env_spec import make_env
from netspec.spaces.partial import PartialDict, read_parts
from netspec.specs.building import in_file
from netspec.support.progress import progress


def complain(error: BaseException) -> None:
    text = (
        f"{error.filename}: {error.strerror}"
        if isinstance(error, OSError) and error.filename
        else str(error)
    )
    print(f"error: {printable(text or type(error).__name__)}", file=sys.stderr)


def _encoding() -> str:
    return codecs.lookup(getattr(sys.stdout, "encoding", None) or "utf-8").name


def _open(args: Namespace, needs: str) -> tuple[Any, dict[str, Any]]:
    model, metadata = open_with_metadata(args.file, args)
    if not hasattr(model, needs):
        raise NetspecError(
            f"{args.file}: this command cannot work on a {type(model).__name__}, which has no {needs}"
        )
    return model, metadata


def check(args: Namespace) -> int:
    """Check specs, without allocating any weights. The status is 1 if one is wrong."""
    failed = False
    for path in args.file:
        try:
            print(f"{printable(path)}: ok, {type(open_model(path, args)).__name__}")
        except (NetspecError, OSError) as error:
            complain(error)
            failed = True
    return int(failed)


def summary(args: Namespace) -> None:
    """Show a table of layers, shapes and parameter counts, and the metadata."""
    model, metadata = _open(args, "summary")
    print(model.summary())
    if metadata:
        print("\nmetadata:")
    for key, value in metadata.items():
        print(printable(f"  {key}: {json.dumps(value, ensure_ascii=False)}"))


def build(args: Namespace) -> None:
    """Build a spec and write it as a saved file, with the Gymnasium id that it names."""
    model, metadata = open_with_metadata(args.file, args)
    netspec.save(model, args.output, metadata)
    print(f"wrote {printable(args.output)}")


def spec(args: Namespace) -> None:
    """Print a model's spec as YAML."""
    from netspec.core.yaml_writer import write_yaml

    model = open_model(args.file, args)
    print(
        model.to_yaml() if _encoding() == "utf-8" else write_yaml(model.to_spec(), ascii_only=True),
        end="",
    )


def run(args: Namespace) -> None:
    """Run a policy in an environment, and print its mean return."""
    (model, metadata), returns = _open(args, "act"), list[float]()
    env, env_id = _environment(args, metadata)
    options = {"deterministic": args.deterministic, "max_path_length": args.max_steps}
    model.reseed(args.seed)
    with env, progress(args.episodes, delay=0.5) as report:
        model = with_bounds_of(model, env)
        _require_same_form(model.env_spec, netspec.EnvSpec.convert(env), env_id)
        if args.output is not None:
            video.check(args.output, env, env_id)
        for episode in range(args.episodes):
            returns.extend(netspec.rl.evaluate(env, model, 1, seed=args.seed + episode, **options))
            report(episode + 1, f"mean return {np.mean(returns):.1f}")
    sign = "±" if "±".encode(_encoding(), "ignore") else "+/-"
    print(
        f"mean return {np.mean(returns):.1f} {sign} {np.std(returns):.1f} over {args.episodes} episodes"
    )
    if args.output is not None:
        model.reseed(args.seed)
        video.record(args.output, env_id, model, seed=args.seed, **options)


def _environment(args: Namespace, metadata: dict[str, Any]) -> tuple[Any, str]:
    if args.env is not None:
        return make_env(args.env), args.env
    if "env_id" not in metadata:
        raise NetspecError(f"{args.file} names no environment; give a Gymnasium id with --env")
    with in_file(args.file), at("metadata", "env_id"):
        return make_env(metadata["env_id"]), metadata["env_id"]


def _require_same_form(ours: netspec.EnvSpec, theirs: netspec.EnvSpec, env_id: str) -> None:
    for name in ("observation_space", "action_space"):
        a, b = getattr(ours, name), in_order_of(getattr(ours, name), getattr(theirs, name))
        if isinstance(a, PartialDict) and a.spaces.keys() <= slices_of(b).keys():
            b = read_parts(b, list(a.spaces), None)
        if (type(a), a.flat_dim, getattr(a, "shape", None)) != (
            type(b),
            b.flat_dim,
            getattr(b, "shape", None),
        ):
            raise NetspecError(f"the model's {name} is {a!r}, but that of {env_id} is {b!r}")


def plot(args: Namespace) -> None:
    """Draw the layer graph, or with --axes a heat map of an action or a value."""
    from netspec.cli import plots

    if not args.axes and (args.range or args.head or args.index is not None):
        raise NetspecError("--range, --index and --head are for a heat map; give --axes too")
    model, _ = _open(args, "get_output")
    figure = (
        plots.heat_map(model, args.axes, args.range, args.index, args.head)
        if args.axes
        else plots.graph(model)
    )
    plots.write(figure, args.output)
    print(f"wrote {printable(args.output)}")


def export(args: Namespace) -> None:
    """Write a model that runs without netspec: x.onnx, the C header x.h, or else a SavedModel
    directory.
    """
    from netspec.ship.checks import check_export
    from netspec.ship.targets import TARGETS, Options, render_export
    from netspec.support.atomic import write_whole

    suffix = "" if os.path.isdir(args.output) else os.path.splitext(args.output)[1].lower()
    if args.name is not None and suffix != ".h":
        raise NetspecError("--name is for a C header; give an output that ends in .h")
    model, metadata = open_with_metadata(args.file, args)
    if suffix in TARGETS:
        options = Options(metadata=metadata)
        if args.name is not None:
            options = options._replace(name=args.name)
        rendered = render_export(model, suffix, options)
        verdict = check_export(rendered)
        write_whole(args.output, rendered.content)
        print(f"wrote {printable(args.output)}, {verdict}")
        return
    try:
        netspec.export_saved_model(model, args.output)
    except MissingDependencyError as error:
        raise NetspecError(
            f"an output that does not end in {' or '.join(TARGETS)} is a SavedModel, and {error}"
        ) from error
    print(f"wrote {printable(args.output)}")


def schema(args: Namespace) -> None:
    """Print the JSON Schema of a spec, for completion in editors."""
    print(json.dumps(netspec.json_schema(), indent=2))
