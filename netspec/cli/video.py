"""Records an episode as an animated GIF, for `netspec run --video`."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import netspec
from netspec.core.errors import NetspecError, expected, show
from netspec.core.imports import require
from netspec.spaces.env_spec import make_env
from netspec.support.atomic import replacing, scratch_beside

_GIF_TRAILER = b";"


def require_recordable(path: str, env: Any, env_id: str) -> None:
    """Raises now, before any episode is run, for what would make `record` fail."""
    if not path.lower().endswith(".gif"):
        raise expected("a video's name to end in .gif", path)
    with scratch_beside(Path(path)):  # raises if its folder cannot be written
        pass
    require("PIL.Image", "--video", "pillow")
    if "rgb_array" not in (env.metadata.get("render_modes") or ()):
        raise NetspecError(f"cannot record {show(env_id)}: it has no render mode 'rgb_array'")


def record(path: str, env_id: str, model: Any, **options: Any) -> None:
    """Films one episode of `evaluate(..., **options)`.

    It has an environment of its own, since rendering may use up that one's random numbers.
    """
    # Otherwise pygame looks for a display, and complains if there is none.
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    with (
        replacing(path) as draft,
        open(draft, "wb") as file,
        make_env(env_id, render_mode="rgb_array") as env,
    ):
        netspec.rl.evaluate(_FilmedEnv(env, env_id, file), model, 1, **options)
        file.write(_GIF_TRAILER)


class _FilmedEnv:
    """An environment that writes each frame at once. Pillow's `save` would hold all in memory."""

    def __init__(self, env: Any, env_id: str, file: BinaryIO) -> None:
        self._env = env
        self._env_id = env_id
        self._file = file
        self._size: tuple[int, int] | None = None  # that of the first frame
        # A GIF counts in hundredths of a second, and viewers slow a frame of less than two to ten.
        hundredths = round(100 / (env.metadata.get("render_fps") or 30))
        self._frame_milliseconds = 10 * max(2, hundredths)

    def reset(self, seed: int | None) -> Any:
        result = self._env.reset(seed=seed)
        self._write_frame()
        return result

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        self._write_frame()
        return result

    def _write_frame(self) -> None:
        from PIL import GifImagePlugin, Image

        try:
            image = Image.fromarray(np.asarray(self._env.render())).convert("RGB")
        except Exception as error:  # each renderer has its own for a missing package or display
            raise NetspecError(
                f"cannot render {show(self._env_id)}: {type(error).__name__}: {error}"
            ) from error
        image = image.resize(self._size or image.size).quantize(method=Image.Quantize.FASTOCTREE)
        if self._size is None:
            self._size = image.size
            header, _ = GifImagePlugin.getheader(image, info={"loop": 0})
            self._file.writelines(header)
        chunks = GifImagePlugin.getdata(
            image, duration=self._frame_milliseconds, include_color_table=True
        )
        self._file.writelines(chunks)
        chunks.clear()  # Pillow keeps this list in a cycle, which would hold the frame
