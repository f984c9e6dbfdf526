"""The modules that `to_torch` gives.

A `ModelModule` is a tree that follows its parameters' names, so `mean_network/hidden_0/W` is
`module.mean_network.hidden_0.W`. Only the root computes. The others are `LayerModule`s, which hold
the tensors, tell the model when PyTorch exchanges one, and carry their layer's mode.
"""

import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from netspec.core.errors import NetspecError, expected, show, unknown
from netspec.engine.powered import LayersPowered, graph_of
from netspec.interop.torch.forward import FORWARDS, Arguments, Forward
from netspec.interop.torch.tensors import Entries, Path, Slot, path_of, tensors_of
from netspec.layers.base import has_training_mode, statistic_names
from netspec.models.group import Models, UnknownMemberError
from netspec.params.joint import JointParameterized
from netspec.params.parameterized import view_of
from netspec.params.storage import synchronize_traces

_Conversion = Callable[[torch.Tensor], torch.Tensor]
_IS_TRAINING = operator.attrgetter("training")


class _Node(nn.Module):  # type: ignore[misc]
    """A module whose children are named after layers, and so may have any name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":  # which PyTorch refuses to set if a child has that name
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)


class LayerModule(_Node):
    """A layer's tensors and mode, or the layers whose names start alike."""

    _users: tuple["LayerModule", ...] = ()  # in a group's shared network, each member's module

    def __init__(self) -> None:
        super().__init__()
        self._slots: dict[str, Slot] = {}
        self._statistics: list[str] = []  # the keys of the buffers that are measured on data

    def _join(self, entries: Entries) -> None:
        """Takes the dicts that all modules of the model share. A copy brings its own tensors."""
        arrived = self._parameters | self._buffers
        self.__dict__.update(_parameters=entries.parameters, _buffers=entries.buffers)
        self._slots = entries.slots
        for key, tensor in arrived.items():
            if tensor is not self._slots[key].tensor:
                setattr(self, key, tensor)

    def _stand_for(self, user: "LayerModule") -> None:
        """Takes the tensors of a member's module for a shared layer, and will hand it its mode."""
        self._users += (user,)
        self._join(Entries(user._parameters, user._buffers, user._slots))
        self._statistics = user._statistics
        for name, child in user._modules.items():
            self._modules.setdefault(name, LayerModule())._stand_for(child)

    def train(self, mode: bool = True) -> Any:
        for user in self._users:
            user.train(mode)
        return super().train(mode)

    def _dict_with(self, key: str) -> dict[str, torch.Tensor]:
        return self._parameters if key in self._parameters else self._buffers

    def __setattr__(self, name: str, value: Any) -> None:
        """`load_state_dict(assign=True)` exchanges the tensors through here."""
        slot = vars(self).get("_slots", {}).get(name)
        if slot is None or (name == "training" and isinstance(value, bool)):
            super().__setattr__(name, value)
            return
        is_parameter = name in self._parameters
        if not isinstance(value, torch.Tensor) or isinstance(value, nn.Parameter) != is_parameter:
            raise expected(f"a {'Parameter' if is_parameter else 'plain tensor'} for {name}", value)
        if value.shape != slot.view.shape:
            raise NetspecError(
                f"expected {name} of shape {slot.view.shape}, found shape {tuple(value.shape)}"
            )
        slot.let_go()
        self._dict_with(name)[name] = value
        slot.follow(value)

    def _apply(self, fn: _Conversion, recurse: bool = True) -> Any:
        """`.to`, `.double`, `share_memory` and the like convert the tensors through here."""
        statistics = {key: self._buffers[key] for key in self._statistics}
        were_empty = {key: slot.tensor.is_meta for key, slot in self._slots.items()}
        for slot in self._slots.values():
            slot.let_go()
        try:
            return super()._apply(fn, recurse)
        finally:
            for key, before in statistics.items():
                converted = self._buffers[key]
                if converted.dtype.itemsize < 4:  # where a count would soon stop or overflow
                    self._buffers[key] = before.to(converted.device, torch.float32)
            for key, slot in self._slots.items():
                slot.follow(self._dict_with(key)[key], keeps_values=were_empty[key])

    def _load_from_state_dict(self, *args: Any, **named: Any) -> None:
        super()._load_from_state_dict(*args, **named)
        if self._slots:
            synchronize_traces()

    def _refuse_change(self, name: str, *args: Any, **named: Any) -> NoReturn:
        raise NetspecError(
            f"cannot add or remove {show(name)}: the module has its model's parameters and no "
            "others, so it cannot be pruned or parametrized"
        )

    register_parameter = register_buffer = _refuse_change

    def __delattr__(self, name: str) -> None:
        if name in self._slots:
            self._refuse_change(name)
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_slots": {}, "_users": ()}

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={slot.view.shape}" for key, slot in self._slots.items())


