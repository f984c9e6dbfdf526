"""A `~` in a path is the home directory."""

import pytest

import netspec


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "s.yaml").write_text("{type: MLP, output_dim: 1, name: a}")
    assert netspec.build("~/s.yaml").name == netspec.read_spec("~/s.yaml")["name"] == "a"


def test_a_tilde_is_refused_if_only_a_directory_of_that_name_has_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~/run").mkdir(parents=True)
    with pytest.raises(netspec.NetspecError, match="this directory has a './~/run'"):
        netspec.Checkpoints("~/run")
