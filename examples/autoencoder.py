"""A weight-normalized convolutional autoencoder with a discrete code, on scikit-learn's digits."""

import common
import numpy as np
from sklearn.datasets import load_digits

import netspec
from netspec import ops, rl


def main() -> None:
    parser = common.parser(__doc__, "autoencoder.yaml", env="digits", steps=100)
    parser.set_defaults(output="autoencoder.safetensors")
    args = parser.parse_args()
    if args.env != "digits":
        parser.error("the only data here is --env digits; --steps counts epochs")

    images = load_digits().images[..., None] / 16
    held_out = np.arange(len(images)) % 4 == 0
    train = images[~held_out]
    test = images[held_out]

    def relative_error(model: netspec.Network) -> float:
        return np.mean((model.predict(test) - test) ** 2) / np.mean((train.mean(0) - test) ** 2)

    network = netspec.build(args.spec, seed=args.seed)
    network.initialize_from_data(train)
    averaged = network.clone()

    def loss(params: ops.Array, batch: ops.Array, seed: ops.Array) -> ops.Array:
        decoded = network.predict_sym(batch, params, training=True, seed=seed)
        return ops.mean(ops.square(decoded - batch))

    def update_average(batch: ops.Array) -> None:
        netspec.soft_update(averaged, network, tau=0.02)

    optimizer = netspec.optimizers.FirstOrderOptimizer(
        learning_rate=5e-3, max_epochs=1, batch_size=64, seed=args.seed
    )
    optimizer.update_opt(loss, network, after_step=update_average)
    with rl.Log(args.steps, args.logdir) as log:
        for epoch in range(args.steps):
            result = optimizer.optimize(train)
            log(epoch + 1, loss=result.loss_after, relative_error=relative_error(averaged))

    netspec.save(averaged, args.output)
    error = relative_error(netspec.load(args.output))
    print(f"Saved {args.output}. Held-out error, relative to the mean image's: {error:.3f}")


if __name__ == "__main__":
    main()
