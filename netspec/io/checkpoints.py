"""The state of a whole training run, at a step."""

import contextlib
import json
import re
import shutil
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netspec.core import paths
from netspec.core.copies.outline import Outline
from netspec.core.errors import LoadError, NetspecError, at, expected, show, unknown
from netspec.core.kinds import COUNT, SIZE
from netspec.core.stateful import held
from netspec.io import container, items
from netspec.io.atomic import SCRATCH_PREFIX
from netspec.io.model_items import Model
from netspec.io.packing import Packer, unpack
from netspec.specs import limits

_KINDS = {
    kind.name: kind for kind in (Model(), items.Generator(), items.Variable(), items.KerasOptimizer(), items.ItemKind())
}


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

    _holds = ("objects",)

    def __getitem__(self, name: str) -> Any:
        return self.objects[name]


class CheckpointTimeoutError(NetspecError, TimeoutError):
    """No checkpoint came in time."""


class Checkpoints:
    """A directory of checkpoints, one file each, of which the newest `keep` are kept.

    A checkpoint holds named netspec objects with all their state, built Keras optimizers, `tf.Variable`s, NumPy
    generators, and plain data with arrays. Each method takes them as a mapping, as keyword arguments, or both.
    """

    def __init__(self, directory: paths.Path, keep: int | None = 5) -> None:
        self.directory = Path(paths.to_path(directory))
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
        """Writes the objects as one unit, atomically, then removes the oldest checkpoints.

        What could not be restored is refused. A model that holds NaN gives a warning, and then nothing is removed.
        """
        with at("step"):
            step = COUNT.convert(step)
        given, path, packer = {**(objects or {}), **named}, self._path(step), Packer()
        if not given:
            raise NetspecError("nothing to save; name the objects, as in save(step, policy=policy)")
        outline = Outline({name: value for name, value in given.items() if _kind_of(value).name == "netspec"})
        with held(outline.models.values()):
            stored = {name: _describe(name, value, packer) for name, value in given.items()}
            spoilt = [name for name, item in stored.items() if _is_spoilt(item, packer)]
            if spoilt:
                outcome = "the checkpoint of that step stays as it was" if path.exists() else "no older one is removed"
                warnings.warn(f"at step {step}, {show(spoilt[0])} holds NaN or infinity; {outcome}", stacklevel=2)
            if not (spoilt and path.exists()):
                self._write(path, {"step": step, "items": stored, "aliases": outline.aliases()}, packer)
        if not spoilt:
            self._tidy(step)
        return path

    def _write(self, path: Path, record: dict[str, Any], packer: Packer) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            container.write(path, record, packer.tensors)
        except container.HeaderTooLargeError:
            name = max(record["items"], key=lambda name: len(json.dumps(record["items"][name])))
            raise NetspecError(
                f"cannot checkpoint {show(name)}: it takes the file's header above the limit of "
                f"{limits.HEADER_BYTES >> 20} MB; store its many small values as a few arrays"
            ) from None

    def _tidy(self, step: int) -> None:
        steps = self.steps
        if steps and steps[-1] > step:
            warnings.warn(
                f"{self.directory} holds step {steps[-1]}, which restore will prefer to step {step}", stacklevel=3
            )
        if self.keep:
            for old in [x for x in steps if x <= step and container.was_written_here(self._path(x))][: -self.keep]:
                self._path(old).unlink(missing_ok=True)
        for scratch in self.directory.glob(SCRATCH_PREFIX + "?" * 8):  # left by a writer that was killed
            with contextlib.suppress(OSError):
                is_draft = all(file.name.startswith(("checkpoint-", ".tmp")) for file in scratch.iterdir())
                if is_draft and time.time() - scratch.stat().st_mtime > 3600:
                    shutil.rmtree(scratch)

    def restore(
        self, objects: Mapping[str, Any] | None = None, /, *, step: int | None = None, **named: Any
    ) -> Checkpoint:
        """Restores the newest whole checkpoint, or that of `step`, warning of each damaged one that it skips.

        The given objects are restored in place, all or none; plain data comes back in the result. With no objects
        given, new ones are built from the stored specs.
        """
        given, undoers = {**(objects or {}), **named}, list[Callable[[], object]]()
        step, record = self._newest(self.steps) if step is None else (step, self._read(step))
        stored, restored = record["items"], dict(given)
        try:
            for name in given or stored:
                if name not in stored:
                    raise NetspecError(unknown("object", name, stored))
                if not given:
                    restored[name] = _KINDS[stored[name]["kind"]].make(stored[name])
            if not given and record.get("aliases"):
                Outline(restored).unite(record["aliases"])
            for name, value in restored.items():
                item, kind = stored[name], _KINDS[stored[name]["kind"]]
                if given:
                    if _kind_of(value) is not kind:
                        raise NetspecError(f"it was a {show(item['class'])}, but a {type(value).__name__} was given")
                    kind.require_fit(item, value)
                    undoers.append(kind.undoer(value, item))
                restored[name] = kind.apply(item, value)
                if kind.spoilt(item["state"]):
                    warnings.warn(
                        f"at step {step}, {show(name)} holds NaN or infinity; try an earlier step=", stacklevel=2
                    )
        except BaseException as error:
            for undo in reversed(undoers):
                undo()
            if isinstance(error, ValueError | LookupError | TypeError | AttributeError | RecursionError):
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

    def _newest(self, steps: list[int]) -> tuple[int, dict[str, Any]]:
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

    def _read(self, step: int) -> dict[str, Any]:
        record, tensors = container.read(self._path(step))
        try:
            for item in record["items"].values():
                item.update({key: unpack(item[key], tensors) for key in item.keys() & {"hooks"} | {"state"}})
        except (KeyError, TypeError, AttributeError, ValueError, RecursionError):
            raise container.load_error(self._path(step), "not a checkpoint") from None
        return record


def _kind_of(value: Any) -> items.ItemKind:
    return next(kind for kind in _KINDS.values() if kind.takes(value))


def _is_spoilt(item: items.Item, packer: Packer) -> bool:
    return item["kind"] != "data" and _KINDS[item["kind"]].spoilt(unpack(item["state"], dict(packer.tensors)))


def _describe(name: Any, value: Any, packer: Packer) -> items.Item:
    if not isinstance(name, str):
        raise expected("text as the name of an object", name)
    kind = _kind_of(value)
    try:
        return {"kind": kind.name, "class": type(value).__name__} | kind.describe(value, name, packer)
    except NetspecError as error:
        kinds = "; an item is a netspec object, a Keras optimizer, a tf.Variable, a NumPy generator, or plain data"
        raise NetspecError(f"cannot checkpoint {show(name)}: {error}{kinds if kind.name == 'data' else ''}") from error
