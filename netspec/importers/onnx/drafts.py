"""Layers with their weights, as the operators ask for them, and the network that they become.

ONNX writes a dense layer as a product, a sum and an activation. Here such neighbours are joined
again, so that the network is the one that its author would have written as a spec.
"""

import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netspec.core.errors import show
from netspec.engine.graph import post_order
from netspec.importers.guards import Unreadable
from netspec.layers.op import INCOMING

Shape = tuple[int, ...]

_WITH_BIAS = ("dense", "conv1d", "conv2d")
_WITH_NONLINEARITY = (*_WITH_BIAS, "batch_norm", "layer_norm")
_ON_ANY_CONSTANT = ("op", "param", "embedding")  # their arrays may as well be statistics or tables
_NEVER_TIED = ("op", "param", "batch_norm")
_PYTORCH_PARAMETER = re.compile(r"(?:(.*)\.)?(?:weight|bias)(?:_[ih]h_l\d+)?")


class Stored(np.ndarray[Any, Any]):
    """An array that the file stores, or that is computed from such. NumPy passes on its `sources`.

    Attributes:
        sources: The names of the stored tensors that its numbers come from.
    """

    sources: tuple[str, ...] = ()

    @staticmethod
    def of(array: Any, sources: Iterable[str]) -> "Stored":
        stored = np.asarray(array).view(Stored)
        stored.sources = tuple(dict.fromkeys(sources))
        return stored

    def __array_finalize__(self, original: Any) -> None:
        self.sources = sources_of(original)


def sources_of(array: Any) -> tuple[str, ...]:
    return getattr(array, "sources", ())


@dataclass(eq=False)
class Draft:
    """One layer.

    Attributes:
        type: As in a spec, and so are the `options`.
        row: Its output shape, without the batch axis.
        weights: The values of its parameters.
        name: If it must have a certain one.
    """

    type: str
    incoming: list["Draft"]
    row: Shape
    options: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    name: str | None = None

    def reshaped(self, row: Sequence[int]) -> "Draft":
        """A layer with the same numbers in rows of this shape."""
        source = self.incoming[0] if self.type == "reshape" else self
        if tuple(row) == source.row:
            return source
        return Draft("reshape", [source], tuple(row), {"shape": [None, *row]})

    def become(self, other: "Draft", **options: Any) -> None:
        """Takes the place of `other`, with more options, for all layers that read this one."""
        vars(self).update(vars(other), options=other.options | options, weights={**other.weights})


IsTrainable = Callable[[Draft], bool]


def in_order(outputs: Sequence[Draft]) -> list[Draft]:
    """The layers that the outputs need, each after those that feed it."""
    return post_order(outputs, lambda draft: draft.incoming)


def simplify(outputs: Sequence[Draft], is_trainable: IsTrainable) -> None:
    """Joins layers that are one, and ties those that have the same weights, in place."""
    _join_each(outputs, _join_silu)
    _join_each(outputs, functools.partial(_join_bias, is_trainable=is_trainable))
    _tie(in_order(outputs))  # before the nonlinearities, in which two uses of a layer may differ
    _join_each(outputs, _join_nonlinearity)


def _join_each(outputs: Sequence[Draft], join: Callable[[Draft, Counter[Draft]], None]) -> None:
    """Offers each layer to `join`, with the number of readers that every layer has."""
    drafts = in_order(outputs)
    readers = Counter([*outputs, *(source for draft in drafts for source in draft.incoming)])
    for draft in drafts:
        join(draft, readers)


def _join_silu(draft: Draft, readers: Counter[Draft]) -> None:
    """x · sigmoid(x)."""
    if draft.options.get("op") != "multiply" or len(draft.incoming) != 2:
        return
    for x, gate in (draft.incoming, draft.incoming[::-1]):
        is_sigmoid = gate.type == "nonlinearity" and gate.options["nonlinearity"] == "sigmoid"
        if is_sigmoid and gate.incoming == [x]:
            draft.become(Draft("nonlinearity", [x], x.row, {"nonlinearity": "silu"}))


def _join_bias(draft: Draft, readers: Counter[Draft], is_trainable: IsTrainable) -> None:
    """A stored vector that is added to the output of a layer which has no bias."""
    if draft.options.get("op") != "add" or len(draft.weights) != 1:
        return
    [source] = draft.incoming
    [bias] = draft.weights.values()
    lacks_bias = source.type in _WITH_BIAS and "b" not in source.weights
    fits = lacks_bias and readers[source] == 1 and bias.shape == source.row[-1:]
    # A layer trains as a whole, so a buffer must not become the bias of one that does.
    if fits and is_trainable(source) == is_trainable(replace(source, weights={"b": bias})):
        draft.become(source)
        draft.weights["b"] = bias


