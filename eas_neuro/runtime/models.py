"""Opening a model, which is a bundle or a checkpoint, and choosing the task that it serves."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro.bundle import Model, assumptions, is_bundle, read_bundle
from eas_neuro.errors import UserError
from eas_neuro.events import Split
from eas_neuro.limits import MAX_CLASSES
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.tasks import Classification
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
    model: Model, data: object = None, decode: Decode | None = None, classes: tuple[str, ...] = ()
) -> Model:
    """Give the model the task that a `decode` function or a data set's labels imply.

    With `decode` it is a detector. Without classes of its own, a network that has an output for
    each of a split's class folders is a classifier. `classes` are those of a model beside it.
    """
    labels = model.task.labels or classes or (data.class_names if isinstance(data, Split) else ())
    if decode is not None:
        if not callable(decode):
            raise UserError(f"decode must be a function, not {type(decode).__name__}.")
        count = len(labels) or MAX_CLASSES
        return model.with_task(
            DecodedDetection(function=decode, num_classes=count, class_names=labels)
        )
    if isinstance(data, Split) and data.task == "classification" and not model.task.labels:
        try:
            return model.with_task(Classification(num_classes=len(labels), class_names=labels))
        except UserError as error:
            raise UserError(f"{data.name} has {len(labels)} class folders. {error}") from error
    return model


def shared_classes(a: Model, b: Model) -> tuple[str, ...]:
    """The names of the classes of two models that are to be compared."""
    for model in (a, b):
        model.task.require_score()
    if a.task.gives != b.task.gives:
        raise UserError(f"One model gives {a.task.gives}, and the other {b.task.gives}.")
    ours, theirs = a.task.labels, b.task.labels
    named = [names for names in (ours, theirs) if names != tuple(map(str, range(len(names))))]
    if len(ours) != len(theirs) or len(set(named)) > 1:
        raise UserError(
            f"The models have different classes: {', '.join(ours):.100} against "
            f"{', '.join(theirs):.100}."
        )
    return next(iter(named), ours)
