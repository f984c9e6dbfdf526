"""`netspec run`: the environment that a file names, and videos."""

import os
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence

import netspec
from tests.cli.inputs import piped
from tests.helpers import ROOT

CARTPOLE = ROOT / "examples/specs/cartpole.yaml"


class Lamp(gym.Env):
    """Its red shows the time, and its green the sum of the actions. Drawing uses up a random number."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = gym.spaces.Box(-1, 1, (4,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.total = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.time = self.time + 1
        self.total = self.total + int(action)
        return np.zeros(4, np.float32), 1000 * action + self.np_random.random(), False, False, {}

    def render(self):
        self.np_random.random()
        return np.full((120, 160, 3), [10 * self.time % 256, 10 * self.total % 256, 0], np.uint8)


@pytest.fixture(autouse=True)
def lamp(monkeypatch):
    monkeypatch.setitem(gym.registry, "Lamp-v0", gym.envs.registration.EnvSpec("Lamp-v0", Lamp))


def test_build_records_the_id_and_run_uses_it(command):
    command("build", CARTPOLE, "-o", "a")
    command("build", CARTPOLE, "-o", "b", "--set", "env_spec=Lamp-v0")
    assert [netspec.read_metadata(x) for x in "ab"] == [
        {"env_id": "CartPole-v1"},
        {"env_id": "Lamp-v0"},
    ]
    short = ["--episodes", 1, "--max-steps", 5]
    assert (
        command("run", "a", *short)
        == command("run", CARTPOLE, *short)
        == "mean return 5.0 ± 0.0 over 1 episodes\n"
    )
    assert (
        command("run", "b", *short)
        != command("run", "b", "--env", "CartPole-v1", *short)
        == command("run", "a", *short)
    )
    command("build", ROOT / "examples/specs/recurrent_categorical.yaml", "-o", "a")
    assert netspec.read_metadata("a") == {}
    assert "--env" in command("run", "a", status=1)


def test_metadata_is_kept_by_build_and_shown_harmlessly(command):
    metadata = {"\x1b[2J\n": ["é\x9b\u202e\x07\ud800"]}
    netspec.save(netspec.build(CARTPOLE), "a", metadata)
    command("build", "a", "-o", "a")
    with piped([Path("a").read_bytes()]) as pipe:
        command("build", pipe, "-o", "b")
    assert netspec.read_metadata("b") == metadata
    assert command("summary", "b").splitlines()[-1] == r'  \x1b[2J\n: ["é\x9b\u202e\u0007\ud800"]'


@pytest.mark.parametrize(
    "env_id",
    [None, 3, [":"], {"id": "x"}, "", "\x1b[2J", "mine:A-v0", "A-v" + "9" * 5000],
    ids=lambda x: repr(x)[:12],
)
def test_a_stored_id_is_only_looked_up(command, monkeypatch, tmp_path, env_id):
    Path("mine.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    netspec.save(netspec.build(CARTPOLE), "a", {"env_id": env_id})
    error = command("run", "a", status=1)
    assert error.startswith("error: a: metadata.env_id: ")
    assert error.strip().isprintable()
    assert "mine" not in sys.modules
    command("run", "a", "--env", "CartPole-v1", "--episodes", 1)


RUN = ["run", CARTPOLE, "--env", "Lamp-v0", "--set", "seed=0", "--episodes", 1, "--max-steps", 20]


def test_a_video_shows_the_first_episode_and_changes_no_result(command):
    result = command(*RUN)
    assert command(*RUN, "--video", "a.gif") == result
    with Image.open("a.gif") as gif:
        assert gif.size == (160, 120)
        assert gif.info["duration"] == 100
        colors = [frame.convert("RGB").getpixel((5, 5)) for frame in ImageSequence.Iterator(gif)]
    assert [red for red, _, _ in colors] == list(range(0, 210, 10))
    assert colors[-1][1] == 10 * (float(result.split()[2]) // 1000)


def test_a_long_video_is_not_held_in_memory(command, monkeypatch):
    monkeypatch.setattr(
        Lamp,
        "render",
        lambda self: self.np_random.integers(256, size=(120, 160, 3), dtype=np.uint8),
    )
    command("build", CARTPOLE, "-o", "a", "--set", "env_spec=Lamp-v0")
    peaks = []
    for steps in (10, 400):
        tracemalloc.start()
        command("run", "a", "--episodes", 1, "--video", f"{steps}.gif", "--max-steps", steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < os.path.getsize("400.gif") / 5


def test_a_video_that_fails_leaves_the_old_file(command, monkeypatch):
    command("build", CARTPOLE, "-o", "a.gif")
    before = Path("a.gif").read_bytes()
    draw = Lamp.render
    assert "is the input" in command("run", "a.gif", "--video", "./a.gif", status=1)
    assert "end in .gif" in command(*RUN, "--video", "a.mp4", status=1)
    monkeypatch.setattr(Lamp, "render", lambda self: draw(self) if self.time < 3 else None)
    assert "cannot render 'Lamp-v0'" in command(*RUN, "--video", "a.gif", status=1)
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert "pip install" in command("run", CARTPOLE, "--episodes", 1, "--video", "a.gif", status=1)
    monkeypatch.setattr(Lamp, "metadata", {"render_modes": []})
    assert "no render mode" in command(*RUN, "--video", "a.gif", status=1)
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "pip install pillow" in command(*RUN, "--video", "a.gif", status=1)
    assert os.listdir() == ["a.gif"]
    assert Path("a.gif").read_bytes() == before


def test_a_classic_task_is_recorded(command):
    pytest.importorskip("pygame")
    result = command("run", CARTPOLE, "--episodes", 1, "--video", "a.gif")
    with Image.open("a.gif") as gif:
        assert gif.size == (600, 400)
        assert gif.n_frames == float(result.split()[2]) + 1
