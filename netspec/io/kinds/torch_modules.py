"""What has a `state_dict` in PyTorch: modules, optimizers, schedulers and gradient scalers."""

import copy
import functools
from typing import Any

from netspec.copies.attributes import ABSENT, set_attribute
from netspec.copies.contents import package_of
from netspec.copies.fingerprints import have_one_form
from netspec.core.errors import NetspecError
from netspec.core.imports import is_a
from netspec.core.nests import ATOMS, leaves
from netspec.io.fit import require_class
from netspec.io.kinds.base import (
    FrameworkOptimizer,
    Kind,
    OptimizerFields,
    Place,
    Reader,
    StateFields,
    WithState,
    Writer,
)
from netspec.io.kinds.torch import import_torch, restore_gradient, to_numpy
from netspec.io.schema import HasBirthplace, HasClass, Stored


class StateDict(WithState):
    """Any object of PyTorch's whose `state_dict` is all its state, such as a scheduler."""

    name = "torch_state_dict"

    def takes(self, value: Any) -> bool:
        cls = type(value)
        is_from_torch = any(package_of(base) == "torch" for base in cls.__mro__)
        return is_from_torch and hasattr(cls, "state_dict") and hasattr(cls, "load_state_dict")

    def get_state(self, value: Any) -> Any:
        return copy.deepcopy(value.state_dict())

    def set_state(self, value: Any, state: Any) -> None:
        try:
            value.load_state_dict(state)
        except RuntimeError as error:
            raise NetspecError(" ".join(str(error).split())) from error

    def write_state(self, value: Any, place: Place, writer: Writer) -> StateFields:
        fields = super().write_state(value, place, writer)
        for leaf in leaves(dict(value.state_dict())):
            if is_a(leaf, "torch", "Tensor"):
                writer.note_weights(to_numpy(leaf), place)
        return fields


_STATE_DICT = StateDict()  # modules and optimizers store their `state_dict` through it


class StoredSubmodule(HasClass):
    path: str  # as in `named_modules()`; empty for the module itself
    attributes: dict[str, Stored]


class ModuleFields(StateFields):
    like: HasBirthplace | None  # a module that the reader copies, if it has no counterpart
    grads: list[Stored]  # one for each parameter
    frozen: list[str]  # the names of the parameters that require no gradient
    modules: list[StoredSubmodule]


class Module(Kind[ModuleFields]):
    """An `nn.Module`: its `state_dict`, gradients, frozen parameters, modes and attributes."""

    name = "torch_module"
    must_stay = True

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "nn", "Module")

    def write(self, value: Any, place: Place, writer: Writer) -> ModuleFields:
        original = self._original_of(value, place, writer)
        parameters = dict(value.named_parameters())
        return {
            **_STATE_DICT.write_state(value, place, writer),
            "like": original,
            "grads": [writer.write(param.grad, place.at(".grad")) for param in parameters.values()],
            "frozen": [name for name, param in parameters.items() if not param.requires_grad],
            "modules": [
                _write_submodule(path, submodule, place, writer)
                for path, submodule in value.named_modules()
            ],
        }

    def _original_of(self, module: Any, place: Place, writer: Writer) -> HasBirthplace | None:
        """For a later copy of a module, such as a target network: where the original is made.

        None if the module has a counterpart of its own. It raises if there is neither.
        """
        if not writer.has_counterpart(module, place):
            birthplace = writer.inventory.birthplace_of_similar(module)
            if birthplace is not None:
                return {"made": birthplace.to_json()}
            writer.require_counterpart(module, place)
        return None

    def read(self, node: ModuleFields, existing: Any, reader: Reader) -> Any:
        original = reader.made_for(node["like"]) if node["like"] else ABSENT
        if self.takes(original) and not have_one_form(existing, original):
            existing = copy.deepcopy(original)
        module = _STATE_DICT.read(node, existing if self.takes(existing) else ABSENT, reader)
        reader.announce(node, module)

        for (name, parameter), grad in zip(module.named_parameters(), node["grads"], strict=True):
            restore_gradient(parameter, grad, reader)
            reader.on_failure(functools.partial(parameter.requires_grad_, parameter.requires_grad))
            parameter.requires_grad_(name not in node["frozen"])
        submodules = dict(module.named_modules())
        for stored in node["modules"]:
            _restore_submodule(stored, submodules[stored["path"]], reader)
        return module


