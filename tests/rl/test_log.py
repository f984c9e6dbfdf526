"""The progress line and its scalars."""

from netspec import rl


def test_a_logdir_may_be_in_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with rl.Log(1, "~/run") as log:
        log(1, loss=2)
    assert [event.parent for event in tmp_path.rglob("events.*")] == [tmp_path / "home/run"]
