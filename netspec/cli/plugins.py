"""The user's modules that `--plugin` names."""

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from netspec.core.errors import NetspecError


@contextmanager
def loaded(plugins: list[str]) -> Iterator[list[str]]:
    """Imports modules or files, and gives their paths. An error in their code, now or in the block, is one line."""
    modules = [_load(plugin) for plugin in plugins]
    try:
        yield [path for module in modules if (path := getattr(module, "__file__", None))]
    except (NetspecError, BrokenPipeError):
        raise
    except Exception as error:
        for plugin, module in zip(plugins, modules, strict=True):
            if place := _place(error, module.__name__):
                raise NetspecError(
                    f"the plugin {plugin!r} failed: {place}{_describe(error)}"
                ) from error
        raise


def _load(plugin: str) -> ModuleType:
    name = plugin
    sys.path.append(os.getcwd())
    try:
        if os.path.dirname(plugin) or (plugin.endswith(".py") and os.path.isfile(plugin)):
            sys.path.append(
                os.path.dirname(path := os.path.abspath(plugin))
            )  # for the modules beside it
            name = _module_name(path)
            return sys.modules.get(name) or _run_file(name, path)
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise NetspecError(
            f"cannot import the plugin {plugin!r}: {_place(error, name)}{_describe(error)}"
        ) from error


def _module_name(path: str) -> str:
    """The name by which pickles and other modules know the file, unless another module has it."""
    name = Path(path).stem.replace(".", "_")
    while (found := importlib.util.find_spec(name)) and os.path.realpath(
        found.origin or ""
    ) != os.path.realpath(path):
        name += "_"
    return name


def _run_file(name: str, path: str) -> ModuleType:
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.machinery.ModuleSpec(name, loader, origin=path)
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _place(error: BaseException, module: str) -> str:
    """The last line of a module, or of one inside it, that an error passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if f"{frame.f_globals.get('__name__')}.".startswith(module + "."):
            return f"{os.path.basename(frame.f_code.co_filename)}, line {line}: "
    return ""


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
