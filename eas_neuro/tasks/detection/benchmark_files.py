"""An evaluation's boxes, in the files that COCO's and Prophesee's tools score."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from eas_neuro.errors import UserError
from eas_neuro.events import BOX, Split
from eas_neuro.events.datasets import prophesee
from eas_neuro.files import check_output, replacing
from eas_neuro.tasks.base import WriteEvaluation
from eas_neuro.tasks.classes import renumbered
from eas_neuro.tasks.detection.scoring import DetectionMetrics
from eas_neuro.tasks.files import record_writer
from eas_neuro.tasks.results import RecordingResults, WindowResult

log = logging.getLogger(__name__)

# The toolbox's default `time_tol`.
_POOLED_US = 50_000


class _Scored(NamedTuple):
    """A finished evaluation. `class_ids` has the model's number for each of the split's classes."""

    results: Sequence[RecordingResults]
    scores: DetectionMetrics
    split: Split
    class_ids: NDArray

    @property
    def scored(self) -> Iterator[WindowResult]:
        """The windows that the protocol leaves, with the labels and boxes that it leaves."""
        for window in (window for each in self.results for window in each):
            pair = renumbered(window.labels, self.class_ids), window.predictions
            for labels, boxes in self.scores.protocol.apply([pair]):
                yield window._replace(labels=labels, predictions=boxes)


def benchmark_writer(
    split: Split,
    class_ids: NDArray,
    output: Path | None,
    labels: Path | None,
    protected: Sequence[Path],
) -> WriteEvaluation:
    """Check the paths, and give the writer. `output` is COCO's F.json, or Prophesee's folder."""
    toolbox = output if output and (output.is_dir() or not output.suffix) else None
    coco_results = None if toolbox else output
    if toolbox:
        check_toolbox_folder(toolbox, split)
    for path, other in ((coco_results, labels), (labels, None)):
        if path:
            check_output(path, other, *protected)
            if path.suffix.lower() != ".json":
                raise UserError(
                    f"COCO's files are JSON, so {path} must end in .json. For Prophesee's "
                    "toolbox, give -o a folder."
                )

    def write(results: Sequence[RecordingResults], scores: DetectionMetrics) -> None:
        result = _Scored(results, scores, split, class_ids)
        if toolbox:
            write_toolbox_folder(result, toolbox)
        if coco_results:
            write_coco_results(result, coco_results)
        if labels:
            write_coco_labels(result, labels)

    return write


def write_coco_results(result: _Scored, path: Path) -> None:
    with replacing(path) as draft, draft.open("w") as file:
        _write_list(_coco_boxes(window.predictions for window in result.scored), file)


def write_coco_labels(result: _Scored, path: Path) -> None:
    """Write the annotations that the results' image and category numbers refer to."""
    labels = _coco_boxes(window.labels for window in result.scored)
    lists: dict[str, Iterable[dict[str, Any]]] = {
        "images": ({"file_name": w.recording, "t": w.time} for w in result.scored),
        "categories": ({"name": name} for name in result.scores.classes),
        "annotations": (x | {"area": x["bbox"][2] * x["bbox"][3], "iscrowd": 0} for x in labels),
    }
    with replacing(path) as draft, draft.open("w") as file:
        file.write('{"info": {}')
        for key, items in lists.items():
            file.write(f', "{key}": ')
            _write_list(({"id": number, **item} for number, item in enumerate(items, 1)), file)
        file.write("}")


def check_toolbox_folder(folder: Path, split: Split) -> None:
    """Refuse, before any work is done, a folder that the toolbox could not score."""
    names = prophesee.label_files(split.folder)
    if not names:
        raise UserError(
            f"Prophesee's toolbox reads labels as NAME_bbox.npy, and {split.folder} has none. "
            "-o F.json writes COCO results."
        )
    if not folder.exists():
        check_output(folder)
        return
    if not folder.is_dir():
        raise UserError(f"{folder} is a file, and the toolbox's boxes need a folder.")
    if prophesee.event_files(folder):
        raise UserError(f"{folder} holds recordings, whose labels would be replaced.")
    for path in names.values():
        check_output(folder / path.name, path)
    if others := {path.name for path in folder.glob("[!.]*.npy")} - {
        x.name for x in names.values()
    }:
        raise UserError(
            f"The toolbox would read {folder / min(others)} too. Choose an empty folder."
        )


def write_toolbox_folder(result: _Scored, folder: Path) -> None:
    """Write the boxes at the label times, unfiltered and under the split's class numbers.

    The toolbox pairs two folders' files by their sorted order. So every label file gets a file of
    its own name, even if its recording was left out.
    """
    check_toolbox_folder(folder, result.split)
    folder.mkdir(exist_ok=True)
    found = {each.recording: each.predictions for each in result.results}
    numbers = np.full(len(result.scores.classes), -1)
    numbers[result.class_ids] = np.arange(len(result.class_ids))
    for name, labels in prophesee.label_files(result.split.folder).items():
        with record_writer(folder / labels.name, (), BOX) as write:
            if name in found:
                boxes = found[name][numbers[found[name]["class_id"]] >= 0]
                boxes["class_id"] = numbers[boxes["class_id"]]
                write(boxes)
    if any((np.diff(each.times) <= _POOLED_US).any() for each in result.results):
        log.warning(
            "Some label times are within 50 ms of each other, and the toolbox's script would pool "
            "their boxes. Call its evaluate_detection with time_tol=0."
        )


def _coco_boxes(windows: Iterable[NDArray]) -> Iterator[dict[str, Any]]:
    """Give boxes as COCO's records, in which images and categories count from 1."""
    for image, boxes in enumerate(windows, 1):
        for _, x, y, w, h, class_id, _, score in boxes.tolist():
            yield {
                "image_id": image,
                "category_id": class_id + 1,
                "bbox": [x, y, w, h],
                "score": score,
            }


def _write_list(items: Iterable[object], file: TextIO) -> None:
    """Write a JSON array without holding its items."""
    file.write("[")
    for index, item in enumerate(items):
        file.write((", " if index else "") + json.dumps(item))
    file.write("]")
