"""A small run with every kind of TensorFlow's state, which a test resumes in a new process."""

import sys

import numpy as np
import tensorflow as tf

import netspec
from netspec.optimizers import FirstOrderOptimizer


def train(directory, stop):
    """Trains up to step `stop`. Gives the step that it began from and all its values, as text."""
    policy = netspec.policies.GaussianGRUPolicy("Pendulum-v1", hidden_dim=3, seed=0)
    critic = netspec.regressors.GaussianMLPRegressor(3, 1, hidden_sizes=[3], seed=0)
    network = netspec.MLP(1, input_shape=3, hidden_sizes=[3], seed=0)
    optimizer = FirstOrderOptimizer(max_epochs=2, batch_size=4, seed=0)
    optimizer.update_opt(lambda p, x: tf.reduce_mean(network.predict_sym(x, p) ** 2), network)
    adam = tf.keras.optimizers.Adam()
    adam.build(policy.get_params(trainable=True))
    rng = np.random.default_rng(0)
    models = {"policy": policy, "critic": critic, "network": network}
    run = models | {"optimizer": optimizer, "adam": adam, "rng": rng}

    checkpoints = netspec.Checkpoints(directory)
    start = checkpoints.restore_or_initialize(run)
    assert start.restored == (start.step > 0)
    for step in range(start.step + 1, stop + 1):
        x = rng.normal(size=(9, 3))
        actions = policy.get_actions(x)[0]
        critic.fit(x, actions)
        optimizer.optimize(x + actions)
        variables = policy.get_params(trainable=True)
        adam.apply([variable + actions[0] for variable in variables], variables)
        checkpoints.save(step, run)
    values = netspec.JointParameterized(list(models.values())).get_param_values()
    return f"from step {start.step}: {values.tobytes().hex()}"


if __name__ == "__main__":
    print(train(sys.argv[1], int(sys.argv[2])))
