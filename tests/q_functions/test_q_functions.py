import numpy as np
import pytest

from netspec import EnvSpec, NetspecError, SpecError, rl
from netspec.engine.signatures import signatures_of
from netspec.q_functions import ContinuousMLPQFunction, DiscreteMLPQFunction
from netspec.spaces import Discrete
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal, randomize


@pytest.mark.parametrize("hidden_sizes", [(), (4, 5)])
@pytest.mark.parametrize("merge", range(-4, 4))
@pytest.mark.parametrize("bn", [False, True])
def test_the_value_depends_on_the_action_wherever_it_joins(hidden_sizes, merge, bn):
    critic = ContinuousMLPQFunction(
        BOX,
        hidden_sizes=hidden_sizes,
        hidden_nonlinearity="tanh",
        action_merge_layer=merge,
        bn=bn,
        seed=0,
    )
    x = normal(3, 3)
    actions = normal(3, 2)
    assert (critic.get_qval(x, actions) != critic.get_qval(x, -actions)).all()
    rows = [shape[0] for shape in critic.get_param_shapes(regularizable=True)]
    assert rows == [n + 2 * (i == merge % len(rows)) for i, n in enumerate((3, *hidden_sizes))]


@pytest.mark.parametrize(
    ("mode", "center"), [("mean", np.mean), ("max", np.max), ("naive", lambda a, **_: 0)]
)
def test_dueling(mode, center):
    critic = randomize(
        DiscreteMLPQFunction(
            EnvSpec(BOX.observation_space, Discrete(4, start=2)), hidden_sizes=[], dueling=mode
        )
    )
    p = critic.get_param_dict()
    x = normal(5, 3)
    advantages = x @ p["advantage/W"] + p["advantage/b"]
    expected = (
        x @ p["value/W"] + p["value/b"] + advantages - center(advantages, axis=1, keepdims=True)
    )
    assert_close([critic.get_qvals(x), critic.get_qvals_sym(x)], [expected] * 2)
    assert_equal(
        [critic.get_actions(x), critic.act(x[0])],
        [expected.argmax(1) + 2, expected[0].argmax() + 2],
    )
    assert_close(critic.get_qval(x, critic.get_actions(x)), expected.max(1))


def test_wrong_spaces_and_shapes_are_named():
    with pytest.raises(SpecError, match="needs a Box action space"):
        ContinuousMLPQFunction(CHOICE)
    with pytest.raises(NetspecError, match="same leading axes"):
        ContinuousMLPQFunction(BOX).get_qval(normal(2, 3), normal(3, 2))
    with pytest.raises(NetspecError, match="an action for each"):
        DiscreteMLPQFunction(CHOICE).get_qval(normal(2, 3), [0])


def dense(size, **options):
    return {"type": "dense", "num_units": size, **options}


@pytest.mark.parametrize(
    ("mode", "center"), [("mean", np.mean), ("max", np.max), ("naive", lambda a, **_: 0)]
)
def test_dueling_quantiles(mode, center):
    env_spec = EnvSpec(BOX.observation_space, Discrete(4, start=2))
    critic = randomize(
        DiscreteMLPQFunction(env_spec, hidden_sizes=[], dueling=mode, num_quantiles=3)
    )
    p = critic.get_param_dict()
    x = normal(5, 3)
    actions = np.array([2, 5, 3, 3, 4])
    advantages = (x @ p["advantage/W"] + p["advantage/b"]).reshape(5, 4, 3)
    expected = (
        (x @ p["value/W"] + p["value/b"])[:, None]
        + advantages
        - center(advantages, axis=1, keepdims=True)
    )
    taken = expected[range(5), actions - 2]
    assert_close([critic.get_quantiles(x), critic.get_quantiles_sym(x)], [expected] * 2)
    assert_close(
        [critic.get_quantiles(x, actions), critic.get_quantiles_sym(x, actions)], [taken] * 2
    )
    assert_close(
        [critic.get_qvals(x), critic.get_qval(x, actions)], [expected.mean(2), taken.mean(1)]
    )
    named = signatures_of(critic)["predict"].function(p, [x], {}, None)[0]
    assert_close(
        named,
        {"q": expected.mean(2), "action": expected.mean(2).argmax(1) + 2, "quantiles": expected},
    )


def test_a_q_network_takes_the_action_joined_or_apart():
    inputs = [{"type": "input", "name": name} for name in ("observations", "actions")]
    apart = [*inputs, {"type": "concat", "incoming": ["actions", "observations"]}]
    x = normal(5, 3)
    actions = normal(5, 2, seed=1)
    for first, joined in (([], [x, actions]), (apart, [actions, x])):
        critic = randomize(
            ContinuousMLPQFunction(BOX, q_network=[*first, dense(4)], num_quantiles=4)
        )
        W, b = (p := critic.get_param_dict()).values()
        expected = np.hstack(joined) @ W + b
        assert_close(
            [critic.get_quantiles(x, actions), critic.get_quantiles_sym(x, actions)], [expected] * 2
        )
        assert_close(critic.get_qval(x, actions), expected.mean(1))
        named = signatures_of(critic)["predict"].function(p, [x, actions], {}, None)[0]
        assert_close(named, {"q": expected.mean(1), "quantiles": expected})


@pytest.mark.parametrize("dueling", [None, "max"])
@pytest.mark.parametrize("q_network", [None, [dense(5, nonlinearity="tanh"), dense(12)]])
def test_pop_art_keeps_the_quantiles(dueling, q_network):
    options = {
        "dueling": dueling,
        "q_network": q_network,
        "num_quantiles": 3,
        "normalize_outputs": True,
    }
    critic = DiscreteMLPQFunction(EnvSpec(BOX.observation_space, Discrete(4)), seed=0, **options)
    x = normal(5, 3)
    before = critic.get_quantiles(x)
    rl.PopArt().update([1.0, 7.0], critic)
    assert_close([critic.get_quantiles(x), critic.output_scale_sym()], [before, 3.0], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"q_network": [dense(1)], "bn": True}, "no effect when q_network"),
        ({"q_network": [dense(1)], "hidden_sizes": [3]}, "no effect when q_network"),
        (
            {"q_network": [dense(1)], "num_quantiles": 2},
            r"q_network: expected an output of shape \(None, 2\)",
        ),
        ({"q_network": [{"type": "input", "name": "actions"}, dense(1)]}, "two inputs named"),
        ({"q_network": [dense(1, b=None)], "normalize_outputs": True}, "plain dense layer"),
        (
            {"q_network": [{"type": "gru", "num_units": 1}]},
            "q_network: a critic's network cannot be recurrent",
        ),
        ({}, "build it with num_quantiles"),
    ],
)
def test_what_a_critic_cannot_do_is_named(options, message):
    with pytest.raises(NetspecError, match=message):
        ContinuousMLPQFunction(BOX, **options).get_quantiles(normal(1, 3), normal(1, 2))
