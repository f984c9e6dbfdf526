"""A features extractor of the user's own, against the installed stable-baselines3."""

import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

import netspec
from netspec import LoadError, SpecError
from tests.helpers import assert_equal, run_python
from tests.importers.sb3.cases import BITS, FAR, LSTM, SEVERAL, SMALL
from tests.importers.sb3.checks import check, close
from tests.importers.sb3_files import CHOICE, TORQUES, make, normalized_env, samples, saved, write

PIXELS = spaces.Box(0, 255, (6, 7, 3), "uint8")
PARTS = spaces.Dict(camera=PIXELS, far=FAR, choice=CHOICE, several=SEVERAL, bits=BITS, unread=BITS)


class Residual(BaseFeaturesExtractor):
    def __init__(self, observation_space, width=6):
        super().__init__(observation_space, width)
        self.first = nn.Linear(5, width)
        self.block = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, width))

    def forward(self, observations):
        x = self.first(observations / 10)
        return x + self.block(x).tanh()


class Camera(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 2 * 4 * 5)
        self.conv = nn.Conv2d(3, 2, 3)

    def forward(self, observations):
        return self.conv(observations).relu().flatten(1)


class Joined(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 40 + 5 + 4 + 9 + 3)
        self.camera = Camera(observation_space)

    def forward(self, parts):
        others = [parts[key].flatten(1) for key in ("several", "far", "bits", "choice")]
        return torch.cat([*others, self.camera(parts["camera"])], 1).sin()


class Squared(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 5)

    def forward(self, observations):
        return (observations / 20) ** 2


UNSHARED = {"share_features_extractor": False}


def made(algorithm, extractor, observed, acted, **options):
    model = make(algorithm, observed, acted, features_extractor_class=extractor, **SMALL, **options)
    model.policy.set_training_mode(False)
    for name, buffer in model.policy.named_buffers():
        buffer += torch.rand(buffer.shape) if "running" in name else 1
    return model


@pytest.mark.parametrize(
    ("algorithm", "extractor", "observed", "acted", "options"),
    [
        ("PPO", Residual, FAR, TORQUES, {}),
        ("PPO", Camera, PIXELS, CHOICE, UNSHARED),
        ("A2C", Squared, FAR, CHOICE, {}),
        ("SAC", Residual, FAR, TORQUES, UNSHARED),
        ("TD3", Residual, FAR, TORQUES, {"share_features_extractor": True}),
        ("DQN", Joined, PARTS, CHOICE, {"policy": "MultiInputPolicy"}),
        ("RecurrentPPO", Camera, PIXELS, CHOICE, LSTM),
    ],
)
def test_each_model_gets_its_own_weights(algorithm, extractor, observed, acted, options, tmp_path):
    model = made(algorithm, extractor, observed, acted, **options)
    given = extractor(observed)
    before = {key: x.clone().numpy() for key, x in given.state_dict().items()}
    models = netspec.load_sb3(saved(model, tmp_path), features_extractor=given)
    check(model, models, samples(observed))
    assert_equal({key: x.numpy() for key, x in given.state_dict().items()}, before)


def test_statistics_come_first_and_the_result_needs_no_pytorch(tmp_path):
    env = normalized_env(FAR, TORQUES, clip_obs=1.0)
    model = made("PPO", Residual, FAR, TORQUES, env=env)
    statistics = write(env, tmp_path / "statistics.pkl")
    models = netspec.load_sb3(saved(model, tmp_path), statistics, features_extractor=Residual(FAR))
    check(model, models, samples(FAR), env.normalize_obs)
    netspec.save(models["policy"], tmp_path / "policy")
    code = """
        import sys
        sys.modules.update(torch=None, onnx=None)
        import netspec
        print(*netspec.load(sys.argv[1]).act([20] * 5, deterministic=True))
    """
    action = [float(word) for word in run_python(code, tmp_path / "policy").split()]
    close(action, models["policy"].act([20] * 5, deterministic=True))


@pytest.mark.parametrize(
    ("extractor", "error", "message"),
    [
        (Residual(FAR, width=7), LoadError, "pi_features_extractor.*size mismatch for first"),
        (Squared(FAR), LoadError, "Unexpected key.*first.weight"),
        (Residual, SpecError, "features_extractor: expected an instance"),
    ],
)
def test_an_extractor_that_does_not_fit_is_refused(extractor, error, message, tmp_path):
    path = saved(made("PPO", Residual, FAR, TORQUES), tmp_path)
    with pytest.raises(error, match=message):
        netspec.load_sb3(path, features_extractor=extractor)
