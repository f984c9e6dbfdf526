"""Each copy holds one whole vector, whatever another thread is writing."""

import contextlib
import copy
import itertools
import pickle
import threading

import numpy as np
import pytest

import netspec
from netspec import rl
from netspec.spaces import Box
from tests.copies.routes import through_checkpoint, through_file


@contextlib.contextmanager
def meanwhile(work):
    stop = threading.Event()
    thread = threading.Thread(
        target=lambda: [
            work(i) for i in itertools.takewhile(lambda _: not stop.is_set(), itertools.count())
        ]
    )
    work(0)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


COPIES = [
    through_checkpoint,
    lambda x, _: pickle.loads(pickle.dumps(x)),
    lambda x, _: copy.deepcopy(x),
]


@pytest.mark.parametrize("route", [through_file, *COPIES])
@pytest.mark.parametrize("live", [False, True])
def test_while_another_thread_sets_the_parameters(route, live, tmp_path):
    members = [netspec.MLP(300, input_shape=600, hidden_sizes=[]) for _ in range(2)]
    model = (
        netspec.JointParameterized(members)
        if route in (through_file, through_checkpoint)
        else members[0]
    )
    size = len(model.get_param_values())
    if live:
        model.get_params()
    with meanwhile(lambda i: model.set_param_values(np.full(size, i, np.float32))):
        vectors = [route(model, tmp_path).get_param_values() for _ in range(12)]
        vectors += [model.get_param_values() for _ in range(12)]
    assert [np.ptp(vector) for vector in vectors] == [0] * 24
    assert len({vector[0] for vector in vectors}) > 1


@pytest.mark.parametrize("route", COPIES)
def test_while_another_thread_fills_a_buffer(route, tmp_path):
    buffer = rl.PrioritizedReplayBuffer(
        netspec.EnvSpec(Box(0, np.inf, (5000,)), Box(0, np.inf, (1,))), 20
    )
    with meanwhile(lambda i: buffer.add(np.full(5000, i), [i], i, np.full(5000, i), False)):
        batches = [route(buffer, tmp_path).sample(100) for _ in range(12)]
    for batch in batches:
        rows = np.column_stack(
            [batch[key] for key in ("observations", "actions", "rewards", "next_observations")]
        )
        assert not np.ptp(rows, axis=1).any()
