"""Opening a model, which is a bundle or a checkpoint, and choosing the task that it serves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eas_neuro.bundle import Model, assumptions, is_bundle, read_bundle
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.limits import MAX_CLASSES
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.settings import build, split_list
from eas_neuro.tasks import Arrays, Classification, Task
from eas_neuro.tasks.classes import class_numbers, unnamed
from eas_neuro.tasks.detection import Decode, DecodedDetection

ModelOrPath = Model | str | PathLike[str]
NETWORK_SUFFIXES = (".nir", ".net")


def open_model(model: ModelOrPath, overrides: Mapping[str, Any] | None = None) -> Model:
    """Read a bundle or a checkpoint, unless it is open already, and apply the user's settings."""
    if isinstance(model, Model):
        opened = model.with_settings(overrides) if overrides else model
    elif not (path := Path(model)).is_file():
        raise UserError(f"There is no file {path}. A model is a bundle or a checkpoint.")
    elif is_bundle(path):
        return open_model(read_bundle(path), overrides)
    elif path.suffix.lower() in NETWORK_SUFFIXES:
        raise UserError(f"{path} is not a bundle or a checkpoint. `eas-neuro export` converts it.")
    else:
        # Running a bundle must not import torch.
        from eas_neuro.models.checkpoint import load_checkpoint

        opened = FloatModel(load_checkpoint(path, overrides or {}))
    assumptions.warn(opened)
    return opened


def with_task_for(
    model: Model,
    data: object = None,
    decode: Decode | None = None,
    class_names: str | Sequence[str] = (),
) -> Model:
    """Give the model the task that a `decode` function or a data set's labels imply.

    With `decode` it is a detector, whose classes are `class_names`, or else its own, or else the
    split's. A network of plain arrays that has an output for each class folder is a classifier.
    """
    labels = model.task.labels or (data.class_names if isinstance(data, Split) else ())
    if decode is not None:
        if not callable(decode):
            raise UserError(f"decode must be a function, not {type(decode).__name__}.")
        names = split_list(class_names) or labels
        values = {"num_classes": len(names) or MAX_CLASSES, "class_names": names}
        return model.with_task(build(DecodedDetection, values | {"function": decode}, {}))
    if class_names:
        return with_task_for(model.with_settings({"class_names": class_names}), data)
    if isinstance(data, Split) and data.task == "classification" and type(model.task) is Arrays:
        try:
            return model.with_task(Classification(num_classes=len(labels), class_names=labels))
        except UserError as error:
            raise UserError(f"{data.name} has {len(labels)} class folders. {error}") from error
    return model


def shared_classes(a: Model, b: Model, data: object = None) -> tuple[Sequence[str], NDArray]:
    """Give the classes of two models that are to be compared, and A's number for each of B's.

    On a split, each model's classes have the names that `evaluate` would give them.
    """
    for model in (a, b):
        model.task.require_score()
    if a.task.gives != b.task.gives:
        raise UserError(f"One model gives {a.task.gives}, and the other {b.task.gives}.")
    ours, theirs = (_class_names(model.task, data) for model in (a, b))
    numbers = class_numbers(theirs, ours)
    if (numbers < 0).any() and (unnamed(ours) or unnamed(theirs)):
        ours, numbers = theirs if unnamed(ours) else ours, np.arange(len(theirs))
    if len(a.task.labels) != len(b.task.labels) or (numbers < 0).any():
        raise UserError(
            f"The models have different classes: {', '.join(ours):.100} against "
            f"{', '.join(theirs):.100}."
        )
    return ours, numbers


def _class_names(task: Task, data: object) -> Sequence[str]:
    with suppress(UserError):  # Models can be compared on labels that neither can be scored on.
        if isinstance(data, Split):
            return task.match_classes(data)[0]
    return task.labels
