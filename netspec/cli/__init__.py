"""The `netspec` command."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import netspec
from netspec.cli import commands, importing, outputs, plugins
from netspec.core.errors import NetspecError, printable
from netspec.core.kinds import COUNT, SIZE
from netspec.specs import limits
from netspec.support.paths import to_path


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error is
    try:
        with warnings.catch_warnings():
            warnings.simplefilter(
                "ignore", DeprecationWarning
            )  # those of other packages are not for this user
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {printable(str(message))}", file=sys.stderr
            )
            args = _parser().parse_args(argv)
            with plugins.loaded(args.plugin) as plugin_files:
                if getattr(args, "output", None) is not None:
                    outputs.check(
                        args.output, args.file, plugin_files, rewrites=args.run is commands.build
                    )
                return args.run(args) or 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NetspecError, OSError, MemoryError) as error:
        commands.complain(error)
    except ModuleNotFoundError as error:  # an installation that was made only to act
        package = {"yaml": "pyyaml"}.get(name := str(error.name).partition(".")[0], name)
        commands.complain(
            NetspecError(f"this command needs {package}; install it with: pip install {package}")
        )
    except KeyboardInterrupt:
        return 130
    return 1


def _argument(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return convert(text)
        except NetspecError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="netspec", description="Check, build, inspect and run netspec models."
    )
    parser.add_argument("--version", action="version", version=f"netspec {netspec.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    size, count = _argument(SIZE.convert), _argument(COUNT.convert)

    def command(
        name: str, run: Callable[..., Any], model: str | None = "FILE", output: str = ""
    ) -> argparse.ArgumentParser:
        own = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        own.add_argument(
            "--plugin",
            type=to_path,
            action="append",
            default=[],
            metavar="MODULE",
            help="import this module or .py file first, for what it registers",
        )
        if model:
            own.add_argument(
                "file",
                type=to_path,
                metavar=model,
                nargs="+" if name == "check" else None,
                help="a spec or a saved file",
            )
            own.add_argument(
                "--set",
                action="append",
                default=[],
                metavar="KEY=VALUE",
                help="replace a spec's key; a.b reaches inside",
            )
            own.add_argument(
                "--max-params",
                type=size,
                default=limits.PARAMS,
                metavar="N",
                help="raise the limit on a model's size",
            )
            own.add_argument(
                "--trust-pickle", action="store_true", help="allow a pickle, which can run any code"
            )
        if output:
            own.add_argument("-o", "--output", type=to_path, required=True, metavar=output)
        return own

    command("check", commands.check, "SPEC")
    command("summary", commands.summary, "SPEC_OR_FILE")
    command("build", commands.build, "SPEC", output="FILE")
    command("spec", commands.spec)
    run = command("run", commands.run)
    run.add_argument(
        "--env", metavar="ID", help="a Gymnasium id; by default, the one that the file names"
    )
    run.add_argument(
        "--video", dest="output", type=to_path, metavar="GIF", help="record the first episode"
    )
    run.add_argument("--episodes", type=size, default=10)
    run.add_argument(
        "--deterministic", action="store_true", help="take the most likely action, not a sample"
    )
    run.add_argument("--seed", type=count, default=0)
    run.add_argument(
        "--max-steps",
        type=size,
        default=100_000,
        metavar="N",
        help="cut an episode that runs longer",
    )
    plot = command("plot", commands.plot, "SPEC_OR_FILE", output="PICTURE")
    plot.add_argument(
        "--axes",
        type=count,
        nargs=2,
        metavar=("X", "Y"),
        help="a heat map over these entries of the flat observation",
    )
    plot.add_argument(
        "--range",
        type=float,
        nargs=4,
        metavar=("X0", "X1", "Y0", "Y1"),
        help="by default, the space's bounds",
    )
    plot.add_argument("--index", type=count, help="which action or output to show")
    plot.add_argument(
        "--head", metavar="NAME", help="show this head of a policy, such as its value"
    )
    export = command("export", commands.export, output="PATH")
    export.add_argument(
        "--name", help="what the names in a C header start with; by default `policy`"
    )
    importer = command("import", importing.import_model, model=None)
    importer.add_argument(
        "file", type=to_path, metavar="SOURCE", help="a file of stable-baselines3, SBX or rllab"
    )
    importer.add_argument(
        "-o", "--output", type=to_path, metavar="FILE", help="by default, SOURCE as .safetensors"
    )
    statistics = importer.add_mutually_exclusive_group()
    statistics.add_argument(
        "--vecnormalize",
        type=to_path,
        metavar="PKL",
        help="the observation statistics; by default, those beside SOURCE",
    )
    statistics.add_argument(
        "--no-vecnormalize",
        dest="vecnormalize",
        action="store_const",
        const=False,
        help="leave the statistics out",
    )
    mask = importer.add_mutually_exclusive_group()
    mask.add_argument(
        "--action-mask",
        metavar="KEY",
        help="for MaskablePPO: the mask's key; by default `action_mask`",
    )
    mask.add_argument(
        "--no-action-mask",
        dest="action_mask",
        action="store_const",
        const=False,
        help="allow every action",
    )
    importer.add_argument(
        "--assume-stock", action="store_true", help="the zip's own policy class only set options"
    )
    importer.add_argument(
        "--activation", metavar="NAME", help="the hidden nonlinearity, in place of the zip's"
    )
    importer.add_argument(
        "--env", metavar="ID", help="for rllab: a Gymnasium id, whose bounds a NormalizedEnv hid"
    )
    importer.add_argument("--key", help="which model; by default `policy`, or the only one")
    importer.add_argument(
        "--max-bytes",
        type=size,
        default=limits.SNAPSHOT_BYTES,
        metavar="N",
        help="raise the limit on its size",
    )
    command("schema", commands.schema, model=None)
    return parser
