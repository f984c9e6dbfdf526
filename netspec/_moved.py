"""Stored pickles name the module in which a class or function was defined. These modules have moved since."""

import functools
import importlib
import sys
import types
from typing import Any

_HOMES = {
    **{f"core.{name}": f"params.{name}" for name in ("joint", "layout", "parameterized", "storage")},
    **{f"core.{name}": f"specs.{name}" for name in ("limits", "schema", "yaml_text")},
    **{f"layers.{name}": f"engine.{name}" for name in ("evaluate", "from_data", "graph", "powered", "stepping")},
    **{f"legacy.{name}": f"importers.{name}" for name in ("machine", "rllab", "snapshot", "streams")},
    **{f"legacy.{name}": f"importers.rllab_{name}" for name in ("classes", "params")},
    **{f"networks.{name}": f"models.{name}" for name in ("gaussian_head", "observer", "rescaling")},
    "core.blas": "optimizers.blas",
    "core.specs": "specs.building",
    "core.summary": "params.summary",
    "io.export": "export.saved_model",
    "networks.assembled": "models.wiring",
    "ops.loops": "ops.backends.base",
}


def _forward(home: str, name: str) -> Any:
    if name.startswith("_"):  # tools that look through all modules must not set off the import
        raise AttributeError(name)
    return getattr(importlib.import_module(f"netspec.{home}"), name)


for _old, _home in _HOMES.items():
    _module = sys.modules[f"netspec.{_old}"] = types.ModuleType(f"netspec.{_old}")
    vars(_module)["__getattr__"] = functools.partial(_forward, _home)
