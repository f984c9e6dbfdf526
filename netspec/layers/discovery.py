"""Imports every module of this folder, so that specs can name a layer as soon as its file exists.

The registry imports this module the first time that it meets a name which it does not know.
"""

import importlib
import pkgutil
from pathlib import Path

for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    importlib.import_module(f"{__package__}.{_module.name}")
