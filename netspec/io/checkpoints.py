"""A directory of checkpoints, each the state of a whole training run at one step.

This module sees to the files: which to write, keep, skip and wait for. `items` sees to the objects
in one. Stored pickles name `Checkpoint` and `Checkpoints` in this module.
"""

import contextlib
import copy
import json
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from netspec.copies.attributes import ABSENT
from netspec.copies.stateful import held
from netspec.core import formats
from netspec.core.errors import LoadError, NetspecError, at, show
from netspec.core.kinds import COUNT, FLAG, SIZE
from netspec.io import container, items
from netspec.io.formats import old_checkpoints
from netspec.io.schema import Record, Tensors
from netspec.io.writing import FileWriter
from netspec.specs import limits
from netspec.support import paths
from netspec.support.atomic import SCRATCH_PREFIX, move

_POLL_SECONDS = 0.05
_ABANDONED_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class Checkpoint:
    """The result of a restore. `checkpoint[name]` is short for `checkpoint.objects[name]`.

    Attributes:
        step: The step at which the checkpoint was saved, or 0 if nothing was restored.
        objects: The restored objects, by name.
        restored: False if there was no checkpoint, so that the objects are unchanged.
    """

    step: int
    objects: dict[str, Any]
    restored: bool = True

    def __getitem__(self, name: str) -> Any:
        return self.objects[name]


class CheckpointTimeoutError(NetspecError, TimeoutError):
    """No checkpoint came in time."""


class _WholeFile(NamedTuple):
    """The content of a checkpoint's file whose checksum matches."""

    step: int
    record: Record
    tensors: Tensors


