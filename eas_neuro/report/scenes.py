"""The report's pictures of windows, with their labels and each model's predictions."""

import unicodedata
from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from eas_neuro.events import BOX, CLASS, Frame, Split
from eas_neuro.events.tensors import Tensors
from eas_neuro.report.findings import Findings
from eas_neuro.report.picture import confident, events_picture, paletted, picture_size
from eas_neuro.report.tags import box_corners, place_tags, tag_text
from eas_neuro.runtime.inputs import Data

_MOST_BOXES = 100
# In widths of the picture, as page.css sets them. A tag's font is monospaced.
_TAG_HEIGHT, _LETTER_WIDTH, _TAG_PADDING = 0.047, 0.0215, 0.02


class Overlay(NamedTuple):
    """A box or a tag on a picture: its CSS classes, the style that places it, and its text."""

    classes: str
    style: str
    text: str = ""


class Scene(NamedTuple):
    """A window's picture, and what is drawn over it for each model."""

    window: int
    time: int
    picture: str
    overlays: list[list[Overlay]]


def scenes(models: Sequence[Findings], source: Data) -> list[Scene]:
    """The scenes of the last model's snapshots. Two models share the space of one's pictures."""
    last = models[-1]
    if isinstance(source, Tensors) and last.model.provenance.own_axes:
        return []
    names = source.class_names if isinstance(source, Split) else ()
    if all(map(str.isdigit, names)) and last.accuracy.scores and source_has_boxes(source):
        names = tuple(last.accuracy.class_names)
    found = []
    for shot in last.seen.snapshots[:: len(models)]:
        overlays = [
            _overlays(
                shot.frame,
                names,
                shot.predictions if each is last else each.accuracy.predictions[shot.index],
                each.accuracy.class_names,
            )
            for each in models
        ]
        paletted(events_picture(shot.frame)).save(file := BytesIO(), "png")
        picture = data_url("image/png", file.getvalue())
        found.append(Scene(shot.index, shot.frame.time, picture, overlays))
    return found


def source_has_boxes(source: Data) -> bool:
    return isinstance(source, Split) and source.task == "detection"


def data_url(media_type: str, content: bytes) -> str:
    """A URL that holds the file itself, so that the page makes no request."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def _overlays(
    frame: Frame, label_names: Sequence[str], predictions: NDArray, names: Sequence[str]
) -> list[Overlay]:
    labels = frame.labels if frame.labels is not None and label_names else np.empty(0, BOX)
    if predictions.dtype == BOX:
        predictions = confident(predictions)
    elif predictions.dtype != CLASS:
        predictions = np.empty(0, BOX)
    predictions, labels = predictions[:_MOST_BOXES], labels[:_MOST_BOXES]
    texts = [tag_text(names[each["class_id"]], each["class_confidence"]) for each in predictions]
    texts += [tag_text(label_names[each["class_id"]]) for each in labels]
    kinds = ["detection"] * len(predictions) + ["label"] * len(labels)
    corners = np.vstack([_corners(each, frame) for each in (predictions, labels)])
    width, height = picture_size(frame.sensor)
    sizes = [(_width(text), _TAG_HEIGHT * width / height) for text in texts]
    boxed = [each.dtype == BOX for each in (predictions, labels) for _ in each]
    boxes = [Overlay(k, _inset(c)) for k, c, box in zip(kinds, corners, boxed, strict=True) if box]
    tags = [
        Overlay(f"tag of-{kind}", _inset(place), text)
        for kind, text, place in zip(kinds, texts, place_tags(corners, sizes), strict=True)
        if place is not None
    ]
    return [*boxes[::-1], *tags]


def _corners(records: NDArray, frame: Frame) -> NDArray:
    """Where each record is on the picture. A class is that of the whole picture."""
    if records.dtype == BOX:
        return box_corners(records, frame.sensor)
    return np.tile([0.0, 0, 1, 1], (len(records), 1))


def _width(text: str) -> float:
    letters = sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
    return letters * _LETTER_WIDTH + _TAG_PADDING


def _inset(corners: NDArray) -> str:
    left, top, right, bottom = corners
    return f"inset:{top:.2%} {1 - right:.2%} {1 - bottom:.2%} {left:.2%}"
