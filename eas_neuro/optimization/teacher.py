"""What a teacher's detections say: labels where there are none, and soft classes for any label."""

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.bundle import Bundle, Model
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.models import open_model
from eas_neuro.settings import MODEL_PRESET
from eas_neuro.tasks.detection.precision import iou
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import Recipe

log = logging.getLogger(__name__)


_SAME_OBJECT = 0.5  # The IoU from which two boxes are of one object.
_FEWEST_WINDOWS, _MOST_WINDOWS = 256, 20_000
# A rough speed for the teacher, so that the number of its windows does not depend on the clock.
_MACS_A_MINUTE = 3e12
_SHARE_OF_TIME = 0.2


def open_teacher(path: Model | str | PathLike[str], given: Mapping[str, Any]) -> Bundle:
    """The teacher as it would be deployed. Of the settings `given`, the rest are the student's."""
    own = {key: given[key] for key in (MODEL_PRESET, "class_names") if key in given}
    if MODEL_PRESET in own and (others := given.keys() - own.keys()):
        raise UserError(
            f"{MODEL_PRESET} describes the teacher, and here --set {min(others)} describes the "
            "student. Export the checkpoint with its own settings, and give optimize the bundle."
        )
    model = open_model(path, own)
    model.task.require_score()
    return model.exported


def affordable_windows(teacher: Bundle, recipe: Recipe) -> int:
    """How many training windows the teacher may run, for a small share of the budget."""
    costs = teacher.graph.costs() + teacher.host.costs()
    macs, limits = sum(cost.shape.synapses for cost in costs if cost.shape), [_MOST_WINDOWS]
    if recipe.minutes:
        limits.append(int(_SHARE_OF_TIME * recipe.minutes * _MACS_A_MINUTE / macs))
    if recipe.steps:
        limits.append(recipe.steps * recipe.batch_size)
    return max(min(limits), _FEWEST_WINDOWS)


def detect(
    teacher: Bundle, split: Split, indices: Sequence[int], group: ProcessGroup
) -> dict[int, tuple[NDArray, NDArray]]:
    """The labels and the teacher's boxes of these windows. The processes share the work."""
    if group.leads:
        log.info(f"Running the teacher on {len(indices):,} windows of {split.name}.")
    share = indices[group.rank :: group.size]
    with Detector(teacher, group.backend) as detector:
        results = detector.process(split.frame(index, teacher.input) for index in share)
        found = [(i, (r.frame.labels, r.boxes)) for i, r in zip(share, results, strict=True)]
    return dict(group.all_gather(found))


def as_labels(boxes: NDArray) -> NDArray:
    """The best box of each object that the teacher is confident of. `boxes` are best first."""
    boxes = boxes[boxes["class_confidence"] >= defaults.CONFIDENT]
    return boxes[np.triu(iou(boxes, boxes, any_class=True), 1).max(0, initial=0) < _SAME_OBJECT]


def soft_classes(labels: NDArray, boxes: NDArray, count: int) -> NDArray:
    """For each label, a probability of each class, from the teacher's best boxes on that object.

    An object that the teacher missed keeps its label's class.
    """
    classes = np.eye(count, dtype=np.float32)
    scores = np.zeros((len(labels), len(classes)), np.float32)
    label, box = np.nonzero(iou(labels, boxes, any_class=True) >= _SAME_OBJECT)
    np.maximum.at(scores, (label, boxes["class_id"][box]), boxes["class_confidence"][box])
    scores = np.where(scores.any(1, keepdims=True), scores, classes[labels["class_id"]])
    return scores / scores.sum(1, keepdims=True)
