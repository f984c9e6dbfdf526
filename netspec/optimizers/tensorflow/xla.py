"""Which graphs may be repeated in a loop, and compiled by XLA.

XLA compiles anew for each shape, so it is only ever given minibatches and tiles, whose size is fixed.
"""

from typing import Any

from netspec.core.imports import traced

_MOST_WORK = 1 << 22  # beyond it, only the matrix products take time, and XLA's are no faster
# XLA draws other random numbers, drops checks, and has slow kernels for images on a CPU. `Where` and `Unique` give
# shapes that depend on the data, and a scan would be compiled again for each length.
_UNSUITED = ("Random", "CheckNumerics", "Conv", "Pool", "Where", "Unique", "While", "PyFunc")


def is_pure(concrete: Any) -> bool:
    """Whether it only computes: it prints, asserts and assigns nothing, and draws from no hidden stream."""
    return {op.type for op in concrete.graph.get_operations() if op.op_def.is_stateful} <= {
        "ReadVariableOp"
    }


def suits_xla(concrete: Any, work: int) -> bool:
    """Whether XLA gives its results up to rounding, and sooner. `work` is the rows times the parameters."""
    if work > _MOST_WORK or not is_pure(concrete):
        return False
    graph = concrete.graph.as_graph_def()
    kinds = {
        node.op
        for nodes in (graph.node, *(x.node_def for x in graph.library.function))
        for node in nodes
    }
    return not any(word in kind for kind in kinds for word in _UNSUITED)


def under_xla(concrete: Any) -> Any:
    """The same graph, to be compiled at its first run. Its Python code does not run again."""
    return traced(
        lambda *tensors: concrete(*tensors), *concrete.structured_input_signature[0], xla=True
    )
