"""One window's boxes, drawn over its events."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from eas_neuro.defaults import CONFIDENT
from eas_neuro.events import Frame, Sensor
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


def events_picture(frame: Frame) -> Image.Image:
    events = Image.fromarray(_shades(frame))
    events.putpalette(_palette())
    size = picture_size(frame.sensor)
    resampling = Image.Resampling.NEAREST if size[0] >= events.width else Image.Resampling.BOX
    return events.convert("RGB").resize(size, resampling)


def draw(result: Result, labels: Sequence[str]) -> Image.Image:
    frame = result.frame
    size = (image := events_picture(frame)).size
    _draw_boxes(image, confident(result.boxes), frame.sensor, labels)
    pen, font = ImageDraw.Draw(image), _font(size)
    clock = f"{frame.time / 1e6:.3f} s"
    pen.text((6, size[1] - 4), clock, BOX, font, "ld", stroke_width=2, stroke_fill=BACKGROUND)
    return image


def confident(boxes: NDArray) -> NDArray:
    return boxes[boxes["class_confidence"] >= CONFIDENT]


def _draw_boxes(image: Image.Image, boxes: NDArray, sensor: Sensor, labels: Sequence[str]) -> None:
    """Boxes come best first. A tag that a better box's would cover is left out."""
    pen, font, size = ImageDraw.Draw(image), _font(image.size), np.array(image.size)
    tags: list[tuple[NDArray, NDArray, str]] = []
    for box in boxes:
        corners = np.array([[box["x"], box["y"]], [box["x"] + box["w"], box["y"] + box["h"]]])
        corners = np.clip(corners * size / sensor, 0, size - 1)
        pen.rectangle(corners.ravel().tolist(), outline=BOX, width=max(image.size) // 300)
        name = " ".join(labels[box["class_id"]].split())[:_LONGEST_LABEL]
        text = f"{name} · {box['class_confidence']:.0%}"
        extent = np.array([font.getlength(text) + 8, font.size + 4])
        start = np.clip(corners[0] - (0, extent[1]), 0, np.maximum(size - extent, 0))
        if not any(
            (start < end).all() and (other < start + extent).all() for other, end, _ in tags
        ):
            tags.append((start, start + extent, text))
    for start, end, text in tags:
        pen.rectangle((*start, *end), BOX)
        pen.text(tuple((start + end) / 2), text, BACKGROUND, font, "mm")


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
        for index, channels in enumerate(bins, 1):
            off, on = channels[::2].sum(0), channels[1::2].sum(0)
            fired = off + on > 0
            shades[fired] = max(index * _SHADES // len(bins), 1) + _SHADES * (on > off)[fired]
        return shades
    shades = np.zeros((frame.sensor.height, frame.sensor.width), np.uint8)
    if len(events := frame.events):
        age = events["t"][-1] - events["t"]
        shade = _SHADES - age * (_SHADES - 1) // max(age[0], 1)
        shades[events["y"], events["x"]] = shade + _SHADES * events["p"]
    return shades


@cache
def _palette() -> bytes:
    """The background, then shades of OFF, of ON, and of the boxes' colour for text."""
    strength = 0.2 + 0.8 * np.linspace(0, 1, _SHADES)[:, None] ** 2
    ramps = [BACKGROUND + strength * np.subtract(colour, BACKGROUND) for colour in (OFF, ON, BOX)]
    return np.vstack([BACKGROUND, *ramps]).round().astype(np.uint8).tobytes()


@cache
def _font(picture: tuple[int, int]) -> ImageFont.FreeTypeFont:
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    return ImageFont.truetype(path, max(picture) // 32)
