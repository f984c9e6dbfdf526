"""Reads a checkpoint, and finds its networks.

The file is a dict of state dicts. Here they become one, whose names start with the entry's, as in
"model_state_dict.actor.0.weight". A version's layout is then a table of names:

| Versions | Networks | Normalizers |
|---|---|---|
| 1 | All in `model_state_dict` | None |
| 2 | The same | Entries of their own, such as `obs_norm_state_dict` |
| 3 | The same | Among the networks, such as `actor_obs_normalizer` |
| From 4 | An entry each, such as `actor_state_dict` | In that entry |

A state dict also lists its modules, even those with no tensors. That shows what follows an MLP.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from netspec.core.errors import show
from netspec.importers.archives import opened_members
from netspec.importers.guards import Unreadable
from netspec.importers.pickles.records import Call
from netspec.importers.pytorch.reader import TorchReader
from netspec.importers.stacks.tensors import (
    Tensors,
    checked_state_dict,
    too_many_tensors,
    uncompiled_name,
)
from netspec.specs import limits

JOINT = "model_state_dict"
"""The entry that holds all networks, up to version 3."""

_NO_CHECKPOINT = (
    "it is no checkpoint of rsl_rl, which has model_state_dict, actor_state_dict or "
    "student_state_dict; read_state_dict opens whatever torch.save wrote"
)

# These hold tensors that only training reads. So does each entry with "optimizer" in its name.
_FOR_TRAINING = {
    "infos",
    "log_alpha",
    "max_abs_return",
    "return_normalizer_state_dict",
    "rnd_state_dict",
}


ModelKind = Literal["policy", "value", "q_function"]


class Place(NamedTuple):
    """Where a checkpoint keeps the modules of one network. It need not have them all.

    Attributes:
        normalizer: The one place, of those in different versions, that this checkpoint uses.
        cnns: Its encoders of images.
        std_owner: The module that has the standard deviation; None if the network never has one.
    """

    kind: ModelKind
    body: str
    memory: str
    normalizer: str
    cnns: str
    std_owner: str | None = None

    @property
    def modules(self) -> tuple[str, ...]:
        return self.body, self.memory, self.normalizer, self.cnns


class _Reader(TorchReader):
    """Also keeps the modules of each state dict apart, by the `id` of the dict that it became."""

    def __init__(self, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self.modules_by_id: dict[int, list[str]] = {}

    def _convert_call(self, call: Call, depth: int) -> Any:
        converted = super()._convert_call(call, depth)
        metadata = call.state.get("_metadata") if isinstance(call.state, dict) else None
        if isinstance(metadata, Call):
            names = [name for name in metadata.entries if isinstance(name, str)]
            self.modules_by_id[id(converted)] = names
        return converted


class Checkpoint:
    """The tensors of a checkpoint that may take part in acting or in a critic.

    Attributes:
        stored: Their values, by their full names.
        tensors: The same, for taking them one by one.
        modules: The full names of the modules, of those state dicts that list them.
        iteration: The iteration of training after which it was written, if it says.
    """

    def __init__(self, path: str, max_bytes: int) -> None:
        reader = _Reader(max_bytes)
        with opened_members(path, max_bytes) as members:
            if members is not None:
                content = reader.read_members(members)
            else:
                with open(path, "rb") as file:
                    content = reader.read_file(file)
        self.stored: dict[str, Any] = {}
        self.modules: set[str] = set()
        self._entries = _entries_with_tensors(content)
        for entry, value in self._entries.items():
            self._add(entry, value, reader.modules_by_id.get(id(value), []))
        self.tensors = Tensors(self.stored)
        self.iteration = content["iter"] if type(content.get("iter")) is int else None

    def _add(self, entry: str, value: Any, modules: Sequence[str]) -> None:
        if type(value) is dict and all(isinstance(key, str) for key in value):
            self.stored |= {f"{entry}.{key}": x for key, x in checked_state_dict(value).items()}
        else:  # no version writes such an entry, so it will be left over
            self.stored[entry] = value
        self.modules.update(uncompiled_name(f"{entry}.{name}") for name in modules)
        if max(len(self.stored), len(self.modules)) > limits.SB3_TENSORS:
            raise too_many_tensors()

    def has_tensors_in(self, module: str) -> bool:
        return self.tensors.has_any(f"{module}.")

    @property
    def may_be_of_version_1(self) -> bool:
        """Whether it has nothing that came later. Version 2 with no normalizer has the same."""
        later = ("norm", "student", "log_std")
        names = [*self.stored, *self.modules]
        return JOINT in self._entries and not any(word in x for x in names for word in later)

    def places(self) -> dict[str, Place]:
        """The networks, by the keys of their models. One of them is "policy"."""
        if JOINT in self._entries:
            return self._joint_places()
        if "student_state_dict" in self._entries:
            places = {"policy": _own_place("policy", "student_state_dict")}
            return places | {"teacher": _own_place("policy", "teacher_state_dict")}
        if "actor_state_dict" in self._entries:
            places = {"policy": _own_place("policy", "actor_state_dict")}
            return places | dict(self._own_critics())
        raise Unreadable(_NO_CHECKPOINT)

    def _joint_places(self) -> dict[str, Place]:
        """Up to version 3, one module holds an actor and a critic, or a student and a teacher."""
        if self.has_tensors_in(f"{JOINT}.student"):
            return {
                "policy": self._joint_place("policy", "student", "obs", std_owner=JOINT),
                "teacher": self._joint_place("policy", "teacher", "privileged_obs"),
            }
        # Version 2.3 renamed the entry of the critic's normalizer.
        is_renamed = "privileged_obs_norm_state_dict" in self._entries
        critic_input = "privileged_obs" if is_renamed else "critic_obs"
        return {
            "policy": self._joint_place("policy", "actor", "obs", std_owner=JOINT),
            "value": self._joint_place("value", "critic", critic_input),
        }

    def _joint_place(
        self, kind: ModelKind, role: str, input_name: str, std_owner: str | None = None
    ) -> Place:
        """`input_name` is what version 2 calls the network's observations."""
        normalizer = f"{JOINT}.{role}_obs_normalizer"
        if not self.has_tensors_in(normalizer):
            normalizer = f"{input_name}_norm_state_dict"
        return Place(
            kind,
            body=f"{JOINT}.{role}",
            memory=f"{JOINT}.memory_{role[0]}.rnn",
            normalizer=normalizer,
            cnns=f"{JOINT}.{role}_cnns",
            std_owner=std_owner,
        )

    def _own_critics(self) -> Iterator[tuple[str, Place]]:
        """PPO's critic, or else SAC's numbered ones with their targets."""
        if not self.has_tensors_in("critic_state_dict.0"):
            yield "value", _own_place("value", "critic_state_dict")
        for i in itertools.count():
            if not self.has_tensors_in(f"critic_state_dict.{i}"):
                return
            yield f"qf{i}", _own_place("q_function", f"critic_state_dict.{i}")
            yield f"qf{i}_target", _own_place("q_function", f"target_critic_state_dict.{i}")


