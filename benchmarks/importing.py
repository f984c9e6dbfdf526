"""A new process opens a PPO zip and acts: 17-64-64-6, with its critic and `VecNormalize` statistics."""

import tempfile
from collections.abc import Iterator
from functools import partial

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.measure import Row, new_process, peak_megabytes, seconds
from benchmarks.peers import WITHOUT_TENSORFLOW, Spaces


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        model, statistics = f"{directory}/model.zip", f"{directory}/vecnormalize.pkl"
        env = VecNormalize(DummyVecEnv([Spaces]))
        PPO("MlpPolicy", env, device="cpu").save(model)
        env.save(statistics)
        programs = [
            f"import netspec; netspec.load_sb3({model!r}, {statistics!r})['policy'].act([0.0] * 17)",
            f"{WITHOUT_TENSORFLOW}; import pickle, numpy; from stable_baselines3 import PPO\n"
            f"observation = pickle.load(open({statistics!r}, 'rb')).normalize_obs(numpy.zeros(17))\n"
            f"PPO.load({model!r}, device='cpu').predict(observation)",
        ]
        work = "new process: import, open an SB3 zip, first action"
        yield Row(
            work,
            "SB3",
            *seconds(*(partial(new_process, code) for code in programs), rounds=3),
            faster=8,
        )
        yield Row(work, "SB3", *map(peak_megabytes, programs), faster=4, unit="MB")
