"""A file that is damaged, another program's or crafted is refused, and does no harm."""

import errno
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy

import netspec
from netspec import LoadError
from netspec.io import container


def test_every_truncation_and_byte_change_is_refused_or_harmless(saved):
    model, path = saved
    whole = path.read_bytes()
    loaded = 0
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(LoadError, match=path.name):
            netspec.load(path)
    path.write_bytes(whole)
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(whole):
            for other in {byte ^ (1 << bit) for bit in range(8)} | set(b'\0\t\n "\\09,I{') - {byte}:
                os.pwrite(file.fileno(), bytes([other]), position)
                try:
                    twin = netspec.load(path)
                except LoadError:
                    continue
                loaded += 1
                assert twin.to_spec() == model.to_spec()
                assert twin.get_param_values().tobytes() == model.get_param_values().tobytes()
            os.pwrite(file.fileno(), bytes([byte]), position)
    assert loaded < 30  # the header's padding


def test_other_files_are_refused_by_name(saved, monkeypatch):
    model, path = saved
    spec = model.to_spec()
    tensors = model.get_param_dict()
    header = json.dumps(
        {"w": {"dtype": "F32", "shape": [10**11], "data_offsets": [0, 4 * 10**11]}}
    ).encode()
    for write, message in [
        (lambda: path.write_bytes(pickle.dumps(model)), "a pickle"),
        (lambda: path.write_text(model.to_yaml()), "for a spec, use netspec.build"),
        (lambda: safetensors.numpy.save_file(tensors, path), "no `netspec` record"),
        (
            lambda: path.write_bytes(len(header).to_bytes(8, "little") + header),
            "truncated or damaged",
        ),
        (
            lambda: path.write_bytes((2**31).to_bytes(8, "little") + header),
            "header claims 2,147,483,648 bytes",
        ),
        (
            lambda: container.write(path, {"format_version": 99, "spec": spec}, tensors),
            "version 99 is newer",
        ),
        (
            lambda: container.write(path, {"spec": spec | {"output_dim": 10**8}}, tensors),
            r"expected float32 of shape \(.*100000000",
        ),
        (
            lambda: container.write(path, {"spec": spec | {"type": "os.system"}}, tensors),
            "unknown type",
        ),
        (lambda: container.write(path, {"spec": "/etc/passwd"}, tensors), "not a mapping"),
        (lambda: container.write(path, {"spec": spec}, {}), "is missing"),
        (path.unlink, "cannot read it"),
    ]:
        write()
        with pytest.raises(LoadError, match=f"{path.name}: .*{message}"):
            netspec.load(path)


CALLS = []


@netspec.register
class Holder(netspec.Serializable):
    def __init__(self):
        self.cleanup = lambda: CALLS.append(1)
        self.library = errno
        self.rng = None


def sequence(*items, **more):
    return {"kind": "object", "class": "tuple", "items": list(items), **more}


def iterator(cls, source):
    return {"kind": "iterator", "class": cls, "source": source, "position": None}


def generator(position):
    key = {"kind": "array", "tensor": "key#0"}
    inner = {"kind": "object", "class": "dict", "items": ["key", key, "pos", position]}
    state = {
        "kind": "object",
        "class": "dict",
        "items": ["bit_generator", "MT19937", "state", inner],
    }
    return {"kind": "generator", "class": "Generator", "state": state}


@pytest.mark.parametrize(
    "attributes",
    [
        {
            "cleanup": {"kind": "resource", "id": 0},
            "x": iterator("list_iterator", sequence({"kind": "same", "as": 0}, 0)),
        },
        {"library": {"kind": "object", "class": "module", "attributes": {"ENOSPC": 0}}},
        {"x": iterator("count", iterator("repeat", sequence(1)))},
        {
            "x": {
                "kind": "object",
                "class": "list",
                "column": {"of": "numbers", "tensor": "empty#1"},
            }
        },
        {"x": sequence(1, id=0), "y": {"kind": "same", "as": 0}},
        {"x": {"kind": "description", "spec": {"type": "MLP", "output_dim": 1, "input_shape": 1}}},
        {"x": {"kind": "Fraction", "value": [1, 0]}},
        {"rng": generator(-(2**30))},
        {"_init_arguments": 1},
    ],
    ids=range(9),
)
def test_a_crafted_file_calls_nothing_changes_nothing_and_ends(attributes, tmp_path):
    tensors = {"key#0": np.ones(624, np.uint32), "empty#1": np.ones((10**9, 0))}
    record = {"spec": {"type": "Holder"}, "own_names": ["Holder"]}
    container.write(
        tmp_path / "whole",
        record | {"models": {"": {"attributes": {"rng": generator(3)}}}},
        tensors,
    )
    assert netspec.load(tmp_path / "whole").rng.bit_generator.state["state"]["pos"] == 3
    container.write(
        tmp_path / "crafted", record | {"models": {"": {"attributes": attributes}}}, tensors
    )
    with pytest.raises(LoadError):
        netspec.load(tmp_path / "crafted")
    assert CALLS == []
    assert errno.ENOSPC == 28
