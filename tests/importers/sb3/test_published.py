"""Published policies against their recorded outputs. The files are not part of the project, so these may skip."""

import json

import gymnasium as gym
import numpy as np
import pytest

import netspec
from tests.helpers import ROOT
from tests.importers.sb3_files import load_quietly

PEERS = ROOT.parent / "shared/peers"
EXPECTED = json.loads((PEERS / "expected.json").read_text()) if PEERS.exists() else {}
ZIPS = {name: entry for name, entry in EXPECTED.items() if entry["file"].endswith(".zip")}


def imported(entry, **options):
    """Any statistics lie beside the file."""
    return load_quietly(
        PEERS / entry["file"], assume_stock="imitation" in entry["repo"], **options
    )["policy"]


@pytest.mark.parametrize("name", ZIPS)
def test_a_published_policy_gives_its_recorded_outputs(name):
    entry = ZIPS[name]
    policy = imported(entry, action_mask=False)
    xs = entry["observations"]
    found = {"actions": [policy.act(x, deterministic=True) for x in xs]}
    flat = policy.observation_space.flatten_n(xs)
    if "q_values" in entry:
        found["q_values"] = policy.get_qvals(flat)
    else:
        info = policy.dist_info(flat[None] if entry["sequence"] else flat)
        found |= {
            "probabilities": info.get("prob"),
            "mean": info.get("mean"),
            "std": np.exp(info.get("log_std", 0)),
        }
    if "masks" in entry:
        masked = imported(entry, action_mask="legal")
        pairs = zip(xs, entry["masks"], strict=True)
        found["masked_actions"] = [
            masked.act({"observation": x, "legal": mask}, True) for x, mask in pairs
        ]
    for key in found.keys() & entry.keys():
        np.testing.assert_allclose(
            np.reshape(found[key], np.shape(entry[key])), entry[key], rtol=1e-5, atol=1e-4
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [name for name in ZIPS if "env" in ZIPS[name]])
def test_a_published_policy_comes_near_its_recorded_return(name):
    returns = netspec.rl.evaluate(gym.make(ZIPS[name]["env"]), imported(ZIPS[name]), 5, seed=0)
    # The cheetah falls in about one episode of eight, and rounding decides in which.
    average = np.median(returns) if "cheetah" in name else returns.mean()
    assert average == pytest.approx(ZIPS[name]["mean_return"], rel=0.1)
