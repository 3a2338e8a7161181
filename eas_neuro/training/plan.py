"""Everything that decides a run, gathered from the data, a preset, a checkpoint and `--set`."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from eas_neuro import assumptions
from eas_neuro.errors import UserError
from eas_neuro.events import Sensor, Split
from eas_neuro.events.datasets import open_for_training
from eas_neuro.frontends.eas_snn.graph import float_graph
from eas_neuro.frontends.eas_snn.model import Checkpoint, Network, load_checkpoint
from eas_neuro.frontends.eas_snn.model.samplers import Spiking
from eas_neuro.settings import MODEL_PRESET, Settings, resolve
from eas_neuro.training import identity
from eas_neuro.training.recipe import Recipe, make_recipe, read_preset, separate
from eas_neuro.training.rounded import RoundedNetwork

log = logging.getLogger(__name__)

_FINE_TUNING_LR_RATIO = 0.2
# Fine-tuning is short, and batch norms need some hundred steps to forget the mosaics.
_FINE_TUNING_FINISH = 0.4
_LONGEST_DEFAULT_SIDE = 640
_WAKING_WINDOWS = 8


@dataclass(frozen=True)
class Plan:
    train: Split
    val: Split
    settings: Settings
    recipe: Recipe
    init: Checkpoint | None

    def identity(self) -> dict[str, Any]:
        """What must be the same for one run to continue another. The data may have moved."""
        init = self.init.sha256 if self.init else None
        return identity.of_run((self.train, self.val), init, self.settings, self.recipe)

    def network(self) -> Network:
        """The network before the first step."""
        torch.manual_seed(self.recipe.seed)
        bits = self.recipe.bits
        network = RoundedNetwork(self.settings, bits) if bits else Network(self.settings)
        if self.init:
            state = network.state_dict()
            # Only the class predictors can differ in shape, and they then start afresh.
            for key, value in self.init.weights_to_round(lambda _: bits).items():
                if value.shape == state[key].shape:
                    state[key].copy_(torch.from_numpy(value))
            return network
        for sampler in (m for m in network.modules() if isinstance(m, Spiking)):
            spread = np.linspace(0, len(self.train) - 1, _WAKING_WINDOWS, dtype=int)
            windows = [self.train.frame(int(index), self.settings).bins() for index in spread]
            sampler.wake(torch.from_numpy(np.stack(windows, 1)))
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
    stated = _stated({"data_name": checkpoint.settings.data_name} if checkpoint else preset, given)
    train, val = (open_for_training(data / x, stated, **reading) for x in ("train", "val"))
    classes = _classes(train, val)
    from_data: dict[str, Any] = {"data_name": train.data_name, "num_classes": len(classes)}
    from_data["sensor"] = tuple(train.sensor)
    if classes != tuple(map(str, range(len(classes)))):
        from_data["class_names"] = classes

    if checkpoint:
        given.pop(MODEL_PRESET, None)
        if val.may_overlap(checkpoint.sources):
            log.warning(f"{data} has no val.txt, so {init} has probably seen most of {val.name}.")
        base = checkpoint.settings.model_dump()
        if base["num_classes"] != len(classes):
            log.info(f"{init} has other classes than {data}, so its class predictors start afresh.")
            del base["class_names"]
        gentler = {"lr": recipe.lr * _FINE_TUNING_LR_RATIO, "finish": _FINE_TUNING_FINISH}
        recipe = make_recipe(fields | gentler | {"bits": checkpoint.bits} | given_fields)
    else:
        base = {"input_size": _input_size(train.sensor)} | preset
    settings, _ = resolve({"--set": given, "the data": from_data, str(init or model): base})
    if settings.num_classes < len(classes):
        raise UserError(f"{data} has {len(classes)} classes, so num_classes cannot be fewer.")
    if settings.use_spike is False and (recipe.bits or recipe.spike_penalty):
        raise UserError("bits and spike_penalty are for spiking layers, and use_spike is False.")
    float_graph(settings)  # Refuses, before the work, a network that could not be exported.
    return Plan(train, val, settings, recipe, checkpoint)


def _stated(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is known of the model before its data is, and tells which data set that is."""
    values = {**base, **given}
    values = {key: values[key] for key in ("data_name", "num_classes") if key in values}
    return resolve({"--set": values})[0].model_dump(include=set(values))


def _classes(train: Split, val: Split) -> tuple[str, ...]:
    names = max(train.class_names, val.class_names, key=len)
    if any(a != b for a, b in zip(train.class_names, val.class_names, strict=False)):
        raise UserError("The train and val splits name their classes differently.")
    return names


def _load(path: Path, given: Mapping[str, Any]) -> Checkpoint:
    own = {key: value for key, value in given.items() if key not in ("num_classes", "class_names")}
    checkpoint = load_checkpoint(path, own)
    if line := assumptions.describe(checkpoint):
        log.warning(line)
    return checkpoint


def _input_size(sensor: Sensor) -> tuple[int, ...]:
    scale = min(_LONGEST_DEFAULT_SIDE / max(sensor), 1)
    return tuple(32 * math.ceil(round(side * scale) / 32) for side in sensor[::-1])
