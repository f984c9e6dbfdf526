"""An episode as an animated GIF."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import netspec
from netspec.core.errors import NetspecError, expected, show
from netspec.core.imports import require
from netspec.spaces.env_spec import make_env
from netspec.support.atomic import replacing, scratch_beside


def check(path: str, env: Any, env_id: str) -> None:
    """Raises what can be known before any episode is run."""
    if not path.lower().endswith(".gif"):
        raise expected("a video's name to end in .gif", path)
    with scratch_beside(Path(path)):  # that its folder can be written
        pass
    require("PIL.Image", "--video", "pillow")
    if "rgb_array" not in (env.metadata.get("render_modes") or ()):
        raise NetspecError(f"cannot record {show(env_id)}: it has no render mode 'rgb_array'")


def record(path: str, env_id: str, model: Any, **options: Any) -> None:
    """One episode of `evaluate`, in an environment of its own: drawing may use up random numbers."""
    os.environ.setdefault(
        "SDL_VIDEODRIVER", "dummy"
    )  # or pygame looks for a display, and complains if there is none
    with (
        replacing(path) as draft,
        open(draft, "wb") as file,
        make_env(env_id, render_mode="rgb_array") as env,
    ):
        netspec.rl.evaluate(_Filmed(env, env_id, file), model, 1, **options)
        file.write(b";")  # a GIF's trailer


class _Filmed:
    """An environment that writes each frame as it comes, since Pillow's `save` would hold them all in memory."""

    def __init__(self, env: Any, env_id: str, file: BinaryIO) -> None:
        self._env, self._env_id, self._file = env, env_id, file
        self._size: tuple[int, int] | None = None
        # A GIF counts in hundredths of a second, and viewers slow a frame of less than two to ten.
        self._milliseconds = 10 * max(2, round(100 / (env.metadata.get("render_fps") or 30)))

    def reset(self, seed: int | None) -> Any:
        return self._filmed(self._env.reset(seed=seed))

    def step(self, action: Any) -> Any:
        return self._filmed(self._env.step(action))

    def _filmed(self, result: Any) -> Any:
        from PIL import GifImagePlugin, Image

        try:
            image = Image.fromarray(np.asarray(self._env.render())).convert("RGB")
        except (
            Exception
        ) as error:  # each renderer has errors of its own for a missing package or display
            raise NetspecError(
                f"cannot render {show(self._env_id)}: {type(error).__name__}: {error}"
            ) from error
        image = image.resize(self._size or image.size).quantize(method=Image.Quantize.FASTOCTREE)
        if not self._size:
            self._size = image.size
            self._file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
        chunks = GifImagePlugin.getdata(
            image, duration=self._milliseconds, include_color_table=True
        )
        self._file.writelines(chunks)
        chunks.clear()  # Pillow keeps this list in a cycle
        return result
