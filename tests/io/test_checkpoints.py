"""A directory of checkpoints: which files are written, kept, skipped and waited for."""

import os
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import netspec
from netspec import MLP, Checkpoints, LoadError, NetspecError
from netspec.core.formats import FORMAT_VERSION
from netspec.io import container
from tests.helpers import assert_equal, randomize


def model(seed=0):
    return randomize(MLP(1, input_shape=2), seed)


def test_the_newest_whole_checkpoint_is_restored_and_old_ones_go(tmp_path):
    checkpoints = Checkpoints(tmp_path / "new" / "run", keep=3)
    data = {"best": -np.inf, "seen": [np.arange(2), np.float32(1), "a", None]}
    paths = [checkpoints.save(step, model=model(step), data=data) for step in (1, 2, 9, 10)]
    assert checkpoints.steps == [2, 9, 10]
    paths[-1].write_bytes(paths[-1].read_bytes()[:-1])
    with pytest.warns(UserWarning, match="skipped a damaged checkpoint: .*000010"):
        restored = checkpoints.restore()
    assert restored.step == 9
    assert repr(restored["data"]) == repr(data)
    assert_equal(restored["model"].get_param_values(), model(9).get_param_values())
    assert checkpoints.restore(step=2, model=model()).step == 2


def test_a_new_run_cannot_hide_behind_an_old_one(tmp_path):
    old = Checkpoints(tmp_path).save(900, run="old").read_bytes()
    with pytest.raises(NetspecError, match="holds step 900.*overwrite=True"):
        Checkpoints(tmp_path).save(1, run="new")
    assert Checkpoints(tmp_path).steps == [900]
    Checkpoints(tmp_path, overwrite=True).save(1, run="new")
    assert Checkpoints(tmp_path).restore()["run"] == "new"
    assert [path.read_bytes() for path in tmp_path.glob("superseded-*/*")] == [old]
    Checkpoints(tmp_path).save(2, run="above all others")
    assert Checkpoints(tmp_path).steps == [1, 2]


def test_a_run_that_went_back_to_an_earlier_step_is_the_one_that_is_restored(tmp_path):
    for step in (1, 5):
        Checkpoints(tmp_path).save(step, branch="first")
    checkpoints = Checkpoints(tmp_path)
    checkpoints.restore(step=1)
    checkpoints.save(2, branch="second")
    restored = Checkpoints(tmp_path).restore()
    assert restored.step == 2
    assert restored["branch"] == "second"


def test_a_flipped_bit_in_the_format_version_is_damage(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, it=1)
    path = checkpoints.save(2, it=2)
    version = f'format_version\\":{FORMAT_VERSION}'.encode()
    path.write_bytes(path.read_bytes().replace(version, version[:-1] + bytes([version[-1] ^ 4])))
    with pytest.warns(UserWarning, match="skipped a damaged checkpoint"):
        assert checkpoints.restore()["it"] == 1


def test_a_run_does_not_start_over_beside_checkpoints_that_it_cannot_read(tmp_path):
    path = Checkpoints(tmp_path).save(1, model=model())
    path.write_bytes(b"")
    with (
        pytest.raises(LoadError, match="every checkpoint here is damaged"),
        pytest.warns(UserWarning),
    ):
        Checkpoints(tmp_path).restore_or_initialize(model=model())
    container.write(path, {"format_version": FORMAT_VERSION + 1}, {})
    with pytest.raises(LoadError, match="upgrade netspec"):
        Checkpoints(tmp_path).restore_or_initialize(model=model())


def test_waiting_for_another_writer(tmp_path):
    checkpoints = Checkpoints(tmp_path / "later")
    writer = threading.Timer(0.1, lambda: Checkpoints(tmp_path / "later").save(7, model=model()))
    writer.start()
    assert checkpoints.wait(timeout=30) == 7
    writer.join()
    with pytest.raises(TimeoutError, match="after step 7"):
        checkpoints.wait(timeout=0.1, after=7)


def test_a_checkpoint_with_nan_warns_and_displaces_no_other(tmp_path):
    checkpoints = Checkpoints(tmp_path, keep=1)
    trained = model()
    good = checkpoints.save(1, model=trained).read_bytes()
    trained.get_params()[1].assign(np.full(32, np.nan))
    for step, objects in [
        (1, {"model": trained}),
        (2, {"model": trained}),
        (3, {"model": tf.Variable(np.nan)}),
    ]:
        with pytest.warns(UserWarning, match=f"at step {step}, 'model' holds NaN"):
            checkpoints.save(step, objects)
    assert checkpoints.steps == [1, 2, 3]
    assert checkpoints._path(1).read_bytes() == good
    with pytest.warns(UserWarning, match="holds NaN.*earlier step"):
        assert np.isnan(checkpoints.restore(step=2)["model"].get_param_values()).sum() == 32


def test_only_netspec_s_own_files_are_removed(tmp_path):
    theirs = [
        tmp_path / "checkpoint-000000001.safetensors",
        tmp_path / ".netspec-my_notes" / "notes.txt",
    ]
    stale = tmp_path / ".netspec-abcdefgh" / "checkpoint-000000001.safetensors"
    for path in (*theirs, stale):
        path.parent.mkdir(exist_ok=True)
        safetensors.numpy.save_file({"w": np.ones(1)}, path)
        os.utime(path.parent, (0, 0))
    for step in (2, 3):
        Checkpoints(tmp_path, keep=1).save(step, model=model())
    assert Checkpoints(tmp_path).steps == [1, 3]
    assert [path.exists() for path in (*theirs, stale)] == [True, True, False]


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert Checkpoints("~/run").save(1, model=model()).parent == tmp_path / "home/run"
    netspec.save(model(), "~/model")
    assert_equal(
        netspec.load(Path("~/model")).get_param_values(),
        netspec.load("home/model").get_param_values(),
    )
    (tmp_path / "~/run").mkdir(parents=True)
    with pytest.warns(UserWarning, match="for the one in this directory, write './~/run'"):
        assert Checkpoints("~/run").steps == [1]
