"""A new process opens a PPO zip and acts: 17-64-64-6, with a critic and `VecNormalize`."""

import tempfile
from collections.abc import Iterator

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.measure import Row, peak_megabytes, process_seconds
from benchmarks.peers import WITHOUT_TENSORFLOW, Spaces


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        model = f"{directory}/model.zip"
        statistics = f"{directory}/vecnormalize.pkl"
        env = VecNormalize(DummyVecEnv([Spaces]))
        PPO("MlpPolicy", env, device="cpu").save(model)
        env.save(statistics)
        our_program = (
            f"import netspec\nnetspec.load_sb3({model!r}, {statistics!r})['policy'].act([0.0] * 17)"
        )
        their_program = (
            f"{WITHOUT_TENSORFLOW}; import pickle, numpy; from stable_baselines3 import PPO\n"
            f"normalizer = pickle.load(open({statistics!r}, 'rb'))\n"
            "observation = normalizer.normalize_obs(numpy.zeros(17))\n"
            f"PPO.load({model!r}, device='cpu').predict(observation)"
        )
        programs = [our_program, their_program]
        work = "new process: import, open an SB3 zip, first action"
        yield Row(work, "SB3", *process_seconds(*programs, rounds=3), faster=8)
        yield Row(work, "SB3", *map(peak_megabytes, programs), faster=4, unit="MB")
