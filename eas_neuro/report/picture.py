"""One window's predictions, drawn over its events."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from eas_neuro.defaults import CONFIDENT
from eas_neuro.events import CLASS, Frame, Sensor
from eas_neuro.report.tags import box_corners, place_tags, tag_text
from eas_neuro.runtime.detector import Result

# Okabe and Ito's sky blue and orange, which colour-blind readers can tell apart.
BACKGROUND, OFF, ON, BOX = (16, 20, 28), (86, 180, 233), (230, 159, 0), (255, 255, 255)
_SHADES = 24
_SMALLEST_SIDE, _LARGEST_SIDE = 600, 1280


def picture_size(sensor: Sensor) -> tuple[int, int]:
    """The width and height at which to draw a sensor's events.

    Small sensors are enlarged by a whole factor. Sides are even, as H.264 needs.
    """
    longest = max(sensor)
    scale = min(-(-_SMALLEST_SIDE // longest), _LARGEST_SIDE / longest)
    width, height = (max(round(side * scale / 2), 8) * 2 for side in sensor)
    return width, height


def events_picture(frame: Frame) -> Image.Image:
    """Each pixel's newest event, orange for ON and blue for OFF. Older ones are dimmer."""
    events = Image.fromarray(_shades(frame))
    events.putpalette(_palette())
    size = picture_size(frame.sensor)
    resampling = Image.Resampling.NEAREST if size[0] >= events.width else Image.Resampling.BOX
    return events.convert("RGB").resize(size, resampling)


def draw(result: Result, labels: Sequence[str]) -> Image.Image:
    """A window's events, with its confident boxes or its class, and its time."""
    frame = result.frame
    size = (image := events_picture(frame)).size
    _draw_boxes(image, confident(result.boxes), frame.sensor, labels)
    caption = f"{frame.time / 1e6:.3f} s"
    if result.predictions.dtype == CLASS:
        ((_, class_id, confidence),) = result.predictions
        caption += f"   {tag_text(labels[class_id], confidence)}"
    pen, font = ImageDraw.Draw(image), _font(size)
    pen.text((6, size[1] - 4), caption, BOX, font, "ld", stroke_width=2, stroke_fill=BACKGROUND)
    return image


def confident(boxes: NDArray) -> NDArray:
    return boxes[boxes["class_confidence"] >= CONFIDENT]


def _draw_boxes(image: Image.Image, boxes: NDArray, sensor: Sensor, labels: Sequence[str]) -> None:
    """Draw boxes and their tags on a picture.

    Boxes come best first. A tag for which better boxes leave no room is left out.
    """
    pen, font, size = ImageDraw.Draw(image), _font(image.size), np.tile(image.size, 2)
    corners = box_corners(boxes, sensor)
    for box in np.minimum(corners * size, size - 1):
        pen.rectangle(box.tolist(), outline=BOX, width=max(image.size) // 300)
    texts = [tag_text(labels[box["class_id"]], box["class_confidence"]) for box in boxes]
    extents = [((font.getlength(x) + 8) / size[0], (font.size + 4) / size[1]) for x in texts]
    for text, place in zip(texts, place_tags(corners, extents), strict=True):
        if place is not None:
            left, top, right, bottom = place * size
            pen.rectangle((left, top, right, bottom), BOX)
            pen.text(((left + right) / 2, (top + bottom) / 2), text, BACKGROUND, font, "mm")


def paletted(picture: Image.Image) -> Image.Image:
    """Reduce a drawn picture to its few colours, for a GIF or a small PNG."""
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
