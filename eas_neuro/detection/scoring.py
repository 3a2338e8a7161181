"""Average precision, by COCO's rules or Prophesee's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError, unknown
from eas_neuro.events import Split

PROTOCOLS = ("coco", "prophesee")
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

    def apply(self, windows: Iterable[Window]) -> list[Window]:
        if self.name == "coco":
            return list(windows)
        filtered = ((self._filter(labels), self._filter(boxes)) for labels, boxes in windows)
        # Prophesee's toolbox scores only the times that still have a label.
        return [(labels, boxes) for labels, boxes in filtered if len(labels)]

    def _filter(self, boxes: NDArray) -> NDArray:
        w, h = boxes["w"], boxes["h"]
        large = (np.minimum(w, h) >= self.min_side) & (w * w + h * h >= self.min_diagonal**2)
        return boxes[large & (boxes["t"] > self.skip_us)]


COCO = Protocol("coco")


def choose_protocol(name: str | None, split: Split) -> Protocol:
    """The named protocol, or else the paper's for this data set, or else COCO."""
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
    """The precisions are None for a class that has no labels."""

    labels: int
    ap: float | None
    ap50: float | None


@dataclass(frozen=True)
class Scores:
    map: float
    map50: float
    map75: float
    scored_windows: int
    classes: dict[str, ClassScore]


def score(
    windows: Iterable[Window], class_names: Sequence[str], protocol: Protocol = COCO
) -> Scores:
    """Score (labels, boxes) pairs of BOX arrays, one pair a window."""
    import faster_coco_eval

    windows = protocol.apply(windows)
    ids = [labels["class_id"] for labels, _ in windows]
    counts = np.bincount(np.concatenate([np.empty(0, int), *ids]), minlength=len(class_names))
    if not counts.any():
        hint = "" if protocol == COCO else " --protocol coco keeps them all."
        raise UserError(f"No label is left to score by the protocol {protocol}.{hint}")
    truth, found = (
        faster_coco_eval.COCO(coco_data_set(side, class_names))
        for side in zip(*windows, strict=True)
    )
    matcher = faster_coco_eval.COCOeval_faster(truth, found, "bbox")
    matcher.params.areaRng, matcher.params.areaRngLbl = [[0, np.inf]], ["all"]
    matcher.params.maxDets = [100]
    matcher.evaluate()
    matcher.accumulate()
    # By overlap from 0.5 to 0.95 and by class, averaged over recall.
    precision = matcher.eval["precision"][..., 0, 0].mean(axis=1)
    classes = {
        name: ClassScore(int(count), *((float(p.mean()), float(p[0])) if count else (None, None)))
        for name, count, p in zip(class_names, counts, precision.T, strict=True)
    }
    overall = precision[:, counts > 0].mean(axis=1)
    return Scores(
        float(overall.mean()), float(overall[0]), float(overall[5]), len(windows), classes
    )


def coco_data_set(windows: Sequence[NDArray], class_names: Sequence[str]) -> dict[str, Any]:
    """Each window's boxes as COCO's annotations. Images and categories count from 1."""
    return {
        "info": {},
        "images": [{"id": index + 1} for index in range(len(windows))],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(class_names)],
        "annotations": [
            box | {"id": index + 1, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0}
            for index, box in enumerate(coco_results(windows))
        ],
    }


def coco_results(windows: Iterable[NDArray]) -> Iterator[dict[str, Any]]:
    for index, boxes in enumerate(windows):
        for _, x, y, w, h, class_id, _, confidence in boxes.tolist():
            yield {
                "image_id": index + 1,
                "category_id": class_id + 1,
                "bbox": [x, y, w, h],
                "score": confidence,
            }
