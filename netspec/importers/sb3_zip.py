"""What a stable-baselines3 zip says: the policy's class and options, its spaces and its tensors."""

import base64
import io
import json
import math
import re
from typing import Any, BinaryIO

import numpy as np

from netspec.core.errors import printable, show
from netspec.importers.archives import Archive
from netspec.importers.machine import Call, Global
from netspec.importers.records import Reader, StandIn
from netspec.importers.streams import Budget, Stream, Unreadable
from netspec.importers.torch_files import POLICY, read_policy
from netspec.io.container import looks_like_zip
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space
from netspec.spaces.images import Image

BY_HAND = "read its weights with netspec.read_state_dict, and set them in a model of your own spec"

_STOCK_POLICY = re.compile(
    r"(stable_baselines3\.(common|ppo|sac|td3|dqn)|sb3_contrib\.(ars|qrdqn|tqc|common\.(recurrent|maskable)))"
    r"\.policies\.((Maskable|Recurrent)?(MultiInput)?ActorCritic(Cnn)?|PPO|SAC|TQC|TD3|(QR)?DQN|ARS(Linear)?|Cnn|MultiInput)"
    r"Policy"
)
_OTHER_ZIPS = {
    "/data.pkl": "read_state_dict opens what torch.save wrote",
    "/" + POLICY: "they lie in a folder, so zip that folder's contents instead",
    ".zip": "it holds another zip, so unpack that first",
}


