"""`to_torch`: a model as an `nn.Module`, with one set of values between the two.

| Module         | Job                                                                  |
|----------------|----------------------------------------------------------------------|
| `module`       | The modules: their tree of names, `.to`, copies                      |
| `tensors`      | Keeps the tensors and the model's vector the same                    |
| `watching`     | Notices when a tensor is given other memory                          |
| `forward`      | One forward pass: precision, training mode, batch statistics         |
| `methods`      | The method that each kind of model is called by                      |
| `observations` | Flattens a dict of tensors                                           |
| `compiling`    | Hands a forward pass to `torch.compile`                              |
"""

from typing import TYPE_CHECKING

from netspec.core.imports import require
from netspec.params.parameterized import Parameterized

if TYPE_CHECKING:
    from netspec.interop.torch.module import TorchModule


def to_torch(model: Parameterized) -> "TorchModule":
    """Returns a `torch.nn.Module` that shares its weights with the model.

    A change to either one, such as an optimizer's step, is seen by the other. The module takes the
    arguments of the model's main `*_sym` method (`dist_info_sym` for a policy), and returns what
    that returns. A policy's module also returns each head by name.

    The module has a `Parameter` for each trainable parameter and a buffer for each other one, named
    as in `param_layout()` with `.` in place of `/`. It starts in `eval()` mode, and its attribute
    `model` is the netspec model. A `JointParameterized` becomes a sequence of its members' modules,
    and the modules of a `Models` are looked up by name.
    """
    require("torch", "to_torch")
    from netspec.interop.torch.module import module_for

    return module_for(model)
