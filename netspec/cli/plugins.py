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
    """Imports modules or files, and gives their paths.

    An error in their code, at the import or later in the block, becomes a `NetspecError` that names
    the plugin and the line.
    """
    modules = [_load(plugin) for plugin in plugins]
    paths = [getattr(module, "__file__", None) for module in modules]
    try:
        yield [path for path in paths if path]
    except (NetspecError, BrokenPipeError):
        raise
    except Exception as error:
        for plugin, module in zip(plugins, modules, strict=True):
            line = _last_line_in(module.__name__, error)
            if line:
                message = f"the plugin {plugin!r} failed: {line}{_describe(error)}"
                raise NetspecError(message) from error
        raise


def _load(plugin: str) -> ModuleType:
    """Imports a module by its name, or a file by its path."""
    name = plugin
    sys.path.append(os.getcwd())
    try:
        is_path = os.path.dirname(plugin) or (plugin.endswith(".py") and os.path.isfile(plugin))
        if not is_path:
            return importlib.import_module(name)
        path = os.path.abspath(plugin)
        sys.path.append(os.path.dirname(path))  # for the modules beside it
        name = _module_name(path)
        return sys.modules.get(name) or _run_file(name, path)
    except (Exception, SystemExit) as error:
        raise NetspecError(
            f"cannot import the plugin {plugin!r}: {_last_line_in(name, error)}{_describe(error)}"
        ) from error


def _module_name(path: str) -> str:
    """The name by which pickles and other modules know the file, unless another module has it."""
    name = Path(path).stem.replace(".", "_")
    while _names_another_file(name, path):
        name += "_"
    return name


def _names_another_file(name: str, path: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and os.path.realpath(spec.origin or "") != os.path.realpath(path)


def _run_file(name: str, path: str) -> ModuleType:
    """Imports a file of source code under this name, whatever its suffix."""
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.machinery.ModuleSpec(name, loader, origin=path)
    spec.has_location = True  # which gives the module its `__file__`
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _last_line_in(module: str, error: BaseException) -> str:
    """Where an error last was in a module or its submodules, as in "mine.py, line 2: ", or ""."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        name = str(frame.f_globals.get("__name__"))
        if name == module or name.startswith(f"{module}."):
            return f"{os.path.basename(frame.f_code.co_filename)}, line {line}: "
    return ""


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
