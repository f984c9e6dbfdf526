type: DiscreteMLPQFunction
env_spec: CartPole-v1
hidden_sizes: [128, 128]
dueling: mean
