"""On a shuffled, padded set, attention learns what a flat MLP does not."""

import numpy as np
import pytest

import netspec
from netspec import ops
from tests.table import dense

SLOTS = 8
INPUTS = [
    {"type": "input", "name": "mask", "shape": [None, SLOTS]},
    {"type": "input", "name": "entities", "shape": [None, SLOTS, 2 * SLOTS + 1]},
]
ATTENTION = [
    dense(32, num_leading_axes=2),
    {
        "type": "block",
        "residual": True,
        "layers": [{"type": "attention", "num_heads": 2, "incoming": ["input", "mask"]}],
    },
    {"type": "reduce", "incoming": ["block_0", "mask"]},
    dense(1),
]
FLAT = [
    {"type": "flatten", "name": "flat"},
    {"type": "concat", "incoming": ["flat", "mask"]},
    *[dense(96, nonlinearity="relu")] * 2,
    dense(1),
]


def task(rows, rng):
    """From 2 to 8 entities in random slots. Each has a key, a value and the wanted key, whose value is the answer."""
    mask = rng.permuted(np.arange(SLOTS) < rng.integers(2, SLOTS + 1, (rows, 1)), axis=1)
    keys = np.eye(SLOTS)[rng.permuted(np.tile(np.arange(SLOTS), (rows, 1)), axis=1)]
    values = rng.normal(size=(rows, SLOTS, 1))
    chosen = (np.arange(rows), (rng.random(mask.shape) * mask).argmax(1))
    wanted = np.broadcast_to(keys[chosen][:, None], keys.shape)
    entities = np.concatenate([keys, values, wanted], -1) * mask[..., None]
    return [np.float32(array) for array in (entities, mask, values[chosen])]


def unexplained_variance(layers, seed):
    network = netspec.Network(INPUTS + layers, seed=seed)
    rng = np.random.default_rng(seed)

    def loss(params, batch):
        entities, mask, target = batch
        predictions = network.predict_sym({"entities": entities, "mask": mask}, params)
        return ops.mean(ops.square(predictions - target))

    optimizer = netspec.optimizers.FirstOrderOptimizer(
        max_epochs=6, batch_size=64, learning_rate=3e-3, seed=seed
    )
    optimizer.update_opt(loss, network)
    optimizer.optimize(task(12_800, rng))
    entities, mask, target = task(2_000, rng)
    predictions = network.predict({"entities": entities, "mask": mask})
    return np.mean((predictions - target) ** 2) / target.var()


@pytest.mark.slow
def test_attention_beats_a_flat_mlp():
    attention, flat = (unexplained_variance(layers, seed=0) for layers in (ATTENTION, FLAT))
    print(f"unexplained variance: attention {attention:.3f}, flat {flat:.3f}")
    assert attention < flat / 2
