"""Says which graphs may be repeated in a loop, and which may be compiled by XLA.

XLA compiles anew for each shape, so it is only ever given the minibatches of `blocks` and the
tiles of `tiles`, whose size is fixed.
"""

from netspec.core.imports import traced
from netspec.optimizers.tensorflow.traced import ConcreteFunction

# Rows times parameters. Beyond it only the matrix products take time, and XLA's are no faster.
_MOST_WORK = 1 << 22

# Words in the names of operations that keep a graph from XLA.
_UNSUITED = (
    "Random",  # XLA draws other numbers
    "CheckNumerics",  # it drops the check
    "Conv",  # its kernels for images are slow on a CPU
    "Pool",
    "Where",  # the result's shape depends on the data
    "Unique",
    "While",  # a scan would be compiled again for each length
    "PyFunc",
)


def is_pure(function: ConcreteFunction) -> bool:
    """Whether a graph only computes: it prints, asserts, assigns and draws nothing.

    It may read variables, and draw from a seed that it is given.
    """
    operations = function.graph.get_operations()
    stateful = {op.type for op in operations if op.op_def.is_stateful}
    return stateful <= {"ReadVariableOp"}


def suits_xla(function: ConcreteFunction, work: int) -> bool:
    """Whether XLA gives a graph's results up to rounding, and sooner.

    `work` is the rows that one call takes, times the model's parameters.
    """
    if work > _MOST_WORK or not is_pure(function):
        return False
    return not any(word in name for name in _operation_names(function) for word in _UNSUITED)


def _operation_names(function: ConcreteFunction) -> set[str]:
    """The kinds of operation in a graph, and in the branches, loops and functions that it calls."""
    graph = function.graph.as_graph_def()
    names = {node.op for node in graph.node}
    for inner in graph.library.function:
        names.update(node.op for node in inner.node_def)
    return names


def under_xla(function: ConcreteFunction) -> ConcreteFunction:
    """The same graph, to be compiled at its first run. Its Python code does not run again."""
    signature, _ = function.structured_input_signature
    return traced(lambda *arguments: function(*arguments), *signature, xla=True)
