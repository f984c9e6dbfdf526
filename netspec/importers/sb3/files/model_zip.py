"""Reads the zip that `model.save` writes. Three of its members are needed:

- `data`: JSON with the algorithm's attributes. One that JSON cannot hold is a dict, which has its
  pickle in base64 under ":serialized:", and each of its own entries as Python printed it.
- `policy.pth`: the policy's state dict. SBX has none, and pickles its whole policy into `data`.
- `_stable_baselines3_version`.
"""

import base64
import io
import json
import re
from typing import Any, NamedTuple

from netspec.core.errors import printable
from netspec.importers.archives import Members
from netspec.importers.guards import Unreadable, shortened
from netspec.importers.pickles.reader import Reader
from netspec.importers.pickles.records import Call, Global, Record
from netspec.importers.pickles.stand_in import StandIn
from netspec.importers.pickles.streams import Stream
from netspec.importers.pytorch.state_dicts import SB3_POLICY, read_sb3_policy
from netspec.importers.sb3.parts import arrays_by_part
from netspec.importers.sb3.saved import PolicyKwargs, Saved
from netspec.importers.stacks.tensors import checked_state_dict

_VERSION = "_stable_baselines3_version"
_LONGEST_VERSION = 40

_STOCK_TORCH_POLICY = re.compile(
    r"""
    ( stable_baselines3 \. (common|ppo|sac|td3|dqn)
    | sb3_contrib \. (ars|qrdqn|tqc|common\.recurrent|common\.maskable)
    )
    \.policies\.
    ( (Maskable|Recurrent)? (MultiInput)? ActorCritic (Cnn)?
    | PPO | SAC | TQC | TD3 | DQN | QRDQN | ARS | ARSLinear | Cnn | MultiInput
    )
    Policy
    """,
    re.VERBOSE,
)
_STOCK_SBX_POLICY = re.compile(
    r"""
    sbx \. (ppo|dqn|sac|tqc|td3|crossq) \.policies\.
    ( PPO | DQN | Cnn | CNN | TD3 | (Simba)? (SAC|TQC|CrossQ) ) Policy
    """,
    re.VERBOSE,
)


def read_model_zip(members: Members, max_bytes: int) -> Saved:
    """Reads the members that `find_sb3_model` gave."""
    data = _Data(members.read("data"), max_bytes)
    version = _read_version(members)
    policy_class = _read_policy_class(data)
    buffer_class = data.value_or_none("rollout_buffer_class")
    has_maskable_buffer = isinstance(buffer_class, str) and "Maskable" in buffer_class
    kwargs = _read_policy_kwargs(data)
    is_sbx = "policy" in data and SB3_POLICY not in members.names
    if is_sbx:
        sbx_policy = _read_sbx_policy(data)
        tensors = {}
    else:
        sbx_policy = None
        tensors = checked_state_dict(read_sb3_policy(members, max_bytes))
    return Saved(
        policy_class=policy_class.name,
        is_stock=policy_class.is_stock,
        version=version,
        release=_major_and_minor(version or "0"),
        kwargs=kwargs,
        tensors=tensors,
        sbx_policy=sbx_policy,
        is_maskable="Maskable" in policy_class.name or has_maskable_buffer,
        is_off_policy="learning_starts" in data,
        is_early_her="model_class" in data and "goal_selection_strategy" in data,
        last_seen=arrays_by_part(data.value_or_none("_last_obs")),
        last_raw=arrays_by_part(data.value_or_none("_last_original_obs")),
        observation_space=data.value("observation_space"),
        action_space=data.value("action_space"),
    )


