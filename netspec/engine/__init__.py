"""Running a graph of layers.

- `graph` puts layers in order, names them, and picks the part to run: a `Subgraph`.
- `evaluate` runs a subgraph on whole batches, and `stepping` one time step at a time.
- `episode_state` is what a recurrent model carries between steps.
- `powered` gives a graph its values. Its `LayersPowered` is the base of the models.
- `signatures` describes a model as pure functions, for exports and compiling.

The other modules each serve one of these, and say which.
"""
