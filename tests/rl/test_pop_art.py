"""Pop-Art on both critics."""

import pickle

import numpy as np
import pytest

from netspec import NetspecError, rl
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction
from tests.helpers import BOX, CHOICE, assert_close, normal


@pytest.mark.parametrize(
    ("critic", "actions"),
    [
        (ContinuousMLPQFunction(BOX, normalize_outputs=True), normal(6, 2)),
        (DiscreteMLPQFunction(CHOICE, dueling="max", normalize_outputs=True), np.arange(6) % 4),
    ],
)
def test_pop_art_tracks_the_targets_and_keeps_the_values(critic, actions):
    target = critic.clone()
    xs = normal(6, 3)
    targets = 30 * normal(3, 50).astype(float) + [[100], [0], [-50]]
    before = critic.get_qval(xs, actions)
    pop_art = pickle.loads(pickle.dumps(rl.PopArt(rate=0.4)))
    for part in targets:
        pop_art.update(part, critic, target)
    weights = np.repeat([0.3, 0.3, 0.4], 50)
    mean = np.average(targets.ravel(), weights=weights)
    assert_close(
        [critic.get_param_dict()["output_normalizer/mean"][0], target.output_scale_sym()],
        [mean, np.sqrt(np.average((targets.ravel() - mean) ** 2, weights=weights))],
    )
    assert_close(
        [critic.get_qval(xs, actions), target.get_qval_sym(xs, actions)], [before] * 2, 1e-4
    )
    with pytest.raises(NetspecError, match="normalize_outputs=True"):
        pop_art.update(targets, critic, ContinuousMLPQFunction(BOX))
