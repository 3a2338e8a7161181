"""A teacher's boxes serve as labels where there are none, and as soft classes for any label."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.events import Frame, InputSpec, Recording, Sensor, Split
from eas_neuro.events.datasets.split import LabelledRecording
from eas_neuro.events.datasets.unlabelled import UnlabelledRecording
from eas_neuro.models.exporting import FLIP_PROB
from eas_neuro.runtime.detector import Detector
from eas_neuro.runtime.models import ModelOrPath, open_model
from eas_neuro.settings import MODEL_PRESET
from eas_neuro.tasks import Detection
from eas_neuro.tasks.detection.precision import iou
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.recipe import Recipe

log = logging.getLogger(__name__)

Found = dict[int, tuple[NDArray, NDArray]]
"""By the index of a window: its labels, and the teacher's boxes with the best first."""

_INHERITED = {"num_classes", "window", "Tm", "Tl", "data_name", "test_conf", "nmsthre"}
_SAME_OBJECT = 0.5  # The IoU from which two boxes are of one object.
_FEWEST_WINDOWS, _MOST_WINDOWS = 256, 20_000
# A rough speed for the teacher, so that the number of its windows does not depend on the clock.
_MACS_A_MINUTE = 3e12
_SHARE_OF_TIME = 0.2
# A class survives a mirror if it has this many objects in those windows, and this share keep it.
_MIRRORED_WINDOWS, _FEWEST_MIRRORED, _SURVIVING_SHARE = 256, 5, 0.8


class Teacher(ABC):
    """What a student can learn from besides labels: a model, or the boxes that one has written.

    Attributes:
        fingerprint: A hash of the teacher.
        class_names: A name for each of its classes. One that has none goes by its number.
        bundle: The model, if it can be run here.
    """

    fingerprint: str
    class_names: tuple[str, ...]
    bundle: Bundle | None = None

    @property
    def gives_boxes(self) -> bool:
        """Whether it is a detector. A classifier teaches nothing, and is only compared."""
        return True

    @property
    def inherited_settings(self) -> dict[str, Any]:
        """The settings that its student takes over."""
        return {}

    def windows_of(
        self, recording: Recording, sensor: Sensor, spec: InputSpec
    ) -> LabelledRecording:
        """The windows of a recording without labels for which it has boxes."""
        return UnlabelledRecording(recording, sensor, spec)

    def affordable_windows(self, recipe: Recipe) -> int:
        """For how many training windows its boxes take only a small share of the budget."""
        return _MOST_WINDOWS

    @abstractmethod
    def detect(self, split: Split, indices: Sequence[int], group: ProcessGroup) -> Found:
        """Give its boxes for these windows, as far as it has any for their recordings."""

    def flip_prob(self, split: Split, group: ProcessGroup) -> float | None:
        """The share of windows that its student may see mirrored, or None if it cannot tell."""
        return None


class ModelTeacher(Teacher):
    """A checkpoint or a bundle, run as it would be deployed.

    Args:
        model: The teacher.
        given: The user's settings. All but its preset and its classes' names are the student's.
    """

    bundle: Bundle

    def __init__(self, model: ModelOrPath, given: Mapping[str, Any]) -> None:
        own = {key: given[key] for key in (MODEL_PRESET, "class_names") if key in given}
        if MODEL_PRESET in own and (others := given.keys() - own.keys()):
            raise UserError(
                f"{MODEL_PRESET} describes the teacher, and here --set {min(others)} describes the "
                "student. Export the checkpoint with its own settings, and give the bundle."
            )
        opened = open_model(model, own)
        opened.task.require_score()
        self.bundle = opened.exported
        self.fingerprint, self.class_names = opened.checkpoint_sha256, opened.task.labels

    @property
    def gives_boxes(self) -> bool:
        return isinstance(self.bundle.task, Detection)

    @property
    def inherited_settings(self) -> dict[str, Any]:
        stated = self.bundle.stated_settings if self.gives_boxes else {}
        return {key: value for key, value in stated.items() if key in _INHERITED}

    def affordable_windows(self, recipe: Recipe) -> int:
        macs = sum(cost.shape.synapses for cost in self.bundle.costs() if cost.shape)
        limits = [_MOST_WINDOWS]
        if recipe.minutes:
            limits.append(int(_SHARE_OF_TIME * recipe.minutes * _MACS_A_MINUTE / macs))
        if recipe.steps:
            limits.append(recipe.steps * recipe.batch_size)
        return max(min(limits), _FEWEST_WINDOWS)

    def detect(self, split: Split, indices: Sequence[int], group: ProcessGroup) -> Found:
        if group.leads:
            log.info(f"Running the teacher on {len(indices):,} windows of {split.name}.")
        share = indices[group.rank :: group.size]
        found = self._run((split.frame(index, self.bundle.input) for index in share), group)
        return dict(group.all_gather(list(zip(share, found, strict=True))))

    def flip_prob(self, split: Split, group: ProcessGroup) -> float | None:
        """Its own, if that is recorded. Otherwise a half if its classes survive a mirror, or 0."""
        recorded = self.bundle.provenance.configuration.get(FLIP_PROB)
        if recorded is not None or not self.gives_boxes or len(self.class_names) == 1:
            return recorded
        objects, kept = np.zeros((2, len(self.class_names)))
        indices = split.spread(_MIRRORED_WINDOWS)
        plain, mirrored = (
            self._run((change(split.frame(i, self.bundle.input)) for i in indices), group)
            for change in (lambda frame: frame, _mirrored)
        )
        for (_, boxes), (_, others) in zip(plain, mirrored, strict=True):
            boxes, others = as_labels(boxes), others.copy()
            others["x"] = split.sensor.width - others["x"] - others["w"]
            classes = soft_classes(boxes, others, len(objects)).argmax(1)
            is_found = (iou(boxes, others, any_class=True) >= _SAME_OBJECT).any(1)
            np.add.at(objects, boxes["class_id"], 1)
            np.add.at(kept, boxes["class_id"], is_found & (classes == boxes["class_id"]))
        survive = (objects >= _FEWEST_MIRRORED) & (kept >= _SURVIVING_SHARE * objects)
        return 0.5 if survive.all() else 0

    def _run(self, frames: Iterable[Frame], group: ProcessGroup) -> list[tuple[Any, NDArray]]:
        with Detector(self.bundle, group.backend) as detector:
            return [(result.frame.labels, result.boxes) for result in detector.process(frames)]


def as_labels(boxes: NDArray) -> NDArray:
    """Keep the best box of each object that the teacher is confident of. `boxes` are best first."""
    boxes = boxes[boxes["class_confidence"] >= defaults.CONFIDENT]
    return boxes[np.triu(iou(boxes, boxes, any_class=True), 1).max(0, initial=0) < _SAME_OBJECT]


def soft_classes(labels: NDArray, boxes: NDArray, count: int) -> NDArray:
    """Give each label a probability of each class, from the teacher's best boxes on that object.

    An object that the teacher missed keeps its label's class.
    """
    classes = np.eye(count, dtype=np.float32)
    scores = np.zeros((len(labels), len(classes)), np.float32)
    label, box = np.nonzero(iou(labels, boxes, any_class=True) >= _SAME_OBJECT)
    np.maximum.at(scores, (label, boxes["class_id"][box]), boxes["class_confidence"][box])
    scores = np.where(scores.any(1, keepdims=True), scores, classes[labels["class_id"]])
    return scores / scores.sum(1, keepdims=True)


def _mirrored(frame: Frame) -> Frame:
    return replace(frame, events=None, read_bins=lambda: frame.sensor_bins()[..., ::-1].copy())
