"""What stable-baselines3's `model.save` and `policy.save` write: a policy's class, options, spaces and tensors."""

import base64
import contextlib
import io
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from netspec.core.errors import printable, show
from netspec.importers.archives import Members, members_of_zip
from netspec.importers.pickles.machine import Call, Global
from netspec.importers.pickles.records import Reader, StandIn
from netspec.importers.pickles.streams import Budget, Stream, Unreadable
from netspec.importers.pytorch.state_dicts import (
    POLICY,
    TorchFile,
    opened_members,
    read_policy,
    sb3_members,
)
from netspec.importers.sb3.spaces import Key, SpaceReader, arrays_of
from netspec.io.container import looks_like_zip
from netspec.spaces import Space

_STOCK_POLICY = re.compile(
    r"(stable_baselines3\.(common|ppo|sac|td3|dqn)|sb3_contrib\.(ars|qrdqn|tqc|common\.(recurrent|maskable)))"
    r"\.policies\.((Maskable|Recurrent)?(MultiInput)?ActorCritic(Cnn)?|PPO|SAC|TQC|TD3|(QR)?DQN|ARS(Linear)?|Cnn|MultiInput)"
    r"Policy"
    r"|sbx\.(ppo|dqn|sac|tqc|td3|crossq)\.policies\.(PPO|DQN|Cnn|CNN|TD3|(Simba)?(SAC|TQC|CrossQ))Policy"
)


class Saved:
    """What both kinds of file say.

    Attributes:
        is_stock: Whether the policy's class is one that stable-baselines3, sb3-contrib or SBX ships.
        release: The major and minor version whose meaning the options have.
        has_goal: Whether it is from before 1.1, when HER joined the observation and the goal for the policy.
        flax_policy: SBX's policy, which holds its own parameters. Then there are no `tensors`.
        last_seen: The observations that the policy saw last in training, by part, with an axis of environments.
        last_raw: What the algorithm kept as their form before `VecNormalize`.
    """

    policy_class: str
    release: tuple[int, ...]
    version: str | None = None
    is_stock = True
    is_maskable = False
    is_off_policy = False
    has_goal = False
    flax_policy: StandIn | None = None

    def __init__(self, max_bytes: int) -> None:
        self.spaces = SpaceReader(max_bytes)
        self.tensors: dict[str, Any] = {}
        self.last_seen: dict[Key, Any] = {}
        self.last_raw: dict[Key, Any] = {}

    def option(self, key: str, default: Any) -> Any:
        """One of the `policy_kwargs`, with a class as its full name."""
        raise NotImplementedError

    def printed(self, key: str) -> str:
        """An option, for a message."""
        value = self.option(key, None)
        return printable(str(getattr(value, "class_name", value))[:200])

    def stored_space(self, role: str) -> Any:
        raise NotImplementedError

    def space(self, role: str) -> Space:
        return self.spaces.convert(self.stored_space(role), role)

    def number(self, key: str, default: float) -> float:
        """An option that is a number or a flag."""
        value: Any = self.option(key, default)
        is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
        if not (is_number and (-1e38 < value < 1e38 or value == math.inf)):
            raise Unreadable(f"its {key} is {show(value)}, where a number was expected")
        return float(value)


@contextlib.contextmanager
def opened_model(path: str, max_bytes: int) -> Iterator[Saved]:
    """The content of either kind of file, or of the folder that it was unpacked to."""
    with opened_members(path, max_bytes) as members:
        if members is not None:
            yield _from_members(_without_outer_zip(members, max_bytes), max_bytes)
            return
    reader = TorchFile(max_bytes)
    try:
        with open(path, "rb") as file:
            content = reader.read(file)
    except Unreadable as error:
        raise Unreadable(
            f"it is not a zip, as stable-baselines3's `model.save` writes, and {error}"
        ) from error
    yield SavedPolicy(content, reader.modules, max_bytes)


