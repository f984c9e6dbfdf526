"""What `update_opt` attaches to an optimizer: the model, the loss and any constraint."""

import functools
import math
from typing import Any

from netspec.core.errors import NetspecError, at, expected, show
from netspec.core.kinds import POSITIVE, Tags, to_tags
from netspec.core.nests import leaves
from netspec.optimizers.batch import Batch
from netspec.optimizers.frameworks import FrameworkChoice
from netspec.optimizers.functions import Loss, MeanKL, constraint_function
from netspec.optimizers.tensors.batch_norms import BatchNorms
from netspec.optimizers.tensors.scalar import Scalar
from netspec.optimizers.tensors.user_function import UserFunction
from netspec.optimizers.watching.traces import Traces
from netspec.params.joint import members_of
from netspec.params.layout import EITHER, WantedTags
from netspec.params.parameterized import Parameterized, storage_of
from netspec.params.views import MemberLayout
from netspec.spaces import Space
from netspec.spaces.flattened import Order, describe, differ, order_in, order_of
from netspec.support.ranks import Ranks


class Problem:
    """A loss to minimize over some of a model's parameters. It lasts for many batches.

    Args:
        tags: Narrows the target's trainable parameters.
        framework: The one to compute in.
        may_take_seed: Whether a loss that has an argument `seed` gets one.
        comm: An mpi4py communicator, or None.

    Attributes:
        target: The model.
        selection: The layout of theta, which is the part of the target's vector that may move.
        transforms: The framework's table.
        loss: The loss with its derivatives.
        takes_seed: If so, `loss` takes each batch paired with a seed.
        bound: The constraint's upper bound.
        traces: All that was traced from the loss and the constraint.
        batch_norms: What the target's batch norms saw while the loss ran.
        ranks: The processes that solve this problem together.
    """

    def __init__(
        self,
        target: Parameterized,
        loss: Loss,
        tags: Tags | None,
        framework: FrameworkChoice,
        may_take_seed: bool = False,
        comm: Any = None,
    ) -> None:
        if not isinstance(target, Parameterized):
            raise expected("a model as the target", target)
        self.target = target
        wanted = to_tags(tags or {})
        _refuse_two_members(target, wanted)
        self.selection = storage_of(target).layout.trainable(wanted)
        if not self.selection.size:
            narrowed = f" with the tags {tags}" if tags else ""
            raise NetspecError(f"the target has no trainable parameter{narrowed}")

        self.transforms = framework.transforms()
        self.traces = Traces(target, self.transforms)
        function = UserFunction(loss, "the loss", self.traces, may_take_seed)
        self.takes_seed = function.takes_seed
        self.traces.watch(function.function)
        self.batch_norms = BatchNorms(target, self.transforms)
        reporting = functools.partial(function, report=self.batch_norms.report)
        self.loss = Scalar(reporting, "the loss", self.traces)

        self._constraint: Scalar | None = None
        self.bound = math.inf
        self.ranks = Ranks(comm)

    def constrain(self, constraint: MeanKL | Loss, bound: float) -> None:
        """Adds the condition `constraint <= bound`."""
        self._constraint = constraint_function(constraint, self.traces)
        with at("leq_constraint", 1):
            self.bound = POSITIVE.convert(bound)

    @property
    def is_constrained(self) -> bool:
        return self._constraint is not None

    @property
    def constraint(self) -> Scalar:
        """The constraint with its derivatives."""
        if self._constraint is None:
            raise AttributeError("this problem has no constraint")
        return self._constraint

    def checked_batch(self, nest: Any) -> Batch:
        """The user's nest as a `Batch`.

        An array of flattened Dict observations or actions carries the order of its parts. A tensor
        will not, so that order is compared with the target's here.
        """
        for leaf in leaves(nest):
            if order := order_in(leaf):
                for model in members_of(self.target):
                    _require_order(model, order)
        return Batch.of(nest)


def _refuse_two_members(target: Parameterized, tags: WantedTags) -> None:
    """Two members' tags would select only what they share, which is hardly what is meant."""
    layouts = [storage_of(model).layout for model in members_of(target)]
    names = {layout.name for layout in layouts if isinstance(layout, MemberLayout)}
    members = [tag for tag, is_wanted in tags.items() if is_wanted and tag in names]
    if len(members) > 1:
        raise NetspecError(
            f"a parameter must have all of the tags, so {show(members)} would train only what "
            f"these members share; to train each of them, pass tags={show(EITHER.join(members))}"
        )


def _require_order(model: Parameterized, given: Order) -> None:
    """Raises if one of the model's spaces has these parts in another order."""
    for name in ("observation_space", "action_space"):
        space = getattr(model, name, None)
        if isinstance(space, Space) and differ(given, order_of(space)):
            raise NetspecError(
                f"the batch has {describe(given)}, but the {name} of the {type(model).__name__} "
                f"has {describe(order_of(space))}; build models and buffers from one env_spec, or "
                "use buffer.clone(env_spec=model.env_spec)"
            )
