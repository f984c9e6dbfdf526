"""Notices when a tensor is given other memory, as by `p.data = x` or `vector_to_parameters`.

PyTorch has no hook for that, and a look at each tensor would slow every action down. So a tensor
that lies in a model's vector is of a subclass that reports it. The subclass changes no operation,
and its copies and pickles are plain tensors. A watched buffer also keeps a plain alias of itself,
for `torch.compile`.
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from netspec.core.errors import NetspecError

_CALLBACK = "_on_new_memory"
_ALIAS = "_plain_alias"
_DATA: Any = torch.Tensor.data


class _Watched:
    """The two ways to rebind a tensor, and the ways to copy one."""

    __slots__ = ()
    __torch_function__ = nn.Parameter.__torch_function__  # which leaves all operations as they are

    @property
    def data(self) -> torch.Tensor:
        return _DATA.__get__(self)

    @data.setter
    def data(self: Any, new: torch.Tensor) -> None:
        if isinstance(new, torch.Tensor) and new.shape != self.shape:
            raise NetspecError(
                f"a model's parameter of shape {tuple(self.shape)} cannot take the shape "
                f"{tuple(new.shape)}"
            )
        _DATA.__set__(self, new)
        _report(self)

    def set_(self: Any, *args: Any, **named: Any) -> Any:
        torch.Tensor.set_(self, *args, **named)
        _report(self)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain(self).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(_plain(self), memo)

    def __repr__(self) -> str:
        return repr(_plain(self))


class WatchedParameter(_Watched, nn.Parameter):  # type: ignore[misc]
    """A parameter that lies in a model's vector."""


class WatchedBuffer(_Watched, torch.Tensor):  # type: ignore[misc]
    """A buffer that lies in a model's vector."""


_WATCHED_CLASS = {nn.Parameter: WatchedParameter, torch.Tensor: WatchedBuffer}
_PLAIN_CLASS = {watched: plain for plain, watched in _WATCHED_CLASS.items()}


def can_watch(tensor: torch.Tensor) -> bool:
    """False for a tensor that is watched already, or is of someone else's subclass."""
    return type(tensor) in _WATCHED_CLASS


def watch(tensor: torch.Tensor, callback: Callable[[], None]) -> None:
    """Has `callback` called whenever the tensor is rebound."""
    tensor.__class__ = _WATCHED_CLASS[type(tensor)]
    vars(tensor)[_CALLBACK] = callback
    _renew_alias(tensor)


def is_watched(tensor: torch.Tensor, callback: Callable[[], None]) -> bool:
    return vars(tensor).get(_CALLBACK) is callback


def unwatch(tensor: torch.Tensor, callback: Callable[[], None]) -> None:
    """Undoes `watch`, if the tensor is watched with this callback."""
    if is_watched(tensor, callback):
        del vars(tensor)[_CALLBACK]
        vars(tensor).pop(_ALIAS, None)
        tensor.__class__ = _PLAIN_CLASS[type(tensor)]


def for_a_graph(tensor: torch.Tensor) -> torch.Tensor:
    """A plain tensor on the same memory for a watched buffer, which a compiled graph refuses."""
    return getattr(tensor, _ALIAS) if type(tensor) is WatchedBuffer else tensor


def _renew_alias(tensor: torch.Tensor) -> None:
    if type(tensor) is WatchedBuffer:
        with torch.inference_mode(False):
            setattr(tensor, _ALIAS, tensor.detach())


def _report(tensor: Any) -> None:
    _renew_alias(tensor)
    if callback := vars(tensor).get(_CALLBACK):
        callback()


def _plain(tensor: Any) -> torch.Tensor:
    """An unwatched tensor on the same memory, with the same attributes of the user's."""
    plain = tensor.detach()
    if isinstance(tensor, nn.Parameter):
        plain = nn.Parameter(plain, tensor.requires_grad)
    for name in vars(tensor).keys() - {_CALLBACK, _ALIAS}:
        vars(plain)[name] = vars(tensor)[name]
    return plain
