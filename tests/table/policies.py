"""A row for each policy."""

from tests.table.parts import BOX, CHOICE, IMAGE, MIXED, TRUNK, dense, policy, with_mask

PAIR = {"type": "multi_discrete", "nvec": [2, 3]}
PARTS = {
    "type": "dict",
    "spaces": {
        "move": BOX["action_space"],
        "tool": {"type": "discrete", "n": 3, "start": 1},
        "lights": {"type": "multi_binary", "n": 2},
    },
}
FROZEN_TRUNK = {"feature_network/*": {"trainable": False}, "*/b/W": ["trainable"]}

POLICIES = {
    "gaussian_mlp": policy(
        "GaussianMLPPolicy", BOX, hidden_sizes=[4], normalize_observations=True, observation_clip=2
    ),
    "gaussian_adaptive": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        adaptive_std=True,
        std_hidden_sizes=[3],
        feature_network=TRUNK,
    ),
    "gaussian_shared": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        std_share_network=True,
        std_parametrization="softplus",
    ),
    "gaussian_matrix_action": policy(
        "GaussianMLPPolicy",
        BOX | {"action_space": {"type": "box", "low": -1, "high": 1, "shape": [2, 2]}},
        mean_network=[dense(4)],
        std_network={"type": "MLP", "output_dim": 4, "hidden_sizes": []},
    ),
    "gaussian_gru": policy(
        "GaussianGRUPolicy", BOX, hidden_dims=[4, 3], feature_network=TRUNK, rescale_actions=True
    ),
    "gaussian_lstm": policy(
        "GaussianLSTMPolicy", BOX, hidden_dim=4, use_peepholes=True, state_include_action=False
    ),
    "categorical_mlp": policy("CategoricalMLPPolicy", MIXED, hidden_sizes=[4]),
    "categorical_cell_in_trunk": policy(
        "CategoricalMLPPolicy", CHOICE, prob_network=[{"type": "gru", "num_units": 4}]
    ),
    "categorical_gru": policy(
        "CategoricalGRUPolicy", MIXED, hidden_dim=4, normalize_observations=True
    ),
    "squashed": policy("GaussianMLPPolicy", BOX, hidden_sizes=[4], squash=True, heads={"value": 1}),
    "deterministic": policy(
        "DeterministicMLPPolicy", BOX, hidden_sizes=[4], hidden_nonlinearity="elu"
    ),
    "conv": policy(
        "CategoricalConvPolicy",
        CHOICE | {"observation_space": IMAGE},
        conv_filters=2,
        conv_filter_sizes=2,
        hidden_nonlinearity="tanh",
        normalize_observations=True,
    ),
    "multi_discrete": policy(
        "RecurrentCategoricalPolicy",
        BOX | {"action_space": {"type": "multi_discrete", "nvec": [2, 3], "start": [1, 0]}},
        hidden_dims=[3, 3],
        layer_normalization=True,
    ),
    "multi_binary": policy(
        "CategoricalLSTMPolicy",
        BOX | {"action_space": {"type": "multi_binary", "n": [2, 2]}},
        hidden_dim=3,
        layer_normalization=True,
        heads={"aux": 2},
    ),
    "entities": policy(
        "CategoricalMLPPolicy",
        CHOICE,
        hidden_sizes=[],
        feature_network=[
            {"type": "reshape", "shape": [3, 1]},
            dense(4, num_leading_axes=2),
            {
                "type": "block",
                "residual": True,
                "layers": ["layer_norm", {"type": "attention", "num_heads": 2}],
            },
            {"type": "reduce", "mode": "max"},
        ],
    ),
    "categorical_lstm": policy("CategoricalLSTMPolicy", CHOICE, hidden_dim=4, forget_bias=0.5),
    "bounded_std": policy(
        "GaussianMLPPolicy",
        BOX,
        hidden_sizes=[4],
        init_std=[0.2, 0.5],
        max_std=0.9,
        feature_network=TRUNK,
        param_tags=FROZEN_TRUNK,
    ),
    "gru_adaptive_std": policy(
        "GaussianGRUPolicy", BOX, hidden_dim=4, adaptive_std=True, init_std=[0.2, 0.5], max_std=2
    ),
    "masked": policy(
        "CategoricalGRUPolicy",
        with_mask(PAIR, [1, 0, 0, 0, 1]),
        hidden_dim=3,
        action_mask="legal",
        normalize_observations=True,
        observation_epsilon=0.1,
        heads={"value": 1},
    ),
    "mixed": policy(
        "MLPPolicy",
        with_mask(PARTS, [0, 1, 0, 0, 0]),
        hidden_sizes=[4],
        action_mask="legal",
        observation_keys=["x"],
        feature_network=[{"type": "gru", "num_units": 3}],
        rescale_actions=True,
        init_std=[0.5, 2],
    ),
    "history": policy(
        "GaussianMLPPolicy",
        BOX,
        history=3,
        hidden_sizes=[],
        feature_network=[{"type": "conv1d", "num_filters": 2, "filter_size": 2}],
        normalize_observations=True,
        observation_clip=2,
    ),
    "history_of_parts": policy(
        "CategoricalMLPPolicy",
        with_mask({"type": "discrete", "n": 3}, [0, 0, 1]),
        history=2,
        hidden_sizes=[4],
        action_mask="legal",
    ),
}
