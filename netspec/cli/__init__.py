"""The `netspec` command.

`main` parses the arguments (`parser`), imports the user's plugins (`plugins`), checks that the
output overwrites no input (`outputs`), and calls the command: one of `commands`, or that of
`running` or `importing`. An error that a user can cause becomes one line on standard error.
"""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from netspec.cli import commands, outputs, plugins
from netspec.cli.parser import make_parser
from netspec.core.errors import NetspecError, printable

_INTERRUPTED = 130  # the status that a shell gives after Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and gives its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error is
    try:
        with warnings.catch_warnings():
            # Other packages' deprecations are nothing that this user can mend.
            warnings.simplefilter("ignore", DeprecationWarning)
            warnings.showwarning = _print_warning
            return _run(make_parser().parse_args(argv))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python's last flush must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (NetspecError, OSError, MemoryError) as error:
        commands.print_error(error)
    except ModuleNotFoundError as error:  # an installation that was made only to act
        commands.print_error(_missing_package(error))
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 1


def _run(args: Namespace) -> int:
    with plugins.loaded(args.plugin) as plugin_files:
        if getattr(args, "output", None) is not None:
            may_rewrite = args.run is commands.build
            outputs.require_harmless(args.output, args.file, plugin_files, may_rewrite)
        return args.run(args) or 0


def _print_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"warning: {printable(str(message))}", file=sys.stderr)


def _missing_package(error: ModuleNotFoundError) -> NetspecError:
    module = str(error.name).partition(".")[0]
    package = "pyyaml" if module == "yaml" else module
    return NetspecError(f"this command needs {package}; install it with: pip install {package}")
