"""What a file may replace, and file systems that lack something."""

import errno
import os
import stat
from pathlib import Path

import pytest

import netspec
from netspec.cli import main
from netspec.support.atomic import replacing

MODEL = netspec.MLP(1, input_shape=2, hidden_sizes=[], seed=0)


@pytest.mark.parametrize(
    "kind", [stat.S_IFIFO, stat.S_IFSOCK, stat.S_IFCHR], ids=["fifo", "socket", "device"]
)
def test_no_writer_replaces_a_special_file(tmp_path, kind, capsys):
    path = tmp_path / "checkpoint-000000001.safetensors"
    link = tmp_path / "link.png"
    try:
        os.mknod(path, kind | 0o600)
    except PermissionError:
        pytest.skip("this user cannot make one")
    link.symlink_to(path)
    for write in (
        lambda: netspec.save(MODEL, path),
        lambda: netspec.save(MODEL, link),
        lambda: netspec.Checkpoints(tmp_path).save(1, model=MODEL),
    ):
        with pytest.raises(netspec.NetspecError, match="is a pipe, a device or a socket"):
            write()
    with pytest.raises(netspec.NetspecError, match="not a directory"):
        netspec.export_saved_model(MODEL, path)
    netspec.save(MODEL, tmp_path / "model")
    assert main(["plot", str(tmp_path / "model"), "-o", str(link)]) == 1
    assert "link.png is a pipe" in capsys.readouterr().err
    assert (stat.S_IFMT(link.stat().st_mode), len(list(tmp_path.iterdir()))) == (kind, 3)


def test_a_pipe_with_no_name_and_a_directory_are_refused(tmp_path):
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"), pytest.raises(netspec.NetspecError, match="is a pipe"):
        netspec.save(MODEL, f"/dev/fd/{writing}")
    with pytest.raises(IsADirectoryError) as caught:
        netspec.save(MODEL, tmp_path)
    assert caught.value.filename == str(tmp_path)


@pytest.fixture
def write_while_failing(tmp_path, monkeypatch):
    def write(step, number):
        def fail(*_):
            raise OSError(number, os.strerror(number))

        (tmp_path / "file").write_text("old")
        if step == "chmod":
            monkeypatch.setattr(Path, "chmod", fail)
        else:
            monkeypatch.setattr(
                os,
                "fsync",
                lambda fd: stat.S_ISDIR(os.fstat(fd).st_mode) == (step == "directory") and fail(),
            )
        monkeypatch.setenv("HOME", str(tmp_path))
        with replacing("~/file") as draft:
            draft.write_text("new")

    return write


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EPERM])
@pytest.mark.parametrize("step", ["file", "chmod", "directory"])
def test_a_step_that_the_file_system_lacks_is_left_out(write_while_failing, tmp_path, step, number):
    write_while_failing(step, number)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("number", [errno.EIO, errno.ENOSPC])
@pytest.mark.parametrize("step", ["file", "chmod"])
def test_a_real_error_raises_and_keeps_the_old_file(write_while_failing, tmp_path, step, number):
    with pytest.raises(OSError, match=os.strerror(number)):
        write_while_failing(step, number)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_real_error_once_the_file_is_in_place_warns(write_while_failing, tmp_path):
    with pytest.warns(UserWarning, match="file is written, but may not survive a crash"):
        write_while_failing("directory", errno.EIO)
    assert (tmp_path / "file").read_text() == "new"


@pytest.fixture
def open_files(monkeypatch):
    """As on Windows, a path in this dict cannot be deleted or moved, for that many attempts."""
    attempts = {}

    def refusing(real):
        def call(*paths, **options):
            for path in map(Path, paths):
                if attempts.get(path):
                    attempts[path] -= 1
                    raise PermissionError(errno.EACCES, "Access is denied", str(paths[0]))
            return real(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", refusing(os.replace))
    monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))
    return attempts


def test_an_old_checkpoint_that_is_open_goes_at_a_later_save(tmp_path, open_files):
    checkpoints = netspec.Checkpoints(tmp_path, keep=1)
    open_files[checkpoints.save(1, x=1)] = 2
    for step, kept in [(2, [1, 2]), (3, [1, 3]), (4, [4])]:
        checkpoints.save(step, x=step)
        assert checkpoints.steps == kept


def test_a_save_waits_for_readers_of_what_it_replaces_or_sets_aside(tmp_path, open_files):
    checkpoints = netspec.Checkpoints(tmp_path, overwrite=True)
    open_files.update({checkpoints.save(step, x="old"): 3 for step in (1, 2)})
    checkpoints.save(1, x="new")
    assert checkpoints.restore()["x"] == "new"
    assert not any(open_files.values())


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, open_files, monkeypatch):
    monkeypatch.setattr("netspec.support.atomic._PATIENCE_SECONDS", 0.02)
    path = tmp_path / "model"
    path.write_text("old")
    open_files[path] = 10**9
    with pytest.raises(PermissionError, match="Another program keeps the file open") as caught:
        netspec.save(MODEL, path)
    assert caught.value.filename == str(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
