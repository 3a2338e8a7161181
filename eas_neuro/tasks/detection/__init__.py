"""From the network's rows to boxes, their scores and their files."""

from eas_neuro.events import BOX
from eas_neuro.tasks.detection.decoding import to_boxes
from eas_neuro.tasks.detection.scoring import (
    COCO,
    PROTOCOLS,
    Protocol,
    Scores,
    choose_protocol,
    score,
)
from eas_neuro.tasks.detection.writing import box_writer, spreadsheet_text

__all__ = [
    "BOX",
    "COCO",
    "PROTOCOLS",
    "Protocol",
    "Scores",
    "box_writer",
    "choose_protocol",
    "score",
    "spreadsheet_text",
    "to_boxes",
]
