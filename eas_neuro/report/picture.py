"""One window's boxes, drawn over its events."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from eas_neuro.events import Frame, Sensor
from eas_neuro.report import CONFIDENT
from eas_neuro.runtime.detector import Result

# Okabe and Ito's sky blue and orange, which colour-blind readers can tell apart.
BACKGROUND, OFF, ON, BOX = (16, 20, 28), (86, 180, 233), (230, 159, 0), (255, 255, 255)
_SHADES = 24
_SMALLEST_SIDE, _LARGEST_SIDE = 600, 1280
_LONGEST_LABEL = 24


def picture_size(sensor: Sensor) -> tuple[int, int]:
    """Small sensors are enlarged by a whole factor. Sides are even, as H.264 needs."""
    longest = max(sensor)
    scale = min(-(-_SMALLEST_SIDE // longest), _LARGEST_SIDE / longest)
    width, height = (max(round(side * scale / 2), 8) * 2 for side in sensor)
    return width, height


def draw(result: Result, labels: Sequence[str]) -> Image.Image:
    frame = result.frame
    events = Image.fromarray(_shades(frame))
    events.putpalette(_palette())
    size = picture_size(frame.sensor)
    resampling = Image.Resampling.NEAREST if size[0] >= events.width else Image.Resampling.BOX
    image = events.convert("RGB").resize(size, resampling)
    pen, font = ImageDraw.Draw(image), _font(max(max(size) // 42, 12))

    def tag(
        text: str, x: float, bottom: float, ink: tuple[int, ...], paper: tuple[int, ...]
    ) -> None:
        width, height = font.getlength(text) + 8, font.size + 6
        x, y = max(min(x, image.width - width), 0), max(bottom - height, 0)
        pen.rectangle((x, y, x + width, y + height), paper)
        pen.text((x + 4, y + height / 2), text, ink, font, anchor="lm")

    confident = result.boxes[result.boxes["class_confidence"] >= CONFIDENT]
    for box in confident[::-1]:
        corners = np.array([[box["x"], box["y"]], [box["x"] + box["w"], box["y"] + box["h"]]])
        corners = np.clip(corners * size / frame.sensor, 0, np.subtract(size, 1))
        pen.rectangle(corners.ravel().tolist(), outline=BOX, width=2)
        name = " ".join(labels[box["class_id"]].split())[:_LONGEST_LABEL]
        tag(f"{name} · {box['class_confidence']:.0%}", *corners[0].tolist(), BACKGROUND, BOX)
    tag(f"{frame.time / 1e6:.3f} s", 0, image.height, BOX, BACKGROUND)
    return image


def paletted(picture: Image.Image) -> Image.Image:
    """A drawn picture in its few colours, for a GIF or a small PNG."""
    colours = Image.new("P", (1, 1))
    colours.putpalette(_palette())
    return picture.quantize(palette=colours, dither=Image.Dither.NONE)


def _shades(frame: Frame) -> NDArray[np.uint8]:
    """Each pixel's newest event as an index in the palette. The older it is, the dimmer."""
    if frame.events is None:
        bins = frame.sensor_bins()
        shades = np.zeros(bins.shape[2:], np.uint8)
        for index, (off, on) in enumerate(bins, 1):
            fired = off + on > 0
            shades[fired] = max(index * _SHADES // len(bins), 1) + _SHADES * (on > off)[fired]
        return shades
    shades = np.zeros((frame.sensor.height, frame.sensor.width), np.uint8)
    if len(events := frame.events):
        since = events["t"] - events["t"][0]
        shade = 1 + since * _SHADES // (frame.time - events["t"][0])
        shades[events["y"], events["x"]] = shade + _SHADES * events["p"]
    return shades


@cache
def _palette() -> bytes:
    """The background, then shades of OFF, of ON, and of the boxes' colour for text."""
    strength = 0.2 + 0.8 * np.linspace(0, 1, _SHADES)[:, None] ** 2
    ramps = [BACKGROUND + strength * np.subtract(colour, BACKGROUND) for colour in (OFF, ON, BOX)]
    return np.vstack([BACKGROUND, *ramps]).round().astype(np.uint8).tobytes()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
