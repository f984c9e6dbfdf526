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
    """The model as a `torch.nn.Module`. What is written to either of the two, both have.

    The module has a `Parameter` for each trainable parameter and a buffer for each other one, named
    as in `param_layout()` with `.` for `/`. It starts in `eval()` mode, and its `model` is this
    model. It takes what the model's main `*_sym` method takes, and gives what that gives; a
    policy's also gives each head by name. A `JointParameterized` gives a sequence of its members'
    modules, and `Models` gives them by name.
    """
    require("torch", "to_torch")
    from netspec.interop.torch.module import module_for

    return module_for(model)