def _without_outer_zip(members: Members, max_bytes: int) -> Members:
    """A download service may put the zip, alone, in another."""
    if len(members.names) != 1 or not min(members.names).endswith(".zip"):
        return members
    content = members.read(min(members.names))
    if not looks_like_zip(content):
        return members
    return members_of_zip(io.BytesIO(content), Budget(max_bytes, "bytes"))


def _from_members(members: Members, max_bytes: int) -> Saved:
    if "parameter_list" in members.names:
        raise Unreadable(
            "it is from the earlier stable-baselines, on TensorFlow, and not from stable-baselines3"
        )
    if model := sb3_members(members):
        return SavedModel(model, max_bytes)
    if zips := sorted(name for name in members.names if name.endswith(".zip")):
        raise Unreadable(
            f"it is no model itself, but holds {show(zips)}; give one of those, as a file"
        )
    if not members.folders_with("data.pkl"):
        raise Unreadable(
            f"it lacks data and {POLICY}, which stable-baselines3's `model.save` writes"
        )
    reader = TorchFile(max_bytes)
    content = reader.read_members(members)
    return SavedPolicy(content, reader.modules, max_bytes)


def _uncompiled(name: str) -> str:
    """`torch.compile` puts the module that it wraps under `_orig_mod`."""
    return ".".join(step for step in name.split(".") if step != "_orig_mod")


def _state_dict(stored: Any, prefix: str = "") -> dict[str, Any]:
    if type(stored) is not dict or not all(isinstance(key, str) for key in stored):
        raise Unreadable("it is damaged: its tensors are no state dict")
    tensors = {prefix + _uncompiled(key): tensor for key, tensor in stored.items()}
    if len(tensors) < len(stored):
        raise Unreadable("it holds two tensors of one name, one compiled and one not")
    return tensors


class SavedModel(Saved):
    """What `model.save` writes. Entries of its `data` are read as needed: most never are, and some hold bytecode."""

    def __init__(self, members: Members, max_bytes: int) -> None:
        super().__init__(max_bytes)
        self._reader = Reader(max_bytes)
        self._data = self._json(members.read("data"))
        if "_stable_baselines3_version" in members.names:
            self.version = printable(
                members.read("_stable_baselines3_version")[:40].decode("latin-1").strip()
            )
        self.release = tuple(int(x) for x in re.findall(r"\d+", self.version or "0")[:2])
        self.policy_class, self.is_stock = self._class()
        self.is_maskable = "Maskable" in self.policy_class + str(
            self._optional("rollout_buffer_class")
        )
        self.is_off_policy = "learning_starts" in self._data
        self.has_goal = "model_class" in self._data and "goal_selection_strategy" in self._data
        options = self._entry("policy_kwargs") if self._data.get("policy_kwargs") else {}
        self._options = getattr(options, "entries", options)
        if not isinstance(self._options, dict):
            raise Unreadable("it is damaged: its policy_kwargs are no dict")
        if "policy" in self._data and POLICY not in members.names:
            self.flax_policy = self._reader.plain(self._entry("policy"))
            if not isinstance(self.flax_policy, StandIn):
                raise Unreadable("it is damaged: its policy is no object")
        else:
            self.tensors = _state_dict(read_policy(members, max_bytes))
        self.last_seen = arrays_of(self._optional("_last_obs"))
        self.last_raw = arrays_of(self._optional("_last_original_obs"))

    def option(self, key: str, default: Any) -> Any:
        return self._reader.plain(self._options.get(key, default))

    def printed(self, key: str) -> str:
        """As Python showed it when the zip was written."""
        return printable(str(self._data["policy_kwargs"].get(key, "which it does not name"))[:200])

    def stored_space(self, role: str) -> Any:
        return self._reader.plain(self._entry(role))

    def _json(self, text: bytes) -> dict[str, Any]:
        # A character may take four bytes once it is decoded, unless all are plain ASCII.
        is_narrow = text.isascii() and b"\\u" not in text
        self._reader.bytes.spend(len(text) if is_narrow else 4 * len(text))
        self._reader.steps.spend(sum(map(text.count, (b",", b"[", b"{"))))
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Unreadable("it is damaged: its member 'data' is not JSON") from error
        if not isinstance(data, dict):
            raise Unreadable("it is damaged: its member 'data' is no mapping")
        return data

    def _entry(self, key: str) -> Any:
        """JSON's value, or the records of its pickle."""
        if key not in self._data:
            raise Unreadable(f"it was saved without its {key}")
        if not isinstance(entry := self._data[key], dict) or ":serialized:" not in entry:
            return entry
        try:
            content = base64.b64decode(entry[":serialized:"])
            return self._reader.next_pickle(Stream(io.BytesIO(content), self._reader.bytes))
        except (ValueError, TypeError) as error:
            raise Unreadable(f"cannot read its {key}: {error}") from error

    def _optional(self, key: str) -> Any:
        """An entry as an array, a name or a dict of those; None if it is absent."""
        value = self._reader.plain(self._entry(key)) if key in self._data else None
        return (
            value
            if type(value) in (np.ndarray, str) or (type(value) is dict and arrays_of(value))
            else None
        )

    def _class(self) -> tuple[str, bool]:
        found = self._entry("policy_class")
        if isinstance(found, Global):
            return printable(str(found)[:200]), bool(_STOCK_POLICY.fullmatch(str(found)))
        if not isinstance(found, Call):
            raise Unreadable("it is damaged: its policy_class is no class")
        # cloudpickle stores a script's class whole: `_make_skeleton_class(type, name, ...)`, maybe in another call.
        args = found.args[0].args if found.args and isinstance(found.args[0], Call) else found.args
        words = [self._data["policy_class"].get("__module__"), *args[1:2]]
        return printable(".".join(word[:100] for word in words if isinstance(word, str))), False