class _Data:
    """The member `data`. A pickle in it is read only if it is asked for: most never are.

    Attributes:
        json: Its entries, with the pickles still encoded.
        reader: Holds the limits that all those pickles share.
    """

    def __init__(self, text: bytes, max_bytes: int) -> None:
        self.reader = Reader(max_bytes)
        # The memory that parsing will take is charged first, in bytes and in objects.
        # A character may take four bytes once it is decoded, unless all are plain ASCII.
        is_ascii = text.isascii() and b"\\u" not in text
        self.reader.byte_budget.spend(len(text) if is_ascii else 4 * len(text))
        most_values = text.count(b",") + text.count(b"[") + text.count(b"{")
        self.reader.step_budget.spend(most_values)
        try:
            self.json: dict[str, Any] = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Unreadable("it is damaged: its member 'data' is not JSON") from error
        if not isinstance(self.json, dict):
            raise Unreadable("it is damaged: its member 'data' is no mapping")

    def __contains__(self, key: str) -> bool:
        return key in self.json

    def records(self, key: str) -> Record:
        """The records of an entry's pickle, or its JSON value if it is no pickle."""
        if key not in self.json:
            raise Unreadable(f"it was saved without its {key}")
        entry = self.json[key]
        if not isinstance(entry, dict) or ":serialized:" not in entry:
            return entry
        try:
            content = base64.b64decode(entry[":serialized:"])
            return self.reader.next_pickle(Stream(io.BytesIO(content), self.reader.byte_budget))
        except (ValueError, TypeError) as error:  # `Unreadable` too
            raise Unreadable(f"cannot read its {key}: {error}") from error

    def value(self, key: str) -> Any:
        """The entry under `key`, decoded and converted to plain data."""
        return self.reader.to_plain(self.records(key))

    def value_or_none(self, key: str) -> Any:
        return self.value(key) if key in self.json else None


class _PolicyClass(NamedTuple):
    name: str
    is_stock: bool


def _read_version(members: Members) -> str | None:
    """The version of SB3 that wrote the zip, safe for a message; None if it is not recorded."""
    if _VERSION not in members.names:
        return None
    text = members.read(_VERSION)[:_LONGEST_VERSION].decode("latin-1")
    return printable(text.strip())


def _major_and_minor(version: str) -> tuple[int, ...]:
    """`(2, 3)` for "2.3.0a1"."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def _read_policy_class(data: _Data) -> _PolicyClass:
    """The policy's class. The zip names it, or holds it whole if a script defined it."""
    record = data.records("policy_class")
    if isinstance(record, Global):
        name = str(record)
        is_stock = bool(_STOCK_TORCH_POLICY.fullmatch(name) or _STOCK_SBX_POLICY.fullmatch(name))
        return _PolicyClass(shortened(name), is_stock)
    if not isinstance(record, Call):
        raise Unreadable("it is damaged: its policy_class is no class")
    # cloudpickle writes `_make_skeleton_class(type, name, ...)`, maybe inside another call.
    is_wrapped = bool(record.args) and isinstance(record.args[0], Call)
    skeleton = record.args[0] if is_wrapped else record
    module = data.json["policy_class"].get("__module__")
    class_name = skeleton.args[1] if len(skeleton.args) > 1 else None
    name = ".".join(word[:100] for word in (module, class_name) if isinstance(word, str))
    return _PolicyClass(printable(name), is_stock=False)


def _read_policy_kwargs(data: _Data) -> PolicyKwargs:
    """Reads `policy_kwargs`. Each is converted only on demand, since many are never needed."""
    record = data.records("policy_kwargs") if data.json.get("policy_kwargs") else {}
    entries = record.entries if isinstance(record, Call) else record
    if not isinstance(entries, dict):
        raise Unreadable("it is damaged: its policy_kwargs are no dict")

    def get(key: str, default: Any) -> Any:
        return data.reader.to_plain(entries.get(key, default))

    def printed(key: str) -> str:
        return str(data.json["policy_kwargs"].get(key, "which it does not name"))

    return PolicyKwargs(get, printed)


def _read_sbx_policy(data: _Data) -> StandIn:
    policy = data.value("policy")
    if not isinstance(policy, StandIn):
        raise Unreadable("it is damaged: its policy is no object")
    return policy
