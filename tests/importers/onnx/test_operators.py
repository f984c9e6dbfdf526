"""The `onnx` package's own cases: each either agrees or is refused, and none gives another value.

The cases pass weights, axes and shapes as inputs, where a policy stores them. So each runs twice: as
it is, and with all inputs but the first stored in the file.
"""

import functools
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import netspec
from netspec.importers.onnx.operators import OPERATORS
from tests.importers.onnx_files import predictions


@functools.cache
def cases():
    """Without the twins in which an operator is written out as its function."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in collect_testcases(None) if "expanded" not in case.name]


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def agrees(case, stored, path):
    """True if the import agrees, and False if it is refused. Anything else fails the test."""
    [(inputs, outputs), *_] = case.data_sets
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    feeds = {x.name: as_array(value) for x, value in zip(model.graph.input, inputs, strict=False)}
    if stored:
        if len(feeds) < 2 or not all(hasattr(value, "dtype") for value in feeds.values()):
            return False
        for name in list(feeds)[1:]:
            model.graph.initializer.append(numpy_helper.from_array(np.array(feeds.pop(name)), name))
    onnx.save(model, path)
    try:
        network = netspec.load_onnx(path)
    except netspec.LoadError:
        return False
    with np.errstate(all="ignore"):
        found = predictions(network, feeds)
    for declared, expected in zip(model.graph.output, map(as_array, outputs), strict=True):
        if declared.name not in network.interface.left_out:
            y = found[declared.name]
            assert y.shape in (expected.shape, (1, *expected.shape)), case.name  # it may gain rows
            np.testing.assert_allclose(
                y.reshape(expected.shape).astype(float), expected, 1e-3, 1e-6, err_msg=case.name
            )
    return True


def test_each_operator_of_the_table_agrees_on_a_case(tmp_path):
    missing = set(OPERATORS)
    for case in cases():
        [node, *_] = case.model.graph.node
        if node.op_type in missing and any(agrees(case, x, tmp_path / "x") for x in (True, False)):
            missing.remove(node.op_type)
    assert missing <= {"Not"}  # whose cases have opset 1


@pytest.mark.slow
def test_no_case_gives_another_value(tmp_path):
    agreed = [[agrees(case, x, tmp_path / "x") for x in (True, False)] for case in cases()]
    count = sum(map(any, agreed))
    print(f"{count} of {len(agreed)} cases agree, with onnx {onnx.__version__}")
    assert count > len(agreed) / 2