class SavedPolicy(Saved):
    """What `save` of a policy, an actor or a Q-network writes: its arguments and tensors, but not its class."""

    policy_class = "not recorded"

    def __init__(self, content: Any, modules: set[str], max_bytes: int) -> None:
        super().__init__(max_bytes)
        arguments = content.get("data") if type(content) is dict else None
        if type(arguments) is not dict or "observation_space" not in arguments:
            raise Unreadable(
                "it does not hold a policy's spaces, as `model.save` and `policy.save` write them; "
                "read_state_dict opens whatever torch.save wrote"
            )
        self._arguments = {key: value for key, value in arguments.items() if value is not None}
        self.release = (1, 2) if "sde_net_arch" in arguments else (2, 0)
        self.is_maskable = "ortho_init" in arguments and "use_sde" not in arguments
        self.tensors = _state_dict(content.get("state_dict"))
        if isinstance(
            extractor := arguments.get("features_extractor"), StandIn
        ):  # only a part of a policy has one
            self._arguments["features_extractor_class"] = extractor.class_name
            owner = next(
                (x for x in ("q_net", "quantile_net") if f"{x}.0.weight" in self.tensors), "actor"
            )
            self.tensors = _state_dict(self.tensors, f"{owner}.")
        if "action_net.0.weight" in self.tensors:
            self._arguments["squash_output"] = _ars_ends_in_tanh(self.tensors, modules)

    def option(self, key: str, default: Any) -> Any:
        return self._arguments.get(key, default)

    def stored_space(self, role: str) -> Any:
        return self._arguments.get(role)


def _ars_ends_in_tanh(tensors: dict[str, Any], modules: set[str]) -> bool:
    """ARS leaves `squash_output` out of the file, but the tanh is listed as a module after the last linear layer."""
    names = {_uncompiled(name) for name in modules}
    if "action_net.0" not in names:
        raise Unreadable(
            "it does not say whether ARS squashed its output; import the zip of `model.save`"
        )
    linear_layers = sum(key.endswith(".weight") for key in tensors)
    return f"action_net.{2 * linear_layers - 1}" in names