def _join_nonlinearity(draft: Draft, readers: Counter[Draft]) -> None:
    if draft.type != "nonlinearity" or "slope" in draft.options:
        return
    [source] = draft.incoming
    is_linear = source.type in _WITH_NONLINEARITY and "nonlinearity" not in source.options
    if is_linear and readers[source] == 1:
        draft.become(source, **draft.options)


def _tie(drafts: Sequence[Draft]) -> None:
    """Makes each later use of a layer's weights a `tied` layer, so training keeps them equal."""
    firsts: dict[str, Draft] = {}
    for draft in filter(_can_be_tied, drafts):
        rows = [source.row for source in draft.incoming]
        # The values tell apart the parts of one stored tensor, such as a convolution's groups.
        weights = [(sources_of(array), _digest(array)) for array in draft.weights.values()]
        first = firsts.setdefault(repr((draft.type, draft.options, rows, weights)), draft)
        if first is not draft:
            draft.become(Draft("tied", [first, *draft.incoming], draft.row))


def _can_be_tied(draft: Draft) -> bool:
    """Exporters store equal vectors once, so the ones and zeros of a new norm do not count."""
    stored = [array for array in draft.weights.values() if sources_of(array)]
    is_telling = any(array.ndim > 1 or (array != array[0]).any() for array in stored)
    return is_telling and draft.type not in _NEVER_TIED


def _digest(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


def give_names(drafts: Sequence[Draft]) -> None:
    """Names each layer that has no name: as PyTorch did its weights, or else for what it does."""
    taken = {draft.name for draft in drafts}
    counts: Counter[str] = Counter()
    for draft in drafts:
        if draft.name is None:
            kind = draft.options.get("op", draft.type)
            name = _module_name(draft)
            while name is None or name in taken:
                name = f"{kind}_{counts[kind]}"
                counts[kind] += 1
            draft.name = name
            taken.add(name)


def _module_name(draft: Draft) -> str | None:
    """`actor_0` for a layer whose weights come from `actor.0.weight`."""
    for source in _sources(draft):
        match = _PYTORCH_PARAMETER.fullmatch(source)
        if match and match[1] and draft.type != "op":
            return re.sub(r"\W+", "_", match[1][-100:], flags=re.ASCII)
    return None


def _sources(draft: Draft) -> list[str]:
    return [source for array in draft.weights.values() for source in sources_of(array)]


def is_parameter_name(name: str) -> bool:
    """Whether PyTorch would give this name to a layer's weights or bias."""
    return bool(_PYTORCH_PARAMETER.fullmatch(name))


def looks_trainable(draft: Draft) -> bool:
    """A file does not say what was learned, so the safe guess for a loose array is that it was not.

    It may be a normalizer's mean or the actions' scale. Only PyTorch's names tell otherwise.
    """
    is_named_so = any(map(is_parameter_name, _sources(draft)))
    return is_named_so or not (draft.type in _ON_ANY_CONSTANT or _only_reorders(draft))


def _only_reorders(draft: Draft) -> bool:
    """Whether it is a product with a matrix of 0 and ±1, as puts joints in another order."""
    is_product = draft.type == "dense" and "b" not in draft.weights
    return is_product and bool(np.isin(draft.weights["W"], (-1, 0, 1)).all())


def comes_from(parameters: Iterable[str]) -> IsTrainable:
    """The rule for an original that does say which stored tensors are trainable."""
    names = set(parameters)
    return lambda draft: not names.isdisjoint(_sources(draft))


def spec_of(draft: Draft, is_trainable: IsTrainable) -> dict[str, Any]:
    """The layer's entry in a network's list. It and its incoming must have names."""
    spec = {"type": f"netspec.{draft.type}", "name": draft.name, **draft.options}
    for option in ("op", "nonlinearity"):
        if option in spec:
            spec[option] = f"netspec.{spec[option]}"  # whatever the user has registered
    if draft.incoming:
        spec["incoming"] = [source.name for source in draft.incoming]
    if draft.type in _WITH_BIAS and "b" not in draft.weights:
        spec["b"] = None
    if draft.type == "op":
        spec["output_shape"] = [None, *draft.row]
        if set(map(repr, spec["operands"])) == {repr(INCOMING)}:
            del spec["operands"]
    if draft.weights and not is_trainable(draft):
        spec["tags"] = {"trainable": False}
    return spec


def weights_of(drafts: Sequence[Draft]) -> dict[str, NDArray[np.float32]]:
    """All parameters by their full names. Raises if one is not finite."""
    weights = {}
    for draft in drafts:
        for key, array in draft.weights.items():
            weights[f"{draft.name}/{key}"] = values = np.asarray(array, np.float32)
            if not np.isfinite(values).all():
                raise Unreadable(f"its weights {show(sources_of(array))} hold NaN or infinity")
    return weights


def bytes_of(drafts: Sequence[Draft]) -> int:
    """The memory that the parameters take, with the layers' outputs for one row."""
    weights = sum(array.size for draft in drafts for array in draft.weights.values())
    return 4 * (weights + sum(math.prod(draft.row) for draft in drafts))
