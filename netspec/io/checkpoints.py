"""The state of a whole training run, at a step."""

import contextlib
import copy
import re
import shutil
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netspec.core import specs
from netspec.core.errors import LoadError, NetspecError, at, show, unknown
from netspec.core.kinds import COUNT, SIZE
from netspec.io import container, items
from netspec.io.atomic import SCRATCH_PREFIX


@dataclass(frozen=True)
class Checkpoint:
    """What a restore gives. `checkpoint[name]` is `checkpoint.objects[name]`.

    Attributes:
        step: The step that it was saved at; 0 if nothing was restored.
        objects: By name.
        restored: False if there was no checkpoint, and the objects are as they were given.
    """

    step: int
    objects: dict[str, Any]
    restored: bool = True

    def __getitem__(self, name: str) -> Any:
        return self.objects[name]


class CheckpointTimeoutError(NetspecError, TimeoutError):
    """No checkpoint came in time."""


class Checkpoints:
    """A directory of checkpoints, one file each, of which the newest `keep` are kept.

    A checkpoint holds named netspec objects with all their state, built Keras optimizers, NumPy generators, and plain
    data with arrays. Each method takes them as a mapping, as keyword arguments, or both.
    """

    def __init__(self, directory: specs.Path, keep: int | None = 5) -> None:
        self.directory = Path(directory)
        with at("keep"):
            self.keep = None if keep is None else SIZE.convert(keep)

    @property
    def steps(self) -> list[int]:
        """The steps that have a file, in order."""
        names = (
            re.fullmatch(r"checkpoint-([0-9]+)\.safetensors", path.name) for path in self.directory.glob("checkpoint-*")
        )
        return sorted(int(name[1]) for name in names if name and name[0] == self._path(int(name[1])).name)

    def _path(self, step: int) -> Path:
        return self.directory / f"checkpoint-{step:09d}.safetensors"

    def save(self, step: int, objects: Mapping[str, Any] | None = None, /, **named: Any) -> Path:
        """Writes the objects as one unit, atomically, then removes the oldest checkpoints."""
        with at("step"):
            step = COUNT.convert(step)
        tensors: container.Tensors = {}
        described = {name: items.describe(value) for name, value in {**(objects or {}), **named}.items()}
        if not described:
            raise NetspecError("nothing to save; name the objects, as in save(step, policy=policy)")
        stored = {name: item | {"state": items.pack(item["state"], name, tensors)} for name, item in described.items()}
        self.directory.mkdir(parents=True, exist_ok=True)
        container.write(self._path(step), {"step": step, "items": stored}, tensors)
        self._tidy(step)
        return self._path(step)

    def _tidy(self, step: int) -> None:
        steps = self.steps
        if steps[-1] > step:
            warnings.warn(
                f"{self.directory} holds step {steps[-1]}, which restore will prefer to step {step}", stacklevel=3
            )
        for old in [other for other in steps if other <= step][: -self.keep] if self.keep else ():
            self._path(old).unlink(missing_ok=True)
        for scratch in self.directory.glob(SCRATCH_PREFIX + "*"):  # left by a writer that was killed
            with contextlib.suppress(OSError):
                if time.time() - scratch.stat().st_mtime > 3600:
                    shutil.rmtree(scratch)

    def restore(
        self, objects: Mapping[str, Any] | None = None, /, *, step: int | None = None, **named: Any
    ) -> Checkpoint:
        """Restores the newest whole checkpoint, or that of `step`, warning of each damaged one that it skips.

        The given objects are restored in place, all or none; plain data comes back in the result. With no objects
        given, new ones are built from the stored specs.
        """
        given = {**(objects or {}), **named}
        step, stored = self._newest(self.steps) if step is None else (step, self._read(step))
        before: list[tuple[items.Item, Any]] = []
        try:
            restored = {}
            for name in given or stored:
                if name not in stored:
                    raise NetspecError(unknown("object", name, stored))
                value = given[name] if given else items.make(stored[name])
                if given:
                    before.append((present := copy.deepcopy(items.describe(value)), value))
                    items.require_fit(stored[name], present, value)
                restored[name] = items.apply(stored[name], value)
        except BaseException as error:
            for item, value in reversed(before):
                items.apply(item, value)
            if isinstance(error, ValueError | KeyError | TypeError):
                raise container.load_error(self._path(step), f"cannot restore {show(name)}: {error}") from error
            raise
        return Checkpoint(step, restored)

    def restore_or_initialize(self, objects: Mapping[str, Any] | None = None, /, **named: Any) -> Checkpoint:
        """`restore`, or if there is no checkpoint at all, the objects as they are. `restored` says which."""
        given = {**(objects or {}), **named}
        return self.restore(given) if self.steps else Checkpoint(0, given, restored=False)

    def wait(self, timeout: float, after: int | None = None) -> int:
        """Waits up to `timeout` seconds for a whole checkpoint with a step above `after`, and gives the newest step."""
        deadline, damaged = time.monotonic() + timeout, None
        while True:
            with contextlib.suppress(FileNotFoundError):
                found = {
                    step: self._path(step).stat().st_mtime_ns for step in self.steps if after is None or step > after
                }
                try:
                    if found and found != damaged:
                        return self._newest(list(found))[0]
                except container.NewerFormatError:
                    raise
                except LoadError:
                    damaged = found
            if time.monotonic() >= deadline:
                beyond = "" if after is None else f" after step {after}"
                raise CheckpointTimeoutError(f"no whole checkpoint{beyond} came to {self.directory} in {timeout:g} s")
            time.sleep(0.05)

    def _newest(self, steps: list[int]) -> tuple[int, dict[str, items.Item]]:
        for step in reversed(steps):
            try:
                return step, self._read(step)
            except container.NewerFormatError:
                raise
            except LoadError as error:
                if not self._path(step).exists() and self.steps[-1:] > [step]:  # a writer has just moved on
                    return self._newest(self.steps)
                warnings.warn(f"skipped a damaged checkpoint: {error}", stacklevel=3)
        raise container.load_error(
            self.directory, "every checkpoint here is damaged" if steps else "there is no checkpoint here"
        )

    def _read(self, step: int) -> dict[str, items.Item]:
        record, tensors = container.read(self._path(step))
        try:
            return {
                name: item | {"state": items.unpack(item["state"], tensors)} for name, item in record["items"].items()
            }
        except (KeyError, TypeError, AttributeError, ValueError):
            raise container.load_error(self._path(step), "not a checkpoint") from None
