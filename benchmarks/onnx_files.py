"""Importing an ONNX file, and acting with what was imported."""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

import netspec
from benchmarks.acting import OBSERVATION
from benchmarks.measure import ENV_SPEC, Row, seconds
from netspec.policies import GaussianMLPPolicy


def exported(path: str, hidden_sizes: list[int]) -> netspec.MLP:
    network = netspec.MLP(6, input_shape=17, hidden_sizes=hidden_sizes)
    netspec.export_onnx(network, path)
    return network


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        small, large, tiny = (f"{folder}/{name}.onnx" for name in ("small", "large", "tiny"))
        exported(small, [360] * 3)  # 1.1 MB
        exported(large, [360] * 21)  # 10.4 MB
        times = seconds(partial(netspec.load_onnx, small), partial(netspec.load_onnx, large))
        yield Row("import an ONNX file of 1 MB", "a budget of 1 s", times[0], 1, within=1)
        yield Row("import an ONNX file of 10 MB", "1 MB", times[1], times[0], within=12)

        networks = [exported(tiny, [64, 64]), netspec.load_onnx(tiny)]
    from_spec, imported = (GaussianMLPPolicy(ENV_SPEC, mean_network=x) for x in networks)
    times = seconds(*(partial(policy.act, OBSERVATION) for policy in (imported, from_spec)))
    yield Row("one action, an imported MLP", "the same from a spec", *times, within=1.05)
    row = np.asarray([OBSERVATION], np.float32)
    times = seconds(*(partial(network.predict, row) for network in networks[::-1]))
    yield Row("`predict`, an imported MLP", "the same from a spec", *times, within=1.05)
