"""Films an environment into a GIF or an MP4, without a display."""

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any, Callable, Iterator, List

import numpy as np

from rl_estimator.envs.adapter import Env
from rl_estimator.errors import UserError
from rl_estimator.storage.files import TEMPORARY
from rl_estimator.system.importing import import_extra, install_hint

_SMALLEST_SIDE = 160  # A grid of a few cells is enlarged.
_GIF_LARGEST_SIDE = 400
_GIF_FRAMES_A_SECOND = 25
_GIF_COLOURS = 64
_HOW_TO_RENDER = (
    "To be filmed, render() must return an RGB array. A function that makes the environment is given "
    "render_mode='rgb_array' if it has that parameter."
)


class _Gif:
    """Small, at the cost of size, frame rate and colours."""

    def __init__(self, path: Path) -> None:
        self._images = import_extra("PIL.Image", "video")
        self._path = path
        self._frames: List[Any] = []
        self._seen = 0

    def add(self, frame: np.ndarray, rate: float) -> None:
        stride = math.ceil(rate / _GIF_FRAMES_A_SECOND)
        self._milliseconds = 10 * round(100 * stride / rate)  # A GIF counts hundredths of a second.
        if self._seen % stride == 0:
            image = self._images.fromarray(frame).reduce(math.ceil(max(frame.shape[:2]) / _GIF_LARGEST_SIDE))
            self._frames.append(image.quantize(_GIF_COLOURS, self._images.FASTOCTREE))
        self._seen += 1

    def close(self) -> None:
        if self._frames:
            first, *rest = self._frames
            first.save(
                self._path, "GIF", save_all=True, append_images=rest, duration=self._milliseconds, loop=0
            )


class _Mp4:
    def __init__(self, path: Path) -> None:
        self._ffmpeg = import_extra("imageio_ffmpeg", "video")
        self._path = path
        self._writer: Any = None

    def add(self, frame: np.ndarray, rate: float) -> None:
        height, width = frame.shape[:2]
        frame = np.pad(frame, [(0, height % 2), (0, width % 2), (0, 0)], "edge")  # H.264 needs even sides.
        if self._writer is None:
            self._writer = self._ffmpeg.write_frames(
                str(self._path),
                frame.shape[1::-1],
                fps=rate,
                macro_block_size=2,
                ffmpeg_log_level="error",
                output_params=["-f", "mp4"],
            )
            self._writer.send(None)
        self._writer.send(np.ascontiguousarray(frame))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


@contextlib.contextmanager
def filming(path: Path) -> Iterator[Callable[[Env], None]]:
    """Yields a function that takes one frame. `path` is replaced only once the film is whole."""
    film_type = {".gif": _Gif, ".mp4": _Mp4}.get(path.suffix.lower())
    if film_type is None:
        raise UserError(f"The video is to be {path.name}. End its name in .gif or .mp4.")
    _need_no_display()
    partial = path.absolute().with_name(path.name + TEMPORARY)
    film: Any = film_type(partial)
    try:
        partial.touch()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
    try:
        with contextlib.closing(film):
            yield lambda env: film.add(_frame(env), env.frames_per_second)
        partial.replace(path)
    finally:
        if partial.exists():
            partial.unlink()


def _need_no_display() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


def _frame(env: Env) -> np.ndarray:
    try:
        frame = np.asarray(env.render())
    except (NotImplementedError, AttributeError) as error:
        raise UserError(f"This environment did not render ({error!r}). {_HOW_TO_RENDER}") from error
    except Exception as error:
        if type(error).__name__ != "DependencyNotInstalled":  # gym and gymnasium each have their own.
            raise
        raise UserError(
            f"This environment needs the video extra to render. {install_hint('video')}"
        ) from None
    if frame.ndim == 2:
        frame = frame[..., None]
    if frame.ndim != 3 or frame.shape[2] not in (1, 3, 4) or frame.dtype.kind not in "biuf" or not frame.size:
        raise UserError(f"render() gave {frame.dtype} of shape {list(frame.shape)}. {_HOW_TO_RENDER}")
    if frame.dtype.kind in "bf" and frame.max() <= 1:
        frame = frame * 255
    frame = frame.repeat(3, axis=2) if frame.shape[2] == 1 else frame[..., :3]
    zoom = math.ceil(_SMALLEST_SIDE / max(frame.shape[:2]))
    frame = frame.astype(np.uint8, copy=False)
    return frame.repeat(zoom, axis=0).repeat(zoom, axis=1) if zoom > 1 else frame