def _write_submodule(path: str, submodule: Any, place: Place, writer: Writer) -> StoredSubmodule:
    within = place.at(f".{path}") if path else place
    attributes = {
        name: writer.write(value, within.at(f".{name}"))
        for name, value in _attributes_beyond_state_dict(submodule).items()
    }
    return {"path": path, "class": type(submodule).__name__, "attributes": attributes}


def _restore_submodule(stored: StoredSubmodule, submodule: Any, reader: Reader) -> None:
    require_class(stored["class"], submodule)
    for name, node in stored["attributes"].items():
        before = _attributes_beyond_state_dict(submodule).get(name, ABSENT)
        reader.on_failure(functools.partial(_set_module_attribute, submodule, name, before))
        _set_module_attribute(submodule, name, reader.read(node, before))


def _attributes_beyond_state_dict(module: Any) -> dict[str, Any]:
    """A module's own attributes, its buffers that are not persistent, and its mode."""
    of_every_module = vars(import_torch().nn.Module())
    attributes = {
        name: value for name, value in vars(module).items() if name not in of_every_module
    }
    if package_of(type(module)) == "torch":
        # Only its settings, such as a dropout's `p`. The rest follows from its parameters.
        attributes = {
            name: value
            for name, value in attributes.items()
            if type(value) in ATOMS and not name.startswith("_")
        }
    if package_of(type(module)) == "netspec":  # the others follow from its model
        kept = [name for name in module.__getstate__() if not name.startswith("_")]
        attributes = {name: value for name, value in attributes.items() if name in kept}
    for name in sorted(getattr(module, "_non_persistent_buffers_set", ())):
        attributes[name] = module._buffers[name]
    attributes["training"] = module.training
    return attributes


def _set_module_attribute(module: Any, name: str, value: Any) -> None:
    if name in module._buffers:
        module._buffers[name] = value
    elif name == "training":  # which a scripted module keeps outside its `__dict__`
        module.training = value
    else:
        set_attribute(module, name, value)


class Optimizer(FrameworkOptimizer):
    name = "torch_optimizer"

    def takes(self, value: Any) -> bool:
        return is_a(value, "torch", "optim", "Optimizer")

    def write(self, value: Any, place: Place, writer: Writer) -> OptimizerFields:
        trained: list[list[Stored]] = []

        def refer_to_parameters() -> None:
            for group in value.param_groups:
                trained.append([_refer_to(param, place, writer) for param in group["params"]])

        writer.at_the_end(refer_to_parameters)
        fields = _STATE_DICT.write(value, place, writer)
        return {**fields, "trained": trained, "shapes": _parameter_shapes(value)}

    def fill(self, node: OptimizerFields, optimizer: Any, reader: Reader) -> None:
        # `load_state_dict` replaces these two, and does not write into them.
        before = {"param_groups": optimizer.param_groups, "state": optimizer.state}
        reader.on_failure(lambda: vars(optimizer).update(before))

        groups = [list(map(reader.variable_for, references)) for references in node["trained"]]
        if all(param is not None for group in groups for param in group):
            # The stored optimizer may have gained groups since it was made. Their settings, such
            # as the learning rate, are in the `state_dict`.
            settings = optimizer.param_groups[0]
            optimizer.param_groups = [settings | {"params": group} for group in groups]
        if _parameter_shapes(optimizer) != node["shapes"]:
            raise NetspecError(
                "the given optimizer has parameters of other shapes than the stored one"
            )
        _STATE_DICT.set_state(optimizer, reader.read(node["state"]))


def _refer_to(parameter: Any, place: Place, writer: Writer) -> Stored:
    """A reference to a parameter of the optimizer at `place`, or else the parameter itself."""
    reference = writer.reference_to(parameter)
    if reference is not None:
        return reference
    if place.owner is None or writer.inventory.was_made_or_given(parameter):
        return None  # the reader's optimizer has its own
    return writer.write(parameter, place)  # it was added later, and only the optimizer holds it


def _parameter_shapes(optimizer: Any) -> list[list[list[int]]]:
    return [[list(param.shape) for param in group["params"]] for group in optimizer.param_groups]


KINDS = (Module(), Optimizer(), _STATE_DICT)
