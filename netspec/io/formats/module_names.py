"""The modules and internal names that are gone, but that stored pickles name.

A pickle names a class or function by the module that defined it. That includes all that a script's
own class refers to, since cloudpickle stores such a class by value. `import netspec` calls
`install`, so that any unpickler finds them.
"""

import functools
import importlib
import importlib.machinery
import sys
import types
from typing import Any

from netspec.copies import arrival
from netspec.copies.stateful import Stateful

# Each module that a pickle takes something from, and where that is found today.
_HOMES = {
    "netspec.core.arrays": "netspec.support.arrays",
    "netspec.core.copies.contents": "netspec.copies.attributes",
    "netspec.core.copies.travel": "netspec.io.formats.old_pickles",
    "netspec.core.descriptions": "netspec.copies.descriptions",
    "netspec.core.joint": "netspec",
    "netspec.core.layout": "netspec",
    "netspec.core.limits": "netspec.specs.limits",
    "netspec.core.parameterized": "netspec",
    "netspec.core.pickling": "netspec.io.formats.old_pickles",
    "netspec.core.schema": "netspec",
    "netspec.core.seeded": "netspec.support.seeded",
    "netspec.core.serializable": "netspec",
    "netspec.core.specs": "netspec",
    "netspec.core.stateful": "netspec.copies.origins",
    "netspec.export.c_header": "netspec",
    "netspec.export.onnx": "netspec",
    "netspec.export.saved_model": "netspec",
    "netspec.importers.records": "netspec.legacy",
    "netspec.importers.rllab_params": "netspec.legacy",
    "netspec.importers.snapshot": "netspec.legacy",
    "netspec.importers.torch_files": "netspec",
    "netspec.io.export": "netspec",
    "netspec.layers.powered": "netspec",
    "netspec.layers.special": "netspec.layers",
    "netspec.legacy.params": "netspec.legacy",
    "netspec.legacy.rllab": "netspec.legacy",
    "netspec.legacy.snapshot": "netspec.legacy",
    "netspec.networks.gaussian_head": "netspec.models.gaussian_head",
}

# By module, the internal classes and functions that are gone, but that the pickle of an old
# population or objective names. A module here that still exists must load with `import netspec`.
_GONE_INTERNALS = {
    "netspec.core.layout": ("Layout",),
    "netspec.core.pickling": ("map_leaves",),
    "netspec.engine.graph": ("Program",),
    "netspec.layers.graph": ("Graph", "Program"),
    "netspec.layers.stepping": ("Stepper", "_stack"),
    "netspec.ops.foreign": ("within",),
    "netspec.optimizers.ranks": ("Ranks",),
    "netspec.optimizers.traced": ("Traced",),
}


class Gone:
    """Stands for each of `_GONE_INTERNALS`. An instance only holds the stored attributes.

    `old_internals.py` reads those.
    """


def install() -> None:
    """Lets this process load the pickles of earlier releases. Their reader is imported later."""
    for old in (*_HOMES, *_GONE_INTERNALS):
        module = sys.modules.setdefault(old, types.ModuleType(old))
        vars(module)["__getattr__"] = functools.partial(_old_attribute, old)
    sys.meta_path.append(_UnusedModules)  # last, so it is asked only for what does not exist
    arrival.arrive_from_old_format = _arrive_from_old_format
    arrival.attributes_from_old_format = _attributes_from_old_format


def _old_attribute(module: str, name: str) -> Any:
    """What stands today for an attribute that `module` once had."""
    if name in _GONE_INTERNALS.get(module, ()):
        return Gone
    # Tools that look for private names in all modules must not set off the import.
    if module not in _HOMES or name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[module]), name)


def _arrive_from_old_format(model: Stateful, record: Any) -> None:
    from netspec.io.formats import old_pickles

    old_pickles.arrive(model, record)


def _attributes_from_old_format(owner: object, old: dict[str, Any]) -> dict[str, Any]:
    from netspec.io.formats import old_internals

    return old_internals.converted(owner, old)


class _UnusedModules:
    """Gives cloudpickle an empty module for any other of netspec's that is gone.

    With a function, cloudpickle lists each submodule that the words in its code could spell. One
    that calls `layers.DenseLayer` and `self.evaluate` so imports `netspec.layers.evaluate` when it
    is loaded, and takes nothing from it.
    """

    @staticmethod
    def find_spec(
        name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.startswith("netspec.") and _is_asked_by_cloudpickle():
            return importlib.machinery.ModuleSpec(name, loader=None, is_package=True)
        return None


def _is_asked_by_cloudpickle() -> bool:
    """Whether cloudpickle's `subimport` began this import. Ray and joblib have copies of that."""
    frame: types.FrameType | None = sys._getframe()
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and "importlib" not in module:
            return "cloudpickle" in module and frame.f_code.co_name == "subimport"
        frame = frame.f_back
    return False
