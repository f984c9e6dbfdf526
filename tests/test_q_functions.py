import numpy as np
import pytest

from netspec import EnvSpec, NetspecError, SpecError
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction
from netspec.spaces import Discrete
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize


@pytest.mark.parametrize("hidden_sizes", [(), (4, 5)])
@pytest.mark.parametrize("merge", range(-4, 4))
@pytest.mark.parametrize("bn", [False, True])
def test_the_value_depends_on_the_action_wherever_it_joins(hidden_sizes, merge, bn):
    critic = ContinuousMLPQFunction(
        BOX, hidden_sizes=hidden_sizes, hidden_nonlinearity="tanh", action_merge_layer=merge, bn=bn, seed=0
    )
    x, actions = normal(3, 3), normal(3, 2)
    assert (critic.get_qval(x, actions) != critic.get_qval(x, -actions)).all()
    rows = [shape[0] for shape in critic.get_param_shapes(regularizable=True)]
    assert rows == [n + 2 * (i == merge % len(rows)) for i, n in enumerate((3, *hidden_sizes))]


@pytest.mark.parametrize(("mode", "center"), [("mean", np.mean), ("max", np.max), ("naive", lambda a, **_: 0)])
def test_dueling(mode, center):
    critic = randomize(
        DiscreteMLPQFunction(EnvSpec(BOX.observation_space, Discrete(4, start=2)), hidden_sizes=[], dueling=mode)
    )
    p, x = critic.get_param_dict(), normal(5, 3)
    advantages = x @ p["advantage/W"] + p["advantage/b"]
    expected = x @ p["value/W"] + p["value/b"] + advantages - center(advantages, axis=1, keepdims=True)
    assert_close([critic.get_qvals(x), critic.get_qvals_sym(x)], [expected] * 2)
    assert_equal([critic.get_actions(x), critic.act(x[0])], [expected.argmax(1) + 2, expected[0].argmax() + 2])
    assert_close(critic.get_qval(x, critic.get_actions(x)), expected.max(1))


def test_wrong_spaces_and_shapes_are_named():
    with pytest.raises(SpecError, match="needs a Box action space"):
        ContinuousMLPQFunction(CHOICE)
    with pytest.raises(NetspecError, match="same leading axes"):
        ContinuousMLPQFunction(BOX).get_qval(normal(2, 3), normal(3, 2))
    with pytest.raises(NetspecError, match="an action for each"):
        DiscreteMLPQFunction(CHOICE).get_qval(normal(2, 3), [0])
