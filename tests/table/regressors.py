"""A row for each regressor."""

REGRESSORS = {
    name: {"type": name, "input_shape": [3], "output_dim": 2, "hidden_sizes": [4], **options}
    for name, options in {
        "GaussianMLPRegressor": {
            "adaptive_std": True,
            "optimizer": {"type": "PenaltyLbfgsOptimizer", "max_opt_itr": 5},
        },
        "CategoricalMLPRegressor": {
            "tr_optimizer": {
                "type": "ConjugateGradientOptimizer",
                "hvp_approach": "FiniteDifferenceHvp",
            }
        },
        "BernoulliMLPRegressor": {"normalize_inputs": False},
        "DeterministicMLPRegressor": {
            "optimizer": {
                "type": "FirstOrderOptimizer",
                "max_epochs": 2,
                "optimizer": {"type": "RMSprop", "rho": 0.8},
            }
        },
    }.items()
}
