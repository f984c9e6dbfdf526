"""The C that all compiled models share: `product.c` and `step.c`, built once in a process."""

import contextlib
import ctypes
import functools
import importlib
import threading
from collections.abc import Callable
from importlib import resources
from typing import Any

import numpy as np

from netspec.ship.native import compiler

# In the order of `api` in `step.c`
_OBJECTS = (None, np.ndarray, np.dtype(np.float32), "capsule")
_OF_PYTHON = (
    *("Py_IncRef", "Py_DecRef", "PyErr_NoMemory", "PyObject_GetAttr", "PyCapsule_GetPointer"),
    *("PyLong_AsVoidPtr", "PyTuple_New", "PyTuple_GetItem", "PyTuple_SetItem"),
    *("PyDict_New", "PyDict_SetItem"),
)
_OF_NUMPY = {"PyArray_NewFromDescr": 94, "PyArray_CastToType": 49, "PyArray_Return": 76}
_OF_GENERATORS = (
    "random_standard_normal_fill_f",
    "random_standard_uniform_fill_f",
    "random_gumbel",
)

_loaded: list[ctypes.CDLL] = []  # Python's functions point into these, so they stay for good


def source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def library_and_runtime(code: str) -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """A model's library, and the runtime. In a new process, two compilers run side by side."""
    command = compiler.compiler()

    def build_ahead() -> None:
        with contextlib.suppress(Exception):  # the call below raises it again
            _runtime_of(command)

    thread = threading.Thread(target=build_ahead)
    with contextlib.suppress(RuntimeError):  # Python 3.12 starts none once the main thread is done
        thread.start()
    try:
        library = compiler.library(code)
    finally:
        if thread.is_alive():
            thread.join()
    return library, _runtime_of(command)


@functools.cache
def _runtime_of(command: compiler.Command | None) -> ctypes.CDLL:
    code = f"#define OBJECT_SIZE {object.__basicsize__}\n{source('product.c')}{source('step.c')}"
    library = compiler.library(code, effort="-O2")  # its vectors are written out already
    addresses = [
        *map(id, _OBJECTS),
        *(address_of(ctypes.pythonapi[name]) for name in _OF_PYTHON),
        *(_numpy_table()[place] for place in _OF_NUMPY.values()),
        *(address_of(_generators()[name]) for name in _OF_GENERATORS),
    ]
    (ctypes.c_void_p * len(addresses)).in_dll(library, "api")[:] = addresses
    _loaded.append(library)
    return library


def python_function(library: ctypes.CDLL, call: ctypes.Structure, kept: Any) -> Callable[..., Any]:
    """The runtime's `step` as a built-in function, bound to a call. It keeps `kept` alive."""
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    method = ctypes.addressof(ctypes.c_char.in_dll(library, "step_method"))
    return new_function(method, (ctypes.addressof(call), call, kept), None)


def address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _numpy_table() -> Any:
    """NumPy's table of C functions, whose places are the same in every version."""
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    capsule = importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API
    signature = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


def _generators() -> ctypes.CDLL:
    """The module of `np.random.Generator`, which exports its distributions for such uses."""
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
