"""Whatever a released netspec's pickles name is still found under that name.

`pickled_names.txt` lists what cloudpickle asks for when it loads each public name of each release,
and a script's subclass of each public class.
"""

import inspect
import io
import pickle

import cloudpickle

from tests.helpers import ROOT, public_names

FILE = ROOT / "tests/data/formats/pickled_names.txt"
NAMES = FILE.read_text().splitlines()


def is_found(module, name):
    unpickler = pickle.Unpickler(io.BytesIO(pickle.dumps(None, protocol=4)))
    unpickler.load()  # which sets the protocol, and so allows a dotted name
    try:
        unpickler.find_class(module, name)
    except (ImportError, AttributeError):
        return False
    return True


def test_each_name_that_a_stored_pickle_may_hold_is_found():
    assert [line for line in NAMES if not is_found(*line.split())] == []


def add_new_names():
    names = set(NAMES)

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("netspec"):
                names.add(f"{module} {name}")
            return super().find_class(module, name)

    for value in public_names().values():
        Recorder(io.BytesIO(cloudpickle.dumps(value))).load()
        if inspect.isclass(value) and value.__module__.startswith("netspec"):
            subclass = type("Mine", (value,), {"__init__": lambda self: None})
            Recorder(io.BytesIO(cloudpickle.dumps(subclass))).load()
    FILE.write_text("\n".join(sorted(names)) + "\n")
