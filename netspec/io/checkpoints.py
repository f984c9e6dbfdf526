"""The state of a whole training run, at a step."""

import contextlib
import json
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netspec.copies.stateful import held
from netspec.core import formats
from netspec.core.errors import LoadError, NetspecError, at, show
from netspec.core.kinds import COUNT, FLAG, SIZE
from netspec.io import container, items
from netspec.io.formats import old_checkpoints
from netspec.io.writing import FileWriter
from netspec.specs import limits
from netspec.support import paths
from netspec.support.atomic import SCRATCH_PREFIX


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

    A checkpoint holds named objects with all their state: netspec's, your own, those of PyTorch, JAX, TensorFlow and
    Keras, generators, and plain data with arrays. Each method takes them as a mapping, as keyword arguments, or both.

    Args:
        overwrite: Lets a new run save steps below those that the directory holds.
    """

    def __init__(
        self, directory: paths.Path, keep: int | None = 5, *, overwrite: bool = False
    ) -> None:
        self.directory = Path(paths.to_path(directory))
        with at("keep"):
            self.keep = None if keep is None else SIZE.convert(keep)
        with at("overwrite"):
            self._may_go_back = FLAG.convert(overwrite)

    @property
    def steps(self) -> list[int]:
        """The steps that have a file, in order."""
        names = (
            re.fullmatch(r"checkpoint-([0-9]+)\.safetensors", path.name)
            for path in self.directory.glob("checkpoint-*")
        )
        return sorted(
            int(name[1]) for name in names if name and name[0] == self._path(int(name[1])).name
        )

    def _path(self, step: int) -> Path:
        return self.directory / f"checkpoint-{step:09d}.safetensors"

    def save(self, step: int, objects: Mapping[str, Any] | None = None, /, **named: Any) -> Path:
        """Writes the objects as one unit, atomically, then removes the oldest checkpoints.

        What could not be restored is refused. A model that holds NaN gives a warning, and then nothing is removed.
        A step below the newest is refused, unless this object has restored from here or may `overwrite`. The later
        checkpoints are then set aside, so that `restore` gives this one.
        """
        with at("step"):
            step = COUNT.convert(step)
        given, path = {**(objects or {}), **named}, self._path(step)
        if not given:
            raise NetspecError("nothing to save; name the objects, as in save(step, policy=policy)")
        self._require_turn(step)
        writer = FileWriter(given, keeps_state=True, keeps_episodes=True)
        with held(writer.models.values()):
            record = {"step": step, **items.describe(given, writer)}
            if spoilt := record["spoilt"]:
                outcome = (
                    "the checkpoint of that step stays as it was"
                    if path.exists()
                    else "no older one is removed"
                )
                warnings.warn(
                    f"at step {step}, {show(spoilt[0])} holds NaN or infinity; {outcome}",
                    stacklevel=2,
                )
            if not (spoilt and path.exists()):
                self._write(path, record, writer.tensors)
        if not spoilt:
            self._set_aside_after(step)
            self._tidy(step)
        return path

    def _require_turn(self, step: int) -> None:
        newest = max(self.steps, default=step)
        if newest > step and not self._may_go_back:
            raise NetspecError(
                f"{self.directory} holds step {newest}, which restore would prefer to step {step}; restore from "
                "there first, choose another directory, or pass overwrite=True to Checkpoints"
            )

    def _write(self, path: Path, record: dict[str, Any], tensors: container.Tensors) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            container.write(path, record, tensors)
        except container.HeaderTooLargeError:
            parts = {
                name.partition("/")[0]: entry for name, entry in reversed(record["models"].items())
            }
            name = max(
                record["items"],
                key=lambda name: len(json.dumps([record["items"][name], parts.get(name)])),
            )
            raise NetspecError(
                f"cannot checkpoint {show(name)}: it takes the file's header above the limit of "
                f"{limits.HEADER_BYTES >> 20} MB; store its many small values as a few arrays"
            ) from None

    def _set_aside_after(self, step: int) -> None:
        """Moves the later checkpoints into a new folder. They are of another run, or of a branch that was left."""
        later = [self._path(x) for x in self.steps if x > step] if self._may_go_back else []
        if later:
            folder = Path(tempfile.mkdtemp(prefix="superseded-", dir=self.directory))
            for path in later:
                path.rename(folder / path.name)

    def _tidy(self, step: int) -> None:
        steps = self.steps
        if self.keep:
            for old in [
                x for x in steps if x <= step and container.was_written_here(self._path(x))
            ][: -self.keep]:
                self._path(old).unlink(missing_ok=True)
        for scratch in self.directory.glob(
            SCRATCH_PREFIX + "?" * 8
        ):  # left by a writer that was killed
            with contextlib.suppress(OSError):
                is_draft = all(
                    file.name.startswith(("checkpoint-", ".tmp")) for file in scratch.iterdir()
                )
                if is_draft and time.time() - scratch.stat().st_mtime > 3600:
                    shutil.rmtree(scratch)

    def restore(
        self, objects: Mapping[str, Any] | None = None, /, *, step: int | None = None, **named: Any
    ) -> Checkpoint:
        """Restores the newest whole checkpoint, or that of `step`, warning of each damaged one that it skips.

        The given objects are restored in place, all or none, and so are lists, dicts and arrays. What is immutable,
        such as a number, comes back in the result, and in `objects` if that is a dict. With no objects given, new
        ones are built from the stored specs.
        """
        return self._restore(objects, named, step)

    def _restore(
        self, objects: Mapping[str, Any] | None, named: dict[str, Any], step: int | None
    ) -> Checkpoint:
        given = {**(objects or {}), **named}
        step, record, tensors = (
            self._newest(self.steps) if step is None else (step, *self._read(step))
        )
        try:
            restored = items.restore(record, tensors, given)
        except NetspecError as error:
            raise container.load_error(self._path(step), str(error)) from error.__cause__
        for name in restored.keys() & set(record["spoilt"]):
            warnings.warn(
                f"at step {step}, {show(name)} holds NaN or infinity; try an earlier step=",
                stacklevel=3,
            )
        if isinstance(objects, MutableMapping):
            objects.update({name: restored[name] for name in objects if name not in named})
        self._may_go_back = True
        return Checkpoint(step, restored)

    def restore_or_initialize(
        self, objects: Mapping[str, Any] | None = None, /, **named: Any
    ) -> Checkpoint:
        """`restore`, or if there is no checkpoint at all, the objects as they are. `restored` says which."""
        if not self.steps:
            return Checkpoint(0, {**(objects or {}), **named}, restored=False)
        return self._restore(objects, named, None)

    def wait(self, timeout: float, after: int | None = None) -> int:
        """Waits up to `timeout` seconds for a whole checkpoint with a step above `after`, and gives the newest step."""
        deadline, damaged = time.monotonic() + timeout, None
        while True:
            with contextlib.suppress(FileNotFoundError):
                found = {
                    step: self._path(step).stat().st_mtime_ns
                    for step in self.steps
                    if after is None or step > after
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
                raise CheckpointTimeoutError(
                    f"no whole checkpoint{beyond} came to {self.directory} in {timeout:g} s"
                )
            time.sleep(0.05)

    def _newest(self, steps: list[int]) -> tuple[int, dict[str, Any], container.Tensors]:
        for step in reversed(steps):
            try:
                return step, *self._read(step)
            except container.NewerFormatError:
                raise
            except LoadError as error:
                if not self._path(step).exists() and self.steps[-1:] > [
                    step
                ]:  # a writer has just moved on
                    return self._newest(self.steps)
                warnings.warn(f"skipped a damaged checkpoint: {error}", stacklevel=4)
        raise container.load_error(
            self.directory,
            "every checkpoint here is damaged" if steps else "there is no checkpoint here",
        )

    def _read(self, step: int) -> tuple[dict[str, Any], container.Tensors]:
        record, tensors = container.read(self._path(step))
        try:
            if record["format_version"] <= formats.LAST_OLD_VERSION:
                old_checkpoints.unpack_items(record, tensors)
            _ = record["items"].keys(), record["spoilt"]
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
            raise container.load_error(self._path(step), "not a checkpoint") from None
        return record, tensors
