"""Whatever a released netspec's pickles name is still found under that name.

`pickled_names.txt` lists what cloudpickle asks for when it loads each public name of each release,
and a script's subclass of each public class.
"""

import io
import pickle

from tests.helpers import ROOT

NAMES = (ROOT / "tests/data/formats/pickled_names.txt").read_text().splitlines()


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