def _own_place(kind: ModelKind, module: str) -> Place:
    """From version 4, each network is a module of its own, and all have the same parts."""
    return Place(
        kind,
        body=f"{module}.mlp",
        memory=f"{module}.rnn.rnn",
        normalizer=f"{module}.obs_normalizer",
        cnns=f"{module}.cnns",
        std_owner=module,
    )


def _entries_with_tensors(content: Any) -> dict[str, Any]:
    """The entries of the file that hold arrays, less those that are known to serve training."""
    if type(content) is not dict:
        raise Unreadable(_NO_CHECKPOINT)
    if len(content) > limits.SB3_TENSORS:
        raise too_many_tensors()
    entries = {}
    without_arrays: set[int] = set()
    for key, value in content.items():
        entry = key if isinstance(key, str) else show(key)
        is_for_training = entry in _FOR_TRAINING or "optimizer" in entry
        if not is_for_training and _holds_arrays(value, without_arrays):
            entries[entry] = value
    return entries


def _holds_arrays(value: Any, without_arrays: set[int]) -> bool:
    """Searches nested data, which may have cycles. It adds to the `id`s known to hold no array."""
    seen: set[int] = set()
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, np.ndarray):
            return True
        is_new = id(value) not in seen and id(value) not in without_arrays
        if is_new and isinstance(value, dict | list | tuple):
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    without_arrays |= seen
    return False