class TorchModule(_Node):
    """A model as a module. `to_torch` describes it.

    Attributes:
        model: The model, which has the same values. A copy of the module has a copy of it.
    """

    _made_by_joining: tuple[str, ...] = ("forward",)  # a copy makes these anew

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._join_model()
        self.eval()

    def _join_model(self) -> None:
        """Makes what follows from the model, in a new module or a copy.

        That starts with its own copy of `forward`. `torch.compile` allows only eight compilations
        for each code object, which all models would otherwise share.
        """
        code = type(self).forward.__code__.replace(co_name=f"forward_{id(self):x}")
        self.__dict__["forward"] = types.MethodType(types.FunctionType(code, globals()), self)

    def _layer_module(self, path: Path) -> LayerModule:
        module = self
        for name in path:
            if name not in module._modules:  # `add_module` would refuse a name such as "type"
                module._modules[name] = LayerModule()
            module = module._modules[name]
        return module

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in self._made_by_joining}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._join_model()

    def extra_repr(self) -> str:
        return type(self.model).__name__


class ModelModule(TorchModule):
    """The module of one model of layers."""

    _made_by_joining = ("forward", "_forward_pass", "_layers_with_modes")

    def _join_model(self) -> None:
        """Makes the submodules that are missing, and gives each its layer's tensors."""
        super()._join_model()
        forward = Forward(self.model)
        graph = graph_of(self.model)
        for path, entries in tensors_of(forward.storage).entries.items():
            self._layer_module(path)._join(entries)

        self._forward_pass = FORWARDS[id(self)] = forward
        self._layers_with_modes: dict[str, LayerModule] = {}
        for layer, name in graph.names.items():
            if has_training_mode(layer):
                self._layers_with_modes[name] = self._layer_module(path_of(name))
            if keys := statistic_names(layer):
                module = self._layer_module(path_of(name))
                module._statistics = [key for key in keys if key in module._buffers]

    def forward(self, *args: Any, **named: Any) -> Any:
        """What the model's main `*_sym` method gives; for a policy, also each head by name."""
        forward = self._forward_pass
        tensors = [entries[key] for entries, key in forward.places]
        if torch.compiler.is_dynamo_compiling():
            from netspec.interop.torch.compiling import run_traced

            return run_traced(self, forward, tensors, self._in_mode(args, named))
        is_training = any(map(_IS_TRAINING, self._layers_with_modes.values()))
        if len(args) == 1 and not named and not is_training:
            result = forward.shortcut(tensors, args[0])
            if result is not None:
                return result
        return forward(tensors, self._in_mode(args, named))

    def _in_mode(self, args: tuple[Any, ...], named: dict[str, Any]) -> Arguments:
        """The arguments with each layer's mode. `training=` overrides those for one call."""
        training = named.pop("training", None)
        if training is not None:
            return Arguments(args, named, training, [*self._layers_with_modes] if training else [])
        layers = [name for name, layer in self._layers_with_modes.items() if layer.training]
        return Arguments(args, named, self.training, layers)


class JointModule(TorchModule):
    """The modules of a `JointParameterized`'s members, as a sequence."""

    def __init__(self, model: JointParameterized) -> None:
        super().__init__(model)
        for index, member in enumerate(model.components):
            self.add_module(str(index), module_for(member))

    def __len__(self) -> int:
        return len(self.model.components)

    def __iter__(self) -> Iterator[TorchModule]:
        return iter([self._modules[str(index)] for index in range(len(self))])

    def __getitem__(self, index: int) -> TorchModule:
        return list(self)[index]

    def forward(self, *args: Any, **named: Any) -> list[Any]:
        """What each member gives for these same arguments."""
        return [member(*args, **named) for member in self]


class GroupModule(TorchModule):
    """The modules of a group's members and shared networks, by name.

    Each member has its own submodules for a shared network, with the same tensors, so that it has
    its own mode there too. The group's submodule stands for all of those.
    """

    def _join_model(self) -> None:
        super()._join_model()
        members = {}
        for name, member in self.model.items():
            module = members[name] = self._modules.pop(name, None) or ModelModule(member)
            for own, in_group in view_of(member).prefixes.items():
                if own:
                    shared = self._layer_module(path_of(in_group)[:-1])
                    shared._stand_for(module._layer_module(path_of(own)[:-1]))
        self._modules.update(members)  # last, so that a shared Parameter has the group's name

    def __len__(self) -> int:
        return len(self.model)

    def __iter__(self) -> Iterator[str]:
        return iter(self.model)

    def __getitem__(self, name: str) -> nn.Module:
        if name not in self._modules:
            raise UnknownMemberError(unknown("member", name, self._modules))
        return self._modules[name]

    def forward(self, *args: Any, **named: Any) -> NoReturn:
        first = next(iter(self))
        raise NetspecError(f"a group computes nothing; call a member, as in module[{first!r}](...)")


def module_for(model: Any) -> TorchModule:
    if isinstance(model, Models):
        return GroupModule(model)
    if isinstance(model, JointParameterized):
        return JointModule(model)
    if not isinstance(model, LayersPowered):
        raise expected("a policy, a network, a critic, a regressor or a JointParameterized", model)
    return ModelModule(model)
