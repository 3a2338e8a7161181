"""Detection: boxes, each with a class and a confidence."""

from eas_neuro.events import BOX
from eas_neuro.tasks.detection.decoding import to_boxes
from eas_neuro.tasks.detection.scoring import (
    COCO,
    PROTOCOLS,
    DetectionMetrics,
    Protocol,
    choose_protocol,
    score,
)
from eas_neuro.tasks.detection.task import Decode, DecodedDetection, Detection

__all__ = [
    "BOX",
    "COCO",
    "PROTOCOLS",
    "Decode",
    "DecodedDetection",
    "Detection",
    "DetectionMetrics",
    "Protocol",
    "choose_protocol",
    "score",
    "to_boxes",
]