class Zip:
    """The entries of its `data` are read as they are asked for. Most are never needed, and some hold bytecode.

    Attributes:
        is_stock: Whether the policy's class is one that stable-baselines3 or sb3-contrib ships.
        notes: What the user must know of the spaces.
    """

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        archive, self._reader, self.notes = _archive(file, max_bytes), Reader(max_bytes), list[str]()
        self._entries = Budget(max_bytes // 256, "entries of spaces")  # each has bounds, or a row of weights
        self.data = self._json(archive.read("data"))
        member = "_stable_baselines3_version"
        self.version = (
            printable(archive.read(member)[:40].decode("latin-1").strip()) if member in archive.names else None
        )
        self.policy_class, self.is_stock = self._class()
        self._options = self._entry("policy_kwargs") if self.data.get("policy_kwargs") else {}
        self._options = getattr(self._options, "entries", self._options)
        if not isinstance(self._options, dict):
            raise Unreadable("it is damaged: its policy_kwargs are no dict")
        self.tensors = read_policy(archive, max_bytes)
        if type(self.tensors) is not dict or not all(isinstance(key, str) for key in self.tensors):
            raise Unreadable(f"it is damaged: {POLICY} is no state dict")

    def _json(self, text: bytes) -> dict[str, Any]:
        self._reader.bytes.spend(4 * len(text))  # a character may take that much once it is decoded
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
        if key not in self.data:
            raise Unreadable(f"it was saved without its {key}")
        if not isinstance(entry := self.data[key], dict) or ":serialized:" not in entry:
            return entry
        try:
            content = base64.b64decode(entry[":serialized:"])
            return self._reader.next_pickle(Stream(io.BytesIO(content), self._reader.bytes))
        except (ValueError, TypeError) as error:
            raise Unreadable(f"cannot read its {key}: {error}") from error

    def _class(self) -> tuple[str, bool]:
        found = self._entry("policy_class")
        if isinstance(found, Global):
            return printable(str(found)[:200]), bool(_STOCK_POLICY.fullmatch(str(found)))
        if not isinstance(found, Call):
            raise Unreadable("it is damaged: its policy_class is no class")
        # cloudpickle stores a script's class whole: `_make_skeleton_class(type, name, ...)`, maybe in another call.
        args = found.args[0].args if found.args and isinstance(found.args[0], Call) else found.args
        words = [self.data["policy_class"].get("__module__"), *args[1:2]]
        return printable(".".join(word[:100] for word in words if isinstance(word, str))), False

    def option(self, key: str, default: Any) -> Any:
        """One of the `policy_kwargs`, with a class as its full name."""
        return self._reader.plain(self._options.get(key, default))

    def number(self, key: str, default: float) -> float:
        """An option that is a number or a flag."""
        value: Any = self.option(key, default)
        is_number = isinstance(value, int | float | np.integer | np.floating | np.bool_)
        if not (is_number and (-1e38 < value < 1e38 or value == math.inf)):
            raise Unreadable(f"its {key} is {show(value)}, where a number was expected")
        return float(value)

    def printed(self, key: str) -> str:
        """How Python showed an option when the zip was written."""
        return printable(str(self.data["policy_kwargs"].get(key, "which it does not name"))[:200])

    def is_before(self, major: int, minor: int) -> bool:
        """Whether an earlier version than this wrote it."""
        return [int(x) for x in re.findall(r"\d+", self.version or "0")[:2]] < [major, minor]

    def space(self, key: str) -> Space:
        return self.to_space(self._reader.plain(self._entry(key)), key)

    def to_space(self, stored: Any, key: str) -> Space:
        try:
            return self._space(stored, key)
        except Unreadable:
            raise
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise Unreadable(f"it is damaged: its {key} is not valid: {printable(str(error))[:200]}") from error

    def _space(self, stored: Any, role: str, within_dict: bool = False) -> Space:
        """The space as stable-baselines3 treats it."""
        module, _, name = stored.class_name.rpartition(".") if isinstance(stored, StandIn) else ("", "", show(stored))
        kind, observed = name if re.match(r"gym(nasium)?\.spaces\b", module) else None, role == "observation_space"
        if kind == "Dict" and observed and not within_dict:
            self._entries.spend(256 * len(stored.spaces))
            return Dict({key: self._space(part, role, True) for key, part in stored.spaces.items()})
        if kind in ("Discrete", "MultiDiscrete") and np.any(stored.get("start", 0)):
            self.notes.append(f"the choices of its {role} count from 0, since stable-baselines3 ignores their start")
        self._entries.spend(_entry_count(kind, stored))
        if kind == "Discrete":
            return Discrete(stored.n)
        if kind == "MultiDiscrete":
            return MultiDiscrete(stored.nvec)
        if kind == "MultiBinary":
            return MultiBinary(stored.n)
        if kind != "Box":
            raise Unreadable(f"its {role} holds a {show(f'{module}.{name}')}, which is not a stock space; {BY_HAND}")
        low, high, dtype = stored.low, stored.high, stored.dtype
        if not observed and dtype.kind != "f":  # `predict` does not round
            dtype = np.float32
        is_image = low.ndim == 3 and dtype == np.uint8 and (low == 0).all() and (high == 255).all()
        return (Image if is_image else Box)(low, high, low.shape, dtype)


def _entry_count(kind: str | None, stored: Any) -> int:
    """Of a space's flat form, before any of it is made."""
    if kind in ("Discrete", "MultiBinary"):
        return abs(int(np.prod(stored.n, dtype=float)))
    if kind == "MultiDiscrete":
        return int(np.abs(stored.nvec).sum(dtype=float))
    return stored.low.size if kind == "Box" else 0


def _archive(file: BinaryIO, max_bytes: int) -> Archive:
    if not looks_like_zip(file.read(4)):
        raise Unreadable("it is not a zip, as stable-baselines3's `model.save` writes")
    archive = Archive(file, Budget(max_bytes, "bytes"))
    if "parameter_list" in archive.names:
        raise Unreadable("it is from the earlier stable-baselines, on TensorFlow, and not from stable-baselines3")
    if missing := sorted({"data", POLICY} - archive.names):
        hints = [hint for member, hint in _OTHER_ZIPS.items() if any(x.endswith(member) for x in archive.names)]
        hint = f"; {hints[0]}" if hints else ""
        raise Unreadable(f"it lacks {' and '.join(missing)}, which stable-baselines3's `model.save` writes{hint}")
    return archive
