# For ddpg.py: an actor, a critic and a target for each.
type: Models
env_spec: Pendulum-v1
models:
  actor:
    type: DeterministicMLPPolicy
    hidden_sizes: [64, 64]
    output_W_init: {type: uniform, low: -3e-3, high: 3e-3}
    normalize_observations: true
    observation_clip: 5
  critic:
    type: ContinuousMLPQFunction
    ensemble: 1  # --td3 makes it 2
    hidden_sizes: [64, 64]
    action_merge_layer: 0
    normalize_observations: true
    observation_clip: 5
  target_actor: {copy_of: actor}
  target_critic: {copy_of: critic}
