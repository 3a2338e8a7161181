"""A clip of boxes over events, written frame by frame."""

import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
from faery import mp4
from PIL import GifImagePlugin, Image

from eas_neuro.description import Settings
from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.report.picture import draw, paletted
from eas_neuro.runtime.detector import Result

Write = Callable[[Image.Image], object]

# A clip plays in real time within these bounds. Browsers slow down any GIF that is faster.
_SHORTEST_FRAME_MS, _LONGEST_FRAME_MS = 20, 1000
_QUALITY = 22
_BOX_HEADER = struct.Struct(">I4sQ")


@contextmanager
def video_writer(
    path: str | PathLike[str], settings: Settings, every_ms: float
) -> Iterator[Callable[[Result], None]]:
    """Open a clip of predictions over events. The file appears only if the block ends well.

    Args:
        path: An .mp4 or a .gif file.
        settings: The model's `settings`, which name its classes.
        every_ms: The milliseconds between windows, which is how long each frame lasts.

    Returns:
        A context manager that gives a function, to call on each result of `Detector.process`.

    Raises:
        UserError: The file has another ending, cannot be written, or was given no window.
    """
    path, formats = Path(path), {".mp4": _mp4, ".gif": _gif}
    if path.suffix.lower() not in formats:
        raise UserError(f"A video is written as .mp4 or .gif, and {path.name} is neither.")
    write: Write | None = None

    def add(result: Result) -> None:
        nonlocal write
        image = draw(result, settings.labels)
        if write is None:
            frame_ms = min(max(every_ms, _SHORTEST_FRAME_MS), _LONGEST_FRAME_MS)
            write = opened.enter_context(formats[path.suffix.lower()](draft, image, frame_ms))
        write(image)

    with replacing(path) as draft, ExitStack() as opened:
        yield add
        if write is None:
            raise UserError(f"There is no window to draw in {path.name}.")


@contextmanager
def _mp4(path: Path, first: Image.Image, frame_ms: float) -> Iterator[Write]:
    """Write H.264 in the baseline profile, which every player has and OpenCV's wheels lack."""

    def call(function: Callable, *arguments: object) -> None:
        try:
            function(*arguments)
        except RuntimeError as error:  # faery reports a full disk in this way.
            raise OSError(str(error)) from error

    encoder = mp4.Encoder(
        path, first.size, 1000 / frame_ms, _QUALITY, "veryfast", "none", "baseline"
    )
    try:
        yield lambda image: call(encoder.write, np.array(image.convert("RGBA")))
    finally:
        call(encoder.__exit__, None, None, None)
    _check_whole(path)


def _check_whole(path: Path) -> None:
    """Raise an error if an MP4 file was cut short.

    faery ignores a failure of its last write. An MP4 of its making ends with the `moov` box.
    """
    end, kind = 0, b""
    with path.open("rb") as file:
        while len(header := file.read(_BOX_HEADER.size)) == _BOX_HEADER.size:
            size, kind, long_size = _BOX_HEADER.unpack(header)
            end = file.seek(end + max(long_size if size == 1 else size, 1))
    if kind != b"moov" or end != path.stat().st_size:
        raise OSError("it was cut short, as on a full disk")


@contextmanager
def _gif(path: Path, first: Image.Image, frame_ms: float) -> Iterator[Write]:
    """Write a GIF frame by frame. Pillow's `save` would hold every frame in memory."""
    with path.open("wb") as file:
        header, _ = GifImagePlugin.getheader(paletted(first), info={"loop": 0, "optimize": False})
        file.writelines(header)
        duration = round(frame_ms, -1)
        yield lambda image: file.writelines(
            GifImagePlugin.getdata(paletted(image), duration=duration)
        )
        file.write(b";")
