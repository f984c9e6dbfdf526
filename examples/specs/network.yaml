type: Network
layers:
  - {type: input, name: obs, shape: [null, 17]}
  - {type: input, name: action, shape: [null, 6]}
  - {type: dense, name: h, incoming: obs, num_units: 64, nonlinearity: relu}
  - {type: concat, incoming: [h, action]}
  - {type: dense, name: q, num_units: 1}
outputs: [q]
