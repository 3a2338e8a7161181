"""Average precision, by COCO's rules or Prophesee's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.display import Table, counted
from eas_neuro.errors import UserError, unknown
from eas_neuro.events import Split
from eas_neuro.tasks.base import Metrics
from eas_neuro.tasks.detection.precision import MATCH, average_precision, match

PROTOCOLS = ("coco", "prophesee")
# A network run at the wrong input size has an mAP50 of about 0, and a poor one several times this.
_NEARLY_NO_MATCH = 0.05
# A window's labels, and the boxes found in it.
Window = tuple[NDArray, NDArray]


@dataclass(frozen=True)
class Protocol:
    """Which windows and boxes count. Both protocols then match boxes as COCO does."""

    name: str
    skip_us: int = 0
    min_side: int = 0
    min_diagonal: int = 0

    def __str__(self) -> str:
        if self.name == "coco":
            return "COCO"
        return (
            f"Prophesee (after {self.skip_us / 1e6:g} s, sides from {self.min_side} pixels, "
            f"diagonals from {self.min_diagonal})"
        )

    def apply(self, windows: Iterable[Window]) -> Iterator[Window]:
        if self.name == "coco":
            return iter(windows)
        filtered = ((self._filter(labels), self._filter(boxes)) for labels, boxes in windows)
        # Prophesee's toolbox scores only the times that still have a label.
        return ((labels, boxes) for labels, boxes in filtered if len(labels))

    def _filter(self, boxes: NDArray) -> NDArray:
        w, h = boxes["w"], boxes["h"]
        large = (np.minimum(w, h) >= self.min_side) & (w * w + h * h >= self.min_diagonal**2)
        return boxes[large & (boxes["t"] > self.skip_us)]


COCO = Protocol("coco")


def choose_protocol(name: str | None, split: Split) -> Protocol:
    """Give the named protocol, or else the paper's for this data set, or else COCO."""
    if name is None:
        name = "prophesee" if split.paper_set in ("Gen1", "1Mpx") else "coco"
    if name.lower() not in PROTOCOLS:
        raise unknown("protocol", name, PROTOCOLS)
    if name.lower() == "coco":
        return COCO
    # Gen1's limits are also those of 1Mpx at half resolution.
    scale = 2 if split.sensor.width >= 1280 else 1
    return Protocol("prophesee", 500_000, 10 * scale, 30 * scale)


@dataclass(frozen=True)
class ClassScore:
    """One class's average precision, which is None if the class has no labels."""

    labels: int
    ap: float | None
    ap50: float | None


@dataclass(frozen=True, repr=False)
class DetectionMetrics(Metrics):
    """Mean average precision over the IoUs 0.5 to 0.95, at 0.5 and at 0.75, and for each class."""

    map: float
    map50: float
    map75: float
    scored_windows: int
    classes: dict[str, ClassScore]
    protocol: Protocol = COCO
    windows: int = 0

    metric = "mAP"

    @property
    def value(self) -> float:
        return self.map

    @property
    def is_useless(self) -> bool:
        return self.map50 < _NEARLY_NO_MATCH

    @property
    def note(self) -> str:
        return f"mAP50 is {self.map50:.3f}, on {counted(self.scored_windows, 'window')}."

    def summary(self) -> str:
        return (
            f"mAP {self.map:.3f}, mAP50 {self.map50:.3f}, mAP75 {self.map75:.3f}\n"
            f"Protocol: {self.protocol}, on {self.scored_windows:,} of {self.windows:,} windows."
        )

    def as_json(self) -> dict[str, Any]:
        values = asdict(self) | {"protocol": self.protocol.name}
        return {name: value for name, value in values.items() if name != "windows"}

    def tables(self) -> list[Table]:
        rows = [
            (name, f"{each.labels:,}", f"{each.ap:.3f}", f"{each.ap50:.3f}")
            for name, each in self.classes.items()
            if each.labels
        ]
        return [Table(("Class", "Labels", "AP", "AP50"), rows, title="Average precision by class")]


def score(
    windows: Iterable[Window], class_names: Sequence[str], protocol: Protocol = COCO
) -> DetectionMetrics:
    """Compute mAP from each window's labels and boxes, without keeping the windows."""
    counts, scored, records = np.zeros(len(class_names), int), 0, bytearray()
    seen = 0
    for window in windows:
        seen += 1
        for labels, boxes in protocol.apply([window]):
            np.add.at(counts, labels["class_id"], 1)
            records += match(labels, boxes).tobytes()
            scored += 1
    if not counts.any():
        hint = "" if protocol == COCO else " --protocol coco keeps them all."
        raise UserError(f"No label is left to score by the protocol {protocol}.{hint}")

    matches = np.frombuffer(records, MATCH)
    classes, precisions = dict.fromkeys(class_names, ClassScore(0, None, None)), []
    for class_id in np.flatnonzero(counts):
        count = int(counts[class_id])
        by_iou = average_precision(matches[matches["class_id"] == class_id], count)
        classes[class_names[class_id]] = ClassScore(count, float(by_iou.mean()), float(by_iou[0]))
        precisions.append(by_iou)
    overall = np.mean(precisions, axis=0)
    maps = float(overall.mean()), float(overall[0]), float(overall[5])
    return DetectionMetrics(*maps, scored, classes, protocol, seen)