class Checkpoints:
    """Saves and restores the state of a training run, as one file per step in a directory.

    ```python
    checkpoints = netspec.Checkpoints("run")
    start = checkpoints.restore_or_initialize(policy=policy, optimizer=optimizer).step
    for step in range(start, 100):
        ...  # train
        checkpoints.save(step + 1, policy=policy, optimizer=optimizer)
    ```

    A checkpoint holds named objects with all their state. They can be netspec's objects, your own,
    those of PyTorch, JAX, TensorFlow and Keras, random generators, and plain data with arrays. Pass
    them to each method as a dict, as keyword arguments, or both.

    Args:
        directory: Where the files go. The first `save` creates it.
        keep: How many of the newest checkpoints to keep. None keeps all.
        overwrite: Lets a new run save at a lower step than the newest one in the directory.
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
        """The steps that have a checkpoint file, in ascending order."""
        steps = []
        for path in self.directory.glob("checkpoint-*"):
            match = re.fullmatch(r"checkpoint-([0-9]+)\.safetensors", path.name)
            # With other padding, such as `checkpoint-5`, it is another program's file.
            if match and path == self._path(int(match[1])):
                steps.append(int(match[1]))
        return sorted(steps)

    def _path(self, step: int) -> Path:
        return self.directory / f"checkpoint-{step:09d}.safetensors"

    def save(self, step: int, objects: Mapping[str, Any] | None = None, /, **named: Any) -> Path:
        """Writes the objects to one file atomically, deletes old checkpoints, and returns the path.

        An object that could not be restored later raises an error. If a model contains NaN or
        infinity, you get a warning, and no earlier checkpoint is deleted or replaced.

        Saving at a lower step than the newest one raises an error, unless this `Checkpoints` has
        restored from the directory or has `overwrite=True`. The later checkpoints are then moved to
        a subfolder, so that `restore` finds this one.
        """
        with at("step"):
            step = COUNT.convert(step)
        given = {**(objects or {}), **named}
        if not given:
            raise NetspecError("nothing to save; name the objects, as in save(step, policy=policy)")
        self._require_no_later_run(step)

        path = self._path(step)
        writer = FileWriter(given, keeps_state=True, keeps_episodes=True)
        with held(writer.inventory.models.values()):
            record = items.record_of(step, given, writer)
            if record["spoilt"]:
                problem = f"at step {step}, {show(record['spoilt'][0])} holds NaN or infinity"
                if path.exists():
                    outcome = "the checkpoint of that step stays as it was"
                    warnings.warn(f"{problem}; {outcome}", stacklevel=2)
                    return path
                warnings.warn(f"{problem}; no older one is removed", stacklevel=2)
            self._write(path, record, writer.tensors)
        if not record["spoilt"]:
            self._set_aside_after(step)
            self._remove_oldest(up_to=step)
            self._remove_abandoned_drafts()
        return path

    def _require_no_later_run(self, step: int) -> None:
        newest = max(self.steps, default=step)
        if newest > step and not self._may_go_back:
            raise NetspecError(
                f"{self.directory} holds step {newest}, which restore would prefer to step {step}; "
                "restore from there first, choose another directory, or pass overwrite=True to "
                "Checkpoints"
            )

    def _write(self, path: Path, record: Record, tensors: Tensors) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            container.write(path, record, tensors)
        except container.HeaderTooLargeError:
            largest = max(record["items"], key=lambda name: _size_in_header(record, name))
            raise NetspecError(
                f"cannot checkpoint {show(largest)}: it takes the file's header above the limit of "
                f"{limits.HEADER_BYTES >> 20} MB; store its many small values as a few arrays"
            ) from None

    def _set_aside_after(self, step: int) -> None:
        """Moves later checkpoints, which are of another run or a left branch, to a new folder."""
        if not self._may_go_back:
            return
        later = [self._path(other) for other in self.steps if other > step]
        if later:
            folder = Path(tempfile.mkdtemp(prefix="superseded-", dir=self.directory))
            for path in later:
                move(path, folder / path.name)

    def _remove_oldest(self, up_to: int) -> None:
        """Keeps the newest `keep` of those up to a step, and any file of another program's."""
        if not self.keep:
            return
        earlier = [self._path(step) for step in self.steps if step <= up_to]
        ours = [path for path in earlier if container.was_written_here(path)]
        for path in ours[: -self.keep]:
            # Windows deletes no file that a reader has open. A later save then removes it.
            with contextlib.suppress(PermissionError):
                path.unlink(missing_ok=True)

    def _remove_abandoned_drafts(self) -> None:
        """Removes the scratch folders of writers that were killed."""
        for folder in self.directory.glob(SCRATCH_PREFIX + "?" * 8):
            with contextlib.suppress(OSError):  # its writer may remove it at any moment
                names = [file.name for file in folder.iterdir()]
                holds_only_drafts = all(name.startswith(("checkpoint-", ".tmp")) for name in names)
                age = time.time() - folder.stat().st_mtime
                if holds_only_drafts and age > _ABANDONED_AFTER_SECONDS:
                    shutil.rmtree(folder)

    def restore(
        self, objects: Mapping[str, Any] | None = None, /, *, step: int | None = None, **named: Any
    ) -> Checkpoint:
        """Restores the objects in place from the newest intact checkpoint, or from that of `step`.

        Either all objects are restored or none is. Lists, dicts and arrays are restored in place
        too. An immutable value, such as a number, cannot be: read it from the result, or from
        `objects` if you passed a dict. If you pass no objects, new ones are built from the stored
        specs. A damaged checkpoint is skipped with a warning.

        Returns:
            A `Checkpoint`, with the `step` and the `objects`.
        """
        return self._restore(objects, named, step)

    def restore_or_initialize(
        self, objects: Mapping[str, Any] | None = None, /, **named: Any
    ) -> Checkpoint:
        """Calls `restore` if there is a checkpoint, and otherwise leaves the objects unchanged.

        Returns:
            A `Checkpoint`. If there was nothing to restore, its `step` is 0 and `restored` is
            False.
        """
        if not self.steps:
            return Checkpoint(0, {**(objects or {}), **named}, restored=False)
        return self._restore(objects, named, None)

    def load(self, name: str, *, step: int | None = None) -> Any:
        """Builds one item of the newest intact checkpoint, or of that of `step`, and returns it.

        Use it to evaluate or export a model from a run, as in `checkpoints.load("policy")`. The
        item must be a model or plain data. The checkpoint's other items may be anything.
        """
        # On a copy, since only a run that resumes may go on to save an earlier step.
        return copy.copy(self)._restore(None, {name: ABSENT}, step)[name]

    def _restore(
        self, objects: Mapping[str, Any] | None, named: dict[str, Any], step: int | None
    ) -> Checkpoint:
        given = {**(objects or {}), **named}
        file = self._read_newest(self.steps) if step is None else self._read(step)
        try:
            restored = items.restore(file.record, file.tensors, given)
        except NetspecError as error:
            raise container.load_error(self._path(file.step), str(error)) from error.__cause__
        for name in restored.keys() & set(file.record["spoilt"]):
            warnings.warn(
                f"at step {file.step}, {show(name)} holds NaN or infinity; try an earlier step=",
                stacklevel=3,
            )
        if isinstance(objects, MutableMapping):
            objects.update({name: restored[name] for name in objects if name not in named})
        self._may_go_back = True
        return Checkpoint(file.step, restored)

    def wait(self, timeout: float, after: int | None = None) -> int:
        """Waits until there is an intact checkpoint with a step above `after`.

        It returns the newest step, or raises a `TimeoutError` after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        damaged: dict[int, int] = {}  # files that are not read again until one changes
        while True:
            candidates = self._modification_times(after)
            if candidates and candidates != damaged:
                try:
                    return self._read_newest(list(candidates)).step
                except container.NewerFormatError:
                    raise
                except LoadError:
                    damaged = candidates
            if time.monotonic() >= deadline:
                beyond = "" if after is None else f" after step {after}"
                raise CheckpointTimeoutError(
                    f"no whole checkpoint{beyond} came to {self.directory} in {timeout:g} s"
                )
            time.sleep(_POLL_SECONDS)

    def _modification_times(self, after: int | None) -> dict[int, int]:
        """By step, for those above `after`. Empty if a writer removes a file meanwhile."""
        try:
            steps = [step for step in self.steps if after is None or step > after]
            return {step: self._path(step).stat().st_mtime_ns for step in steps}
        except (FileNotFoundError, PermissionError):  # the latter while Windows deletes it
            return {}

    def _read_newest(self, steps: list[int]) -> _WholeFile:
        """The last of these steps whose file is whole. It warns of each that it skips."""
        for step in reversed(steps):
            try:
                return self._read(step)
            except container.NewerFormatError:
                raise
            except LoadError as error:
                was_removed = not self._path(step).exists()
                if was_removed and max(self.steps, default=step) > step:  # a writer has moved on
                    return self._read_newest(self.steps)
                warnings.warn(f"skipped a damaged checkpoint: {error}", stacklevel=4)
        problem = "every checkpoint here is damaged" if steps else "there is no checkpoint here"
        raise container.load_error(self.directory, problem)

    def _read(self, step: int) -> _WholeFile:
        path = self._path(step)
        record, tensors = container.read(path)
        if record["format_version"] <= formats.LAST_OLD_VERSION:
            try:
                old_checkpoints.unpack_items(record, tensors)
            except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
                raise container.load_error(path, "not a checkpoint") from None
        if not isinstance(record.get("items"), dict) or "spoilt" not in record:
            raise container.load_error(path, "not a checkpoint")
        return _WholeFile(step, record, tensors)


def _size_in_header(record: Record, name: str) -> int:
    """The length of an item's node and of its first model's entry, as JSON."""
    entries = (
        entry for prefix, entry in record["models"].items() if prefix.partition("/")[0] == name
    )
    return len(json.dumps([record["items"][name], next(entries, None)]))
