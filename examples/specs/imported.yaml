# What `load_onnx` makes of a small file: its layers, and how the file declared its arrays.
type: ImportedNetwork
layers:
  - {type: input, name: obs, shape: [null, 48]}
  - {type: dense, name: actor_0, num_units: 64, nonlinearity: elu}
  - {type: dense, name: actor_2, num_units: 12}
interface:
  inputs: [{name: obs, layer: obs, dtype: float32, shape: [1, 48], batch_axis: 0}]
  outputs: [{name: actions, layer: actor_2, dtype: float32, shape: [1, 12], batch_axis: 0}]
  left_out: {}
  metadata: {joints: "hip,thigh,calf"}
