"""What policies, critics and regressors share, and `Models`, which makes a group of them.

A model's constructor makes its layers with a builder, and hands them over once. The builder is
`Wiring`, or `Observing` for a graph that starts from an environment's observation. `Observer` is
the base class of policies and critics, which use that one.

The other modules are parts: action masks, a Gaussian's log std, the rewriting of outer layers when
statistics move, and the check that float32 can hold the data.
"""
