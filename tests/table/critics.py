"""A row for each critic."""

from tests.table.parts import BOX, MIXED, TRUNK, dense, policy, with_mask

TWO_INPUTS = [
    {"type": "input", "name": "actions"},
    {"type": "input", "name": "observations"},
    dense(2, name="h", nonlinearity="tanh"),
    {"type": "product", "incoming": ["h", "actions"]},
    dense(3),
]

CRITICS = {
    "value": policy(
        "MLPValueFunction",
        BOX,
        hidden_sizes=[4],
        normalize_observations=True,
        observation_std_epsilon=0.1,
    ),
    "continuous_q": policy(
        "ContinuousMLPQFunction",
        BOX,
        hidden_sizes=[4, 3],
        hidden_nonlinearity="tanh",
        feature_network=TRUNK,
        normalize_observations=True,
    ),
    "discrete_q": policy(
        "DiscreteMLPQFunction", MIXED, hidden_sizes=[4], hidden_nonlinearity="tanh", dueling="mean"
    ),
    "discrete_quantiles": policy(
        "DiscreteMLPQFunction",
        with_mask({"type": "discrete", "n": 3}, [0, 0, 1]),
        action_mask="legal",
        num_quantiles=2,
        dueling="mean",
        normalize_outputs=True,
        q_network=[dense(4, nonlinearity="tanh"), dense(6)],
    ),
    "continuous_quantiles": policy(
        "ContinuousMLPQFunction", BOX, num_quantiles=3, q_network=TWO_INPUTS
    ),
    "continuous_ensemble": policy(
        "ContinuousMLPQFunction",
        BOX,
        ensemble=3,
        feature_network=[dense(4, nonlinearity="tanh")],
        q_network=[dense(4), "dropout", {"type": "layer_norm", "nonlinearity": "tanh"}, dense(1)],
    ),
    "discrete_ensemble": policy(
        "DiscreteMLPQFunction",
        with_mask({"type": "discrete", "n": 3}, [0, 0, 1]),
        action_mask="legal",
        ensemble=2,
        hidden_sizes=[4],
        hidden_nonlinearity="tanh",
        num_quantiles=2,
        dueling="mean",
        normalize_outputs=True,
    ),
}
