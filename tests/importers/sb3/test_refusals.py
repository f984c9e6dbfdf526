"""What `load_sb3` will not guess, and what it warns of."""

import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

import netspec
from netspec import LoadError
from tests.helpers import assert_close
from tests.importers.sb3_files import TORQUES, VECTOR, load_quietly, make, rewrite, samples, saved


class Doubled(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class ReLU(nn.Tanh):
    """Not what its name says."""


class Narrow(ActorCriticPolicy):
    def __init__(self, *args, **options):
        super().__init__(*args, **options, net_arch=[5], activation_fn=nn.ELU)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features_extractor_class": Doubled}, "features extractor.*Doubled.*features_extractor="),
        ({"activation_fn": ReLU}, "activation.*test_refusals.ReLU.*pass that as activation"),
        ({"activation_fn": nn.PReLU}, "activation.*PReLU"),
        ({"activation_fn": lambda: nn.ELU(2.0)}, "activation.*lambda"),
        ({"activation_fn": functools.partial(nn.LeakyReLU, 0.3)}, "activation.*partial.*LeakyReLU"),
    ],
)
def test_custom_code_is_refused_by_name_even_on_the_users_word(options, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        netspec.load_sb3(saved(make("PPO", **options), tmp_path), assume_stock=True)


@pytest.mark.parametrize("by_value", [False, True])
def test_a_custom_class_needs_the_users_word_and_is_told_what_was_assumed(by_value, tmp_path):
    model = make(
        "PPO",
        VECTOR,
        TORQUES,
        type("Narrow", (Narrow,), {"__module__": "__main__"}) if by_value else Narrow,
    )
    with pytest.raises(
        LoadError, match=r"policy class, \S+\.Narrow,.*assume_stock.*read_state_dict"
    ):
        netspec.load_sb3(path := saved(model, tmp_path))
    with pytest.warns(UserWarning, match="the activation tanh; else pass activation"):
        netspec.load_sb3(path, assume_stock=True)
    policy = load_quietly(path, assume_stock=True, activation="elu")["policy"]
    xs = np.stack(samples(VECTOR))
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


@pytest.mark.parametrize("given", ["LeakyReLU", "leaky_relu", nn.LeakyReLU])
def test_a_given_activation_has_pytorchs_meaning_and_overrides_aloud(given, tmp_path):
    model = make("PPO", VECTOR, TORQUES, activation_fn=nn.LeakyReLU)
    xs = np.stack(samples(VECTOR))
    model.policy_kwargs["activation_fn"] = nn.ELU
    with pytest.warns(UserWarning, match="trained with .*ELU, but activation"):
        policy = netspec.load_sb3(saved(model, tmp_path), activation=given)["policy"]
    assert_close(
        np.stack([policy.act(x, True) for x in xs]), model.predict(xs, deterministic=True)[0]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda x: x | {"features_extractor.norm.running_mean": torch.ones(5)},
            "no place.*running_mean",
        ),
        (
            lambda x: x | {"mlp_extractor.policy_net.1.weight": torch.ones(64)},
            "no place.*policy_net.1.weight",
        ),
        (lambda x: x | {"action_net.weight": torch.ones(4, 63)}, "'action_net' does not fit"),
        (lambda x: x | {"action_net.bias": torch.ones(3)}, "bias of 'action_net' does not fit"),
        (
            lambda x: x | {"value_net.bias": torch.tensor([np.nan])},
            "'value_net.bias' is not finite",
        ),
        (lambda x: x | {"value_net.bias": "text"}, "'value_net.bias' should be a tensor"),
        (
            lambda x: {key: y for key, y in x.items() if key != "action_net.weight"},
            "'action_net.weight' is missing",
        ),
        (
            lambda x: {key: y for key, y in x.items() if key != "action_net.bias"},
            "'action_net.bias' is missing",
        ),
        (lambda x: {"encoder.weight": torch.ones(1)}, "no algorithm"),
        (lambda x: [1], "no state dict"),
    ],
)
def test_every_tensor_must_find_its_place(change, message, tmp_path):
    with pytest.raises(LoadError, match=message):
        netspec.load_sb3(rewrite(saved(make("PPO"), tmp_path), change), assume_stock=True)


def test_a_mask_needs_a_maskable_policy_and_a_free_name(tmp_path):
    with pytest.raises(LoadError, match="action_mask is for MaskablePPO"):
        netspec.load_sb3(saved(make("PPO"), tmp_path), action_mask="legal")
    model = make(
        "MaskablePPO", spaces.Dict({"legal": spaces.MultiBinary(4)}), policy="MultiInputPolicy"
    )
    with pytest.raises(LoadError, match="reads a part 'legal' already"):
        netspec.load_sb3(saved(model, tmp_path), action_mask="legal")
    model = make(
        "MaskablePPO",
        spaces.Dict({"action_mask": spaces.MultiBinary(4)}),
        policy="MultiInputPolicy",
    )
    policy = netspec.load_sb3(saved(model, tmp_path))["policy"]
    actions = [policy.act({"action_mask": np.ones(4), "legal_actions": x}) for x in np.eye(4)]
    assert actions == [0, 1, 2, 3]
