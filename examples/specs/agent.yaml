# An actor and a critic on one encoder, a value function of its own, and the critic's target.
type: Models
env_spec: Pendulum-v1
shared:
  encoder: [{type: dense, num_units: 64, nonlinearity: relu}]
models:
  actor: {type: GaussianMLPPolicy, feature_network: encoder, squash: true}
  critic: {type: ContinuousMLPQFunction, feature_network: encoder, ensemble: 5}
  value: {type: MLPValueFunction}
  target: {copy_of: critic}
