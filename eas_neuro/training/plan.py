"""Everything that decides a run, gathered from the data, a preset, a checkpoint and `--set`."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from eas_neuro.bundle import assumptions
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Sensor, Split, letterbox_scale
from eas_neuro.events.datasets import open_for_training
from eas_neuro.models import ModelConfig, resolve
from eas_neuro.models.checkpoint import Checkpoint, load_checkpoint
from eas_neuro.models.config import SIDE_MULTIPLE
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.network import Network
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.settings import MODEL_PRESET, Layers
from eas_neuro.training import fingerprint, run_folder
from eas_neuro.training.energy_controller import EnergyBudget
from eas_neuro.training.quantized import QuantizedNetwork
from eas_neuro.training.recipe import Recipe, make_recipe, read_preset, separate
from eas_neuro.training.splits import ReadingOptions, class_names, open_splits
from eas_neuro.training.survey import ObjectSizes

log = logging.getLogger(__name__)

_FINE_TUNING_LR_RATIO = 0.2
# Fine-tuning is short, and a network needs some hundred steps to adapt to whole windows.
_FINE_TUNING_FINISH = 0.4
_LONGEST_DEFAULT_SIDE = 640
_INITIALIZING_WINDOWS = 8


class Distillation(NamedTuple):
    """What a run learns from a teacher.

    Attributes:
        fingerprint: A hash of the teacher.
        soft_classes: Runs it on training windows, and gives its class probabilities by window.
    """

    fingerprint: str
    soft_classes: Callable[[], Mapping[int, NDArray]]


@dataclass(frozen=True)
class TrainingPlan:
    """All that decides one training run.

    Attributes:
        train: The windows to learn from.
        val: The windows to score during training.
        config: The model.
        recipe: How to train it.
        init: The checkpoint whose weights it starts from, if any.
        teacher: What it learns from a teacher, if it has one.
        budget: The energy within which it is to end, if any.
        metric: What to call the score on `val`, if not by the task's own name for it.
    """

    train: Split
    val: Split
    config: ModelConfig
    recipe: Recipe
    init: Checkpoint | None
    teacher: Distillation | None = None
    budget: EnergyBudget | None = None
    metric: str | None = None

    def fingerprint(self) -> dict[str, Any]:
        """What must be the same for one run to continue another. The data may have moved."""
        return fingerprint.of_run(
            (self.train, self.val),
            self.config,
            self.recipe,
            self.teacher.fingerprint if self.teacher else None,
            self.init.sha256 if self.init else None,
            self.budget.limits_mj if self.budget else None,
        )

    def network(self) -> Network:
        """The network before the first step."""
        torch.manual_seed(self.recipe.seed)
        bits = self.recipe.bits
        network = QuantizedNetwork(self.config, bits) if bits else Network(self.config)
        if not self.init:
            network.initialize_from(self._first_windows())
            return network
        state = network.state_dict()
        # Only the class predictors can differ in shape, and they then start afresh.
        for key, value in self.init.weights_to_quantize(lambda _: bits).items():
            if key in state and value.shape == state[key].shape:
                state[key].copy_(torch.from_numpy(value))
        return network

    def _first_windows(self) -> Iterator[NDArray]:
        for index in np.linspace(0, len(self.train) - 1, _INITIALIZING_WINDOWS, dtype=int):
            yield self.train.frame(int(index), self.config.input).bins()


def make_plan(
    data: Path,
    model: str = "tiny",
    overrides: Mapping[str, Any] | None = None,
    init: Path | None = None,
    *,
    reading: ReadingOptions | None = None,
    folder: Path | None = None,
) -> TrainingPlan:
    """Plan a run of `train`.

    Args:
        data: The data set. Without a val split, the end of train is held out.
        model: A preset's name, or a TOML file. With `init`, it gives only its recipe.
        overrides: The user's settings and recipe fields.
        init: A checkpoint to fine-tune.
        reading: How to read the recordings.
        folder: The run's folder. If an earlier release started the run, its defaults are kept.

    Raises:
        UserError: The data, the checkpoint or a setting is wrong, or they do not suit each other.
    """
    given, given_fields = separate(overrides or {})
    preset, fields = separate(read_preset(model))
    make_recipe(fields | given_fields)  # Refuses a wrong field before the data is read.
    checkpoint = _load(init, given) if init else None
    if checkpoint:
        given.pop(MODEL_PRESET, None)
    base = checkpoint.config.values() if checkpoint else preset
    stated = _stated({"data_name": base["data_name"]} if checkpoint else preset, given)

    def layers(*splits: Split) -> Layers:
        from_data, own = data_settings(*splits), dict(base)
        if checkpoint and own["num_classes"] != from_data["num_classes"]:
            del own["class_names"]
        sized = {"input_size": input_size(splits[0].sensor)}
        return {"--set": given, "the data": from_data, str(init or model): sized | own}

    def spec_for(split: Split) -> InputSpec:
        classes = {"num_classes": len(split.class_names), "class_names": ()}
        return resolve({"the classes": classes, **layers(split)})[0].input

    train, val, *_ = open_splits(
        data,
        lambda x: open_for_training(x, stated, **reading or {}),
        spec_for,
        for_comparison=False,
    )
    config, classes = resolve(layers(train, val))[0], class_names(train, val)
    if checkpoint:
        if val.may_overlap(checkpoint.sources):
            log.warning(f"{data} has no val.txt, so {init} has probably seen most of {val.name}.")
        if base["num_classes"] != len(classes):
            log.info(f"{init} has other classes than {data}, so its class predictors start afresh.")
        fields |= _fine_tuning(checkpoint, make_recipe(fields | given_fields))
    if folder and (older := run_folder.older_design(folder)):
        fields |= older.recipe
        if older.settings["architecture"] == config.architecture:
            kept = {k: x for k, x in older.settings.items() if k not in given.keys() | base.keys()}
            config = config.changed(**kept)
    recipe = make_recipe(fields | given_fields)
    if len(config.task.labels) < len(classes):
        raise UserError(f"{data} has {len(classes)} classes, so num_classes cannot be fewer.")
    if not any(x.spiking for x in config.layers()) and (recipe.bits or recipe.spike_penalty):
        raise UserError("bits and spike_penalty are for spiking layers, and use_spike is False.")
    if recipe.batch_size == 1 and max(config.input.input_size) == SIDE_MULTIPLE:
        raise UserError(
            "Batch norm needs two values, so this input_size needs a larger batch_size."
        )
    float_graph(config)  # Refuses, before the work, a network that could not be exported.
    shrinks = letterbox_scale(train.sensor, config.input) < 1
    if shrinks and (objects := ObjectSizes.of(train, config.input)):
        objects.warn_if_too_small(config.input)
    return TrainingPlan(train, val, config, recipe, checkpoint)


def data_settings(*splits: Split) -> dict[str, Any]:
    """The settings that labelled splits decide: the task, the classes and the sensor."""
    first, classes = splits[0], class_names(*splits)
    values = {"task": first.task, "data_name": first.data_name, "sensor": tuple(first.sensor)}
    named = classes != tuple(map(str, range(len(classes))))
    return values | {"num_classes": len(classes)} | ({"class_names": classes} if named else {})


def input_size(sensor: Sensor, scale: float = 1) -> tuple[int, ...]:
    """The least height and width that hold the sensor at this scale, or at a lower one if large."""
    scale = min(_LONGEST_DEFAULT_SIDE / max(sensor), scale)
    cells = (math.ceil(max(round(side * scale), 1) / SIDE_MULTIPLE) for side in sensor[::-1])
    return tuple(SIDE_MULTIPLE * count for count in cells)


def _fine_tuning(checkpoint: Checkpoint, recipe: Recipe) -> dict[str, Any]:
    """The fields that make a recipe gentler, and that carry over from the checkpoint's training."""
    gentler = {"lr": recipe.lr * _FINE_TUNING_LR_RATIO, "finish": _FINE_TUNING_FINISH}
    flips = {} if checkpoint.flip_prob is None else {"flip_prob": checkpoint.flip_prob}
    return gentler | flips | {"bits": checkpoint.bits}


def _stated(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that tell which published data set a model is for, as far as they are given."""
    values = {**base, **given}
    values = {key: values[key] for key in ("data_name", "num_classes") if key in values}
    checked = resolve({"--set": values})[0].values()
    return {key: checked[key] for key in values}


def _load(path: Path, given: Mapping[str, Any]) -> Checkpoint:
    own = {key: value for key, value in given.items() if key not in ("num_classes", "class_names")}
    checkpoint = load_checkpoint(path, own)
    if line := assumptions.describe(FloatModel(checkpoint)):
        log.warning(line)
    return checkpoint
