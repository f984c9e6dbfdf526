"""The commands and their options. A command's help is the docstring of its function."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections.abc import Callable
from typing import Any

import netspec
from netspec.cli import commands, importing, running
from netspec.core.errors import NetspecError, show
from netspec.core.kinds import COUNT, SIZE, Kind
from netspec.specs import limits
from netspec.support.paths import to_path

Command = Callable[[Namespace], int | None]
"""Runs with the parsed arguments. It may give an exit status; None means 0."""


def _argument_type(kind: Kind) -> Callable[[str], Any]:
    """A `type=` for argparse, which checks an option as a constructor would its argument."""

    def read(text: str) -> Any:
        try:
            return kind.convert(text)
        except NetspecError as error:
            raise ArgumentTypeError(str(error)) from None

    return read


_size = _argument_type(SIZE)
_count = _argument_type(COUNT)


class _Parser(ArgumentParser):
    """A parser whose help can end with a text that is made only when the help is shown.

    What that text needs is then not imported at the start of every command.
    """

    make_epilog: Callable[[], str] | None = None

    def format_help(self) -> str:
        if self.make_epilog:
            self.epilog = self.make_epilog()
        return super().format_help()


def make_parser() -> ArgumentParser:
    """The parser of the command line. Its result has the `Command` under `run`."""
    parser = _Parser(prog="netspec", description="Check, build, inspect and run netspec models.")
    parser.add_argument("--version", action="version", version=f"netspec {netspec.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, run: Command) -> _Parser:
        command = subparsers.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.set_defaults(run=run)
        _add_plugin(command)
        return command

    _add_model(add_command("check", commands.check), "SPEC", nargs="+")
    _add_model(add_command("summary", commands.summary), "SPEC_OR_FILE")
    _add_build_options(add_command("build", commands.build))
    _add_model(add_command("spec", commands.spec), "FILE")
    _add_run_options(add_command("run", running.run))
    _add_plot_options(add_command("plot", commands.plot))
    _add_export_options(add_command("export", commands.export))
    _add_import_options(add_command("import", importing.import_model))
    add_command("schema", commands.schema)
    return parser


def _add_plugin(command: ArgumentParser) -> None:
    command.add_argument(
        "--plugin",
        type=to_path,
        action="append",
        default=[],
        metavar="MODULE",
        help="import this module or .py file first, for what it registers",
    )


def _add_model(command: ArgumentParser, metavar: str, nargs: Any = None) -> None:
    """The input file, and the options that `opening` reads."""
    command.add_argument(
        "file", type=to_path, metavar=metavar, nargs=nargs, help="a spec or a saved file"
    )
    command.add_argument("--key", metavar="NAME", help="take this member of a group")
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace a spec's key; a.b reaches inside",
    )
    command.add_argument(
        "--max-params",
        type=_size,
        default=limits.PARAMS,
        metavar="N",
        help="raise the limit on a model's size",
    )
    command.add_argument(
        "--trust-pickle", action="store_true", help="allow a pickle, which can run any code"
    )


def _add_output(command: ArgumentParser, metavar: str) -> None:
    command.add_argument("-o", "--output", type=to_path, required=True, metavar=metavar)


def _add_build_options(command: ArgumentParser) -> None:
    _add_model(command, "SPEC")
    _add_output(command, "FILE")


def _add_run_options(command: ArgumentParser) -> None:
    _add_model(command, "FILE")
    command.add_argument(
        "--env", metavar="ID", help="a Gymnasium id; by default, the one that the file names"
    )
    command.add_argument(
        "--video", dest="output", type=to_path, metavar="GIF", help="record the first episode"
    )
    command.add_argument(
        "--episodes", type=_size, default=10, help="how many to play; by default 10"
    )
    command.add_argument(
        "--deterministic", action="store_true", help="take the most likely action, not a sample"
    )
    command.add_argument(
        "--seed", type=_count, default=0, help="for the environment and the policy; by default 0"
    )
    command.add_argument(
        "--max-steps",
        type=_size,
        default=100_000,
        metavar="N",
        help="cut an episode that runs longer",
    )


def _add_plot_options(command: ArgumentParser) -> None:
    _add_model(command, "SPEC_OR_FILE")
    _add_output(command, "PICTURE")
    command.add_argument(
        "--axes",
        type=_count,
        nargs=2,
        metavar=("X", "Y"),
        help="a heat map over these entries of the flat observation",
    )
    command.add_argument(
        "--range",
        type=float,
        nargs=4,
        metavar=("X0", "X1", "Y0", "Y1"),
        help="by default, the space's bounds",
    )
    command.add_argument("--index", type=_count, help="which action or output to show")
    command.add_argument(
        "--head", metavar="NAME", help="show this head of a policy, such as its value"
    )


def _add_export_options(command: _Parser) -> None:
    command.make_epilog = commands.export_formats
    _add_model(command, "FILE")
    _add_output(command, "PATH")
    header = command.add_argument_group("for a C header")
    header.add_argument("--name", help="what its names start with; by default `policy`")
    header.add_argument(
        "--weights",
        metavar="FORM",
        help="float32 (the default), float16, int8, or external to leave them out",
    )
    onnx = command.add_argument_group("for an ONNX file")
    onnx.add_argument(
        "--rename",
        action="append",
        metavar="OLD=NEW",
        help="give an input or an output another name; may be repeated",
    )
    onnx.add_argument(
        "--outputs",
        action="extend",
        nargs="+",
        metavar="NAME",
        help="keep only these outputs, by their old names, and the episode's next state",
    )
    onnx.add_argument("--batch-size", type=_size, metavar="N", help="fix the number of rows")
    onnx.add_argument(
        "--split-state",
        action="store_true",
        help="give each cell's h and c an input and an output of its own",
    )


def _add_import_options(command: ArgumentParser) -> None:
    command.add_argument(
        "file",
        type=to_path,
        metavar="SOURCE",
        help="ONNX, or a file of stable-baselines3, SBX, rsl_rl or rllab",
    )
    command.add_argument(
        "-o", "--output", type=to_path, metavar="FILE", help="by default, SOURCE as .safetensors"
    )
    command.add_argument("--key", help="which model; by default `policy`, or the only one")
    command.add_argument(
        "--max-bytes",
        type=_size,
        default=limits.SNAPSHOT_BYTES,
        metavar="N",
        help="raise the limit on its size",
    )
    command.add_argument(
        "--activation",
        metavar="NAME",
        help="the hidden nonlinearity: for rsl_rl, the config's; else in place of the zip's",
    )
    # Each of these is None unless it is given, which `importing` relies on.
    _add_onnx_options(command.add_argument_group("for ONNX"))
    _add_sb3_options(command.add_argument_group("for stable-baselines3"))
    _add_rsl_rl_options(command.add_argument_group("for rsl_rl"))
    command.add_argument_group("for rllab").add_argument(
        "--env", metavar="ID", help="a Gymnasium id, whose bounds a NormalizedEnv hid"
    )


def _named_shape(text: str) -> tuple[str, list[int | None]]:
    """Reads "obs=None,48". Brackets may enclose the sizes."""
    name, _, sizes = text.rpartition("=")
    if not name:
        raise ArgumentTypeError(f"expected NAME=SIZES, such as obs=None,48; found {show(text)}")
    words = sizes.strip("[]() ").replace(",", " ").split()
    return name, [None if word.lower() in ("none", "null") else _size(word) for word in words]


def _add_onnx_options(command: _ArgumentGroup) -> None:
    command.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="the outputs to keep; by default, all that are not random",
    )
    command.add_argument(
        "--shapes",
        type=_named_shape,
        nargs="+",
        action="extend",
        metavar="NAME=SIZES",
        help="shapes that the file leaves unclear, with None for the batch axis: obs=None,48",
    )


def _add_rsl_rl_options(command: _ArgumentGroup) -> None:
    command.add_argument(
        "--std-type", choices=("scalar", "log"), help="that of a state-dependent deviation"
    )
    for flag, text in [
        ("--std-range", "the config's bounds on the standard deviation"),
        ("--value-range", "the config's range of SAC's categorical critics"),
    ]:
        command.add_argument(flag, type=float, nargs=2, metavar=("LOW", "HIGH"), help=text)
    command.add_argument(
        "--ignore",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="what a fork added to the checkpoint, and the policy does not use",
    )


def _add_sb3_options(command: _ArgumentGroup) -> None:
    statistics = command.add_mutually_exclusive_group()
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
    mask = command.add_mutually_exclusive_group()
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
    command.add_argument(
        "--group", action="store_const", const=True, help="write all its models, as one group"
    )
    command.add_argument(
        "--assume-stock",
        action="store_true",
        default=None,
        help="the zip's own policy class only set options",
    )
