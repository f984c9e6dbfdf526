"""What a table of transformations is: `vjp` and `jit`, and the other derivatives as formulas.

The defaults here run Python eagerly, as PyTorch does. TensorFlow and JAX replace them by forms that
stay within a trace.

Derivatives take and give lists of tensors. For `ys = f(xs)` with the Jacobian J:

    pullback(us) = Jᵀ us    from `vjp`, a backward pass
    pushforward(vs) = J vs  from `jvp`, a forward derivative
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netspec.ops.backends.base import Array, Backend
from netspec.support.arrays import backend_of

Tensors = list[Array]

Pullback = Callable[[Tensors], list[Array | None]]
"""Gives a gradient for each input, or None for one on which no output depends."""

LinearMap = Callable[[Tensors], Tensors]


class Spec(NamedTuple):
    """An argument of a compiled function. An axis of length None may have any length."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


class Compiled:
    """What `jit` gives. Call it with a tensor for each of its `specs`, also within another trace.

    Attributes:
        is_pure: Whether it is known only to compute: it prints, asserts and assigns nothing, and
            draws only from a seed that it is given. So a call that is repeated does no harm.
    """

    def __init__(self, function: Callable[..., Any], specs: Sequence[Spec], is_pure: bool) -> None:
        self._function = function
        self.specs = specs
        self.is_pure = is_pure

    def __call__(self, *tensors: Array) -> Any:
        return self._function(*tensors)

    def suits_xla(self, work: int) -> bool:
        """Whether `under_xla` would give the same results sooner, for shapes that stay the same.

        `work` is the rows that one call takes, times the model's parameters.
        """
        return False

    def under_xla(self) -> "Compiled":
        """The same trace, to be compiled by XLA for each shape that it meets."""
        return self


class Accumulator:
    """Adds up `term(*values)` over the calls of `add`, which may stand anywhere in a trace.

    `term` gets the values in float64, and gives an array of `shape`. Here it runs in NumPy.
    """

    def __init__(self, term: Callable[..., Array], shape: tuple[int, ...]) -> None:
        self._term = term
        self._total = np.zeros(shape)
        self._lock = threading.Lock()  # JAX calls back from threads of its own

    def add(self, *values: Array) -> None:
        term = self._term(*(np.asarray(value, np.float64) for value in values))
        with self._lock:
            self._total = self._total + term

    def total(self) -> NDArray[np.float64]:
        return self._total

    def reset(self) -> None:
        self._total = np.zeros_like(self._total)


class Transforms:
    """One framework's ways to differentiate and to compile a function.

    Attributes:
        framework: The name of its package, as `backend=` takes it.
        backend: Its operations on arrays.
        traces: Whether `jit` runs Python only once, and so keeps Python's values as constants.
        needs_fixed_shapes: Whether `jit` needs the length of every axis.
        live_packages: The packages whose variables a compiled function reads anew at each call.
        seed_count: How many seeds one of its integers can hold.
        failures: What the framework raises for a function that it cannot trace or run.
    """

    framework: str
    backend: Backend
    traces = False
    needs_fixed_shapes = False
    live_packages: tuple[str, ...] = ()
    seed_count = 2**63
    failures: tuple[type[Exception], ...] = ()

    # The primitives

    def tensor(self, array: NDArray[Any]) -> Array:
        """A NumPy array as an argument for a compiled function, with its dtype."""
        raise NotImplementedError

    def jit(self, function: Callable[..., Any], specs: Sequence[Spec]) -> Compiled:
        """`function` of tensors, made ready to be called. The other methods work within one."""
        raise NotImplementedError

    def vjp(self, function: Callable[..., Tensors], xs: Tensors) -> tuple[Tensors, Pullback]:
        """`function(*xs)`, and its pullback. That can be called often, and be differentiated."""
        raise NotImplementedError

    # How the framework meets other code

    def is_tensor(self, value: object) -> bool:
        return backend_of(value).name == self.backend.name

    def to_numpy(self, tensor: Array) -> NDArray[Any]:
        """A compiled function's result as an array of its dtype, which the caller may write to."""
        return np.array(tensor)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a user's loss on tensors."""
        return self.backend.call(function, *args)

    def is_in_users_trace(self, tensor: Array) -> bool:
        """Whether the caller is in a function that a loss calls, and that keeps its first trace.

        Such a function must not capture `tensor`, which is one of the loss's arguments.
        """
        return False

    def misfit_in(self, error: Exception) -> str | None:
        """What was wrong, if `error` says that a compiled function got arguments it cannot take."""
        return None

    def accumulator(self, term: Callable[..., Array], shape: tuple[int, ...]) -> Accumulator:
        return Accumulator(term, shape)

    # Control flow

    def cond(self, holds: Any, then: Callable[[], Array], otherwise: Callable[[], Array]) -> Array:
        """`then()` or `otherwise()`, for a condition on the lengths of axes."""
        return then() if holds else otherwise()

    def sum_over(self, term: Callable[..., Array], stacks: Tensors, like: Array) -> Array:
        """The sum of `term(*tensors)` over the first axis of the stacks.

        That axis has a multiple of four entries, and each term is a vector such as `like`. Only a
        framework that `traces` needs it.
        """
        raise NotImplementedError

    # Formulas

    def value_and_grad(
        self, function: Callable[..., Array], xs: Tensors
    ) -> tuple[Array, list[Array | None]]:
        """The scalar `function(*xs)`, and its gradient in each x; None where it does not depend."""
        [value], pullback = self.vjp(lambda *xs: [function(*xs)], xs)
        one = self.backend.zeros_like(value) + 1
        return value, pullback([one])

    def jvp(self, pullback: Pullback, xs: Tensors, ys: Tensors) -> LinearMap:
        """The pushforward of the function that took `xs` to `ys`, from its pullback.

        Jᵀu is linear in u, so its own pullback is J, at any u. That needs no forward mode, and so
        works wherever a gradient does: through a recurrent scan, and through a user's own rule.
        """
        zeros = [self.backend.zeros_like(y) for y in ys]
        return self._dense_pullback(lambda *us: self.or_zeros(pullback(list(us)), xs), zeros)

    def hvp(self, gradient: Callable[..., list[Array | None]], xs: Tensors) -> LinearMap:
        """`vs -> H vs`, for the Hessian at `xs` of the function that has this `gradient`."""
        return self._dense_pullback(lambda *xs: self.or_zeros(gradient(*xs), list(xs)), xs)

    def or_zeros(self, gradients: list[Array | None], xs: Tensors) -> Tensors:
        """The gradients in `xs`, with zeros in place of each None."""
        pairs = zip(gradients, xs, strict=True)
        return [self.backend.zeros_like(x) if grad is None else grad for grad, x in pairs]

    def _dense_pullback(self, function: Callable[..., Tensors], xs: Tensors) -> LinearMap:
        _, pullback = self.vjp(function, xs)
        return lambda us: self.or_zeros(pullback(us), xs)
