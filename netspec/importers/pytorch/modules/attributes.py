"""All that a module holds: parameters, buffers and plain attributes, down to those of its helpers.

A *leaf* is a value that is no tuple, list, deque or dict. Its name is that of its attribute, and
then its keys or positions, as in `memory.hidden_states_0`.
"""

import contextlib
import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree

from netspec.importers.guards import Unreadable, refusing_damage, shortened

_BOOKKEEPING = set(vars(torch.nn.Module()))
_PLAIN = (bool, int, float, str, np.generic, np.ndarray)


class _Attribute(NamedTuple):
    owner: Any
    key: str
    name: str
    value: Any


def named_leaves(name: str, value: Any) -> list[tuple[str, Any]]:
    """The leaves of `value`, in order, with names that start with `name`."""
    paths, _ = pytree.tree_flatten_with_path(value)
    return [("_".join(filter(None, [name, *map(_word, path)])), leaf) for path, leaf in paths]


def _word(step: Any) -> str:
    """The position, the key or the field's name that a step of a path holds."""
    [field] = dataclasses.fields(step)
    return str(getattr(step, field.name))


def with_leaves(value: Any, leaves: list[Any]) -> Any:
    """A container like `value`, with other leaves."""
    return pytree.tree_unflatten(leaves, pytree.tree_structure(value))


def snapshot(module: Any) -> dict[str, Any]:
    """The tensors and the plain values that a module holds now. The tensors are not copied."""
    values = {}
    for name, leaf in _leaves(module):
        if isinstance(leaf, torch.Tensor):
            values[name] = leaf.detach()
        elif isinstance(leaf, _PLAIN):
            values[name] = copy.copy(leaf)
    return values


def assign(module: Any, tensors: Mapping[str, Any]) -> None:
    """Puts tensors in place of the leaves of those names."""
    for owner, key, name, value in list(_attributes(module, "", set())):
        leaves = named_leaves(name, value)
        if not any(leaf_name in tensors for leaf_name, _ in leaves):
            continue
        new = with_leaves(value, [tensors.get(*leaf) for leaf in leaves])
        if isinstance(value, torch.nn.Parameter):
            new = torch.nn.Parameter(new, requires_grad=False)
        setattr(owner, key, new)


def working_copy(module: Any, state: Mapping[str, Any] | None) -> Any:
    """A copy in eval mode, in float32 and on the CPU.

    `state` replaces the module's state dict, and must have just the same tensors.
    """
    if any(map(torch.nn.parameter.is_lazy, module.parameters())):
        raise Unreadable("it has lazy parameters with no values yet; call it once first")
    with (
        refusing_damage("it cannot be copied", quote_error=True, errors=(Exception,)),
        torch.inference_mode(False),
        torch.no_grad(),
    ):
        # `deepcopy` refuses a tensor that has a history, and `to` passes over plain attributes.
        loose = [leaf for _, leaf in _leaves(module) if type(leaf) is torch.Tensor]
        copies = {id(tensor): as_float32(tensor) for tensor in loose}
        duplicate = copy.deepcopy(module, copies).cpu().float()
        with contextlib.suppress(NotImplementedError):  # one from `torch.export` has no modes
            duplicate.eval()
        if state is not None:
            _load_state(duplicate, state)
        for parameter in duplicate.parameters():
            # Attention then keeps to its formulas, in place of one fused operator.
            parameter.requires_grad = parameter.is_floating_point()
    return duplicate


def _load_state(module: Any, arrays: Mapping[str, Any]) -> None:
    try:
        module.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
    except (RuntimeError, TypeError) as error:
        problem = shortened(" ".join(str(error).partition("\n")[2].split()) or str(error))
        raise Unreadable(f"the stored tensors do not fit it: {problem}") from error


def as_float32(tensor: Any) -> Any:
    """A copy on the CPU. Integers and booleans keep their dtypes."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


def _leaves(module: Any) -> Iterator[tuple[str, Any]]:
    for attribute in _attributes(module, "", set()):
        yield from named_leaves(attribute.name, attribute.value)


def _attributes(owner: Any, prefix: str, visited: set[int]) -> Iterator[_Attribute]:
    """Those of an object, and of the modules and other objects that it holds."""
    visited.add(id(owner))
    for key, value in _own_attributes(owner).items():
        yield _Attribute(owner, key, prefix + key, value)
        for name, leaf in named_leaves(prefix + key, value):
            if _has_attributes(leaf) and id(leaf) not in visited:
                yield from _attributes(leaf, f"{name}.", visited)


def _own_attributes(owner: Any) -> dict[str, Any]:
    if not isinstance(owner, torch.nn.Module):
        return dict(vars(owner))
    if isinstance(owner, torch.jit.ScriptModule):  # Python's object is only a handle
        listed = torch._C._jit_debug_module_iterators(owner._c)["named_attributes"]
        keys = [key for key, _ in listed]
    else:
        keys = [*owner._parameters, *owner._buffers, *owner._modules, *vars(owner)]
    return {key: getattr(owner, key) for key in keys if key not in _BOOKKEEPING}


def _has_attributes(leaf: Any) -> bool:
    is_code = inspect.isclass(leaf) or inspect.isroutine(leaf) or inspect.ismodule(leaf)
    is_graph = isinstance(leaf, torch.fx.Graph)
    is_object = hasattr(leaf, "__dict__") and not isinstance(leaf, torch.Tensor)
    return is_object and not is_code and not is_graph
