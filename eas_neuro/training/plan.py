"""Everything that decides a run, gathered from the data, a preset, a checkpoint and `--set`."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from eas_neuro.bundle import assumptions
from eas_neuro.errors import UserError
from eas_neuro.events import Sensor, Split
from eas_neuro.events.datasets import open_for_training
from eas_neuro.models import ModelConfig, resolve
from eas_neuro.models.checkpoint import Checkpoint, load_checkpoint
from eas_neuro.models.config import SIDE_MULTIPLE
from eas_neuro.models.eas_snn.samplers import Spiking
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.network import Network
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.settings import MODEL_PRESET
from eas_neuro.training import fingerprint
from eas_neuro.training.energy_controller import EnergyBudget
from eas_neuro.training.quantized import QuantizedNetwork
from eas_neuro.training.recipe import Recipe, make_recipe, read_preset, separate

log = logging.getLogger(__name__)

_FINE_TUNING_LR_RATIO = 0.2
# Fine-tuning is short, and batch norms need some hundred steps to forget the mosaics.
_FINE_TUNING_FINISH = 0.4
_LONGEST_DEFAULT_SIDE = 640
_INITIALIZING_WINDOWS = 8


class Teacher(NamedTuple):
    """`soft_classes` runs it on training windows, and gives what `Batches` takes."""

    fingerprint: str
    soft_classes: Callable[[], Mapping[int, NDArray]]


@dataclass(frozen=True)
class Plan:
    train: Split
    val: Split
    config: ModelConfig
    recipe: Recipe
    init: Checkpoint | None
    teacher: Teacher | None = None
    steering: EnergyBudget | None = None
    metric: str = "mAP"

    def identity(self) -> dict[str, Any]:
        """What must be the same for one run to continue another. The data may have moved."""
        init = self.init.sha256 if self.init else None
        teacher = {"teacher": self.teacher and self.teacher.fingerprint[:12]}
        budgets = {"energy budget": self.steering and dict(self.steering.budgets)}
        run = fingerprint.of_run((self.train, self.val), init, self.config, self.recipe)
        return teacher | run | budgets

    def network(self) -> Network:
        """The network before the first step."""
        torch.manual_seed(self.recipe.seed)
        bits = self.recipe.bits
        network = QuantizedNetwork(self.config, bits) if bits else Network(self.config)
        if self.init:
            state = network.state_dict()
            # Only the class predictors can differ in shape, and they then start afresh.
            for key, value in self.init.weights_to_quantize(lambda _: bits).items():
                if value.shape == state[key].shape:
                    state[key].copy_(torch.from_numpy(value))
            return network
        for sampler in (m for m in network.modules() if isinstance(m, Spiking)):
            spread = np.linspace(0, len(self.train) - 1, _INITIALIZING_WINDOWS, dtype=int)
            windows = [self.train.frame(int(index), self.config.input).bins() for index in spread]
            sampler.initialize_from(torch.from_numpy(np.stack(windows, 1)))
        return network


def make_plan(
    data: Path,
    model: str = "tiny",
    overrides: Mapping[str, Any] | None = None,
    init: Path | None = None,
    **reading: Any,
) -> Plan:
    """`overrides` holds settings and recipe fields. With `init`, `model` gives only its recipe.

    `reading` holds `open_recording`'s options.
    """
    given, given_fields = separate(overrides or {})
    preset, fields = separate(read_preset(model))
    recipe = make_recipe(fields | given_fields)
    checkpoint = _load(init, given) if init else None
    stated = _stated(
        {"data_name": checkpoint.config.input.data_name} if checkpoint else preset, given
    )
    train, val = (open_for_training(data / x, stated, **reading) for x in ("train", "val"))
    classes = class_names(train, val)
    from_data: dict[str, Any] = {"data_name": train.data_name, "num_classes": len(classes)}
    from_data["sensor"] = tuple(train.sensor)
    if classes != tuple(map(str, range(len(classes)))):
        from_data["class_names"] = classes

    if checkpoint:
        given.pop(MODEL_PRESET, None)
        if val.may_overlap(checkpoint.sources):
            log.warning(f"{data} has no val.txt, so {init} has probably seen most of {val.name}.")
        base = checkpoint.config.values()
        if base["num_classes"] != len(classes):
            log.info(f"{init} has other classes than {data}, so its class predictors start afresh.")
            del base["class_names"]
        gentler = {"lr": recipe.lr * _FINE_TUNING_LR_RATIO, "finish": _FINE_TUNING_FINISH}
        recipe = make_recipe(fields | gentler | {"bits": checkpoint.bits} | given_fields)
    else:
        base = {"input_size": input_size(train.sensor)} | preset
    config, _ = resolve({"--set": given, "the data": from_data, str(init or model): base})
    if len(config.task.labels) < len(classes):
        raise UserError(f"{data} has {len(classes)} classes, so num_classes cannot be fewer.")
    if not any(x.spiking for x in config.layers()) and (recipe.bits or recipe.spike_penalty):
        raise UserError("bits and spike_penalty are for spiking layers, and use_spike is False.")
    float_graph(config)  # Refuses, before the work, a network that could not be exported.
    return Plan(train, val, config, recipe, checkpoint)


def _stated(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is known of the model before its data is, and tells which data set that is."""
    values = {**base, **given}
    values = {key: values[key] for key in ("data_name", "num_classes") if key in values}
    checked = resolve({"--set": values})[0].values()
    return {key: checked[key] for key in values}


def class_names(*splits: Split) -> tuple[str, ...]:
    names = max((split.class_names for split in splits), key=len)
    if any(split.class_names != names[: len(split.class_names)] for split in splits):
        raise UserError("The data set's splits name their classes differently.")
    return names


def _load(path: Path, given: Mapping[str, Any]) -> Checkpoint:
    own = {key: value for key, value in given.items() if key not in ("num_classes", "class_names")}
    checkpoint = load_checkpoint(path, own)
    if line := assumptions.describe(FloatModel(checkpoint)):
        log.warning(line)
    return checkpoint


def input_size(sensor: Sensor, scale: float = 1) -> tuple[int, ...]:
    """The least height and width that hold the sensor at this scale, or at a lower one if large."""
    scale = min(_LONGEST_DEFAULT_SIDE / max(sensor), scale)
    cells = (math.ceil(max(round(side * scale), 1) / SIDE_MULTIPLE) for side in sensor[::-1])
    return tuple(SIDE_MULTIPLE * count for count in cells)
