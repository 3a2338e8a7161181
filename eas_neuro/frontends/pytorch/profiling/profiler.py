"""Running a module on its batches, and turning what was counted into a profile.

Whether a layer costs ACs or MACs depends on all its inputs, and so is known only at the end. Each
batch's counts therefore wait in a temporary file, which keeps memory from growing with the batches.
"""

import logging
import pickle
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from numbers import Integral
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from eas_neuro import defaults
from eas_neuro.energy import counts
from eas_neuro.energy.estimates import RowLabel, RunningEstimates
from eas_neuro.energy.models import EnergyModel, load_energy_models, short_title, without_chips
from eas_neuro.energy.module_profile import ModuleProfile
from eas_neuro.energy.neurobench import named_metrics
from eas_neuro.errors import UserError
from eas_neuro.frontends.pytorch.profiling.batches import BatchReader, ModuleInput
from eas_neuro.frontends.pytorch.profiling.isolation import borrowed, unwrapped
from eas_neuro.frontends.pytorch.profiling.layers import LayerCounter, LayerWork
from eas_neuro.frontends.pytorch.profiling.neurons import ModuleCall
from eas_neuro.frontends.pytorch.profiling.observer import ModuleObserver
from eas_neuro.frontends.pytorch.profiling.running import BatchRunner
from eas_neuro.frontends.pytorch.profiling.steps import settle_steps

log = logging.getLogger(__name__)


class BatchRecord(NamedTuple):
    """One batch's counts, for the layers and the output streams that were known by then."""

    samples: int
    steps: int
    layers: list[LayerWork]
    outputs: list[tuple[float, float]]


def profile_module(
    module: nn.Module,
    batches: Any,
    *,
    energy_model: str = defaults.ENERGY_MODEL,
    batch_axis: int | None = None,
    steps: int | None = None,
) -> ModuleProfile:
    """Count what a module does per sample, and estimate its energy. See `eas_neuro.profile`."""
    if steps is not None and not (_is_integer(steps) and steps >= 1):
        raise UserError(f"T is the number of time steps, and cannot be {steps!r}.")
    if batch_axis is not None and not _is_integer(batch_axis):
        raise UserError(f"batch_axis is the number of an axis, and cannot be {batch_axis!r}.")
    chosen, energy_models = _energy_models(energy_model)
    module = unwrapped(module)
    with TemporaryFile() as file:
        with borrowed(module):
            reader = BatchReader(module, batch_axis)
            runner = BatchRunner(module, steps, batch_axis is not None)
            observer = runner.observer
            with observer.watcher.installed():
                for batch in reader.read(batches):
                    runner.run(batch)
                    pickle.dump(_end_batch(observer, batch, steps), file)
        if not file.tell():
            raise UserError("There is no sample to profile.")
        return _summarize(module, observer, file, chosen, energy_models)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _energy_models(name: str) -> tuple[str, dict[str, EnergyModel]]:
    """The chosen energy model's key, and all those that need no chip."""
    chosen, energy_models = load_energy_models(name)
    if energy_models[chosen].chip:
        raise UserError(
            f"The energy model {short_title(chosen)} counts a network as it is mapped to a chip. "
            "Export the module and profile its bundle, or choose paper, int8 or int8-memory."
        )
    return chosen, without_chips(energy_models)


@torch.inference_mode()
def _end_batch(observer: ModuleObserver, batch: ModuleInput, stated: int | None) -> BatchRecord:
    layers, calls = observer.layers.values(), list(observer.top.walk())
    acs = [layer.end_batch() for layer in layers]
    outputs = [stream.end_batch() for stream in observer.outputs]
    for call in calls:
        call.inputs.take()
    steps = settle_steps(observer, batch, stated)
    for call in calls:
        call.calls = 0
    work = [x.take_work(each, batch.samples, steps) for x, each in zip(layers, acs, strict=True)]
    return BatchRecord(batch.samples, steps, work, outputs)


def _records(file: IO[bytes]) -> Iterator[BatchRecord]:
    end = file.seek(0, 2)
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


class RowCounter:
    """Turns a batch's record into the profile's rows: the layers and neurons, as they first ran."""

    def __init__(self, observer: ModuleObserver, neurons: list[ModuleCall], root: str) -> None:
        layers = list(observer.layers.values())
        parts: list[LayerCounter | ModuleCall] = [*layers, *neurons]
        self._order = np.argsort([observer.order[part] for part in parts])
        self.labels = _labels([parts[index] for index in self._order], root)
        self._layers, self._outputs = len(layers), len(observer.outputs)
        self._sides = np.array([[x.spiking_side == side for x in layers] for side in (0, 1, None)])
        self._written = np.array([x.followers.isdisjoint(neurons) for x in layers])
        index = {stream: at for at, stream in enumerate(observer.outputs)}
        self._neurons = [index[call.output] for call in neurons if call.output]
        self._firing = [call.makes_spikes for call in neurons]

    def count(self, record: BatchRecord) -> NDArray:
        """By row: ACs, MACs, updates, spikes, written outputs, and the ANN's MACs and outputs."""
        macs, outputs, ann_macs, ann_outputs, left, right = _padded(
            record.layers, self._layers, 6
        ).T
        updates, spikes = _padded(record.outputs, self._outputs, 2)[self._neurons].T
        table = np.zeros((7, len(self._order)))
        layers, neurons = table[:, : self._layers], table[:, self._layers :]
        by_left, by_right, dense = self._sides
        layers[:2] = left * by_left + right * by_right, macs * dense
        neurons[2:4] = updates, spikes * self._firing
        layers[4:] = outputs * self._written, ann_macs, ann_outputs
        return table[:, self._order]


def _padded(rows: Sequence[Sequence[float]], length: int, width: int) -> NDArray:
    """The rows, and zeros for the layers that first ran in a later batch."""
    table = np.zeros((length, width))
    table[: len(rows)] = np.reshape(rows, (-1, width))
    return table


def _labels(parts: Sequence[LayerCounter | ModuleCall], root: str) -> list[RowLabel]:
    """A stage is a child of the module, or of the one container that holds every layer."""
    paths = [(part.name or root).split(".") for part in parts]
    levels = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    seen, labels = Counter[str](), []
    for part, path in zip(parts, paths, strict=True):
        name, stage = ".".join(path), ".".join(path[: shared + 1])
        seen[name] += 1
        name += f" ({seen[name]})" * (seen[name] > 1)
        if isinstance(part, LayerCounter):
            operation = "MAC" if part.spiking_side is None else "AC"
            labels.append(RowLabel(name, stage, "", operation, part.reason))
        else:
            assert part.output
            reason = f"{type(part.module).__name__} gives {part.output.values.describe()}"
            labels.append(RowLabel(name, stage, "", "neurons", reason))
    return labels


def _summarize(
    module: nn.Module,
    observer: ModuleObserver,
    file: IO[bytes],
    chosen: str,
    energy_models: dict[str, EnergyModel],
) -> ModuleProfile:
    name, neurons = type(module).__name__, observer.top.neurons()
    uncounted = observer.uncounted(neurons)
    if not observer.layers:
        raise UserError(
            f"{name} ran no convolution, dense layer or matrix product that can be counted."
            + f" It has {'; '.join(uncounted)}." * bool(uncounted)
        )
    rows = RowCounter(observer, neurons, name)
    totals, samples, batches, steps = np.zeros(1), 0, 0, 0
    for record in _records(file):
        totals = totals + rows.count(record)
        samples, batches = samples + record.samples, batches + 1
        steps += record.samples * record.steps
    _, mac, updates, _, outputs, ann_mac, ann_outputs = totals / samples
    fixed = counts.with_memory(mac=mac, updates=updates, outputs=outputs)
    ann = counts.with_memory(mac=ann_mac, outputs=ann_outputs)
    running = RunningEstimates(rows.labels, fixed, ann, energy_models)
    for record in _records(file):
        ac, mac, updates, spikes, outputs, *_ = rows.count(record) / record.samples
        work = counts.with_memory(ac=ac, mac=mac, updates=updates, spikes=spikes, outputs=outputs)
        running.record(work, record.samples)
    profile = ModuleProfile(
        samples,
        chosen,
        *running.sections(),
        running.estimates(),
        _neurobench(module, observer, neurons, samples),
        batches=batches,
        steps=steps / samples,
        greatest_rate=max(
            [1, *(x.output.values.peak for x in neurons if x.output and x.output.values.spikes)]
        ),
        uncounted=tuple(uncounted + _hidden_neurons(observer, neurons)),
    )
    if profile.uncounted:
        log.warning(profile.omissions())
    return profile


def _hidden_neurons(observer: ModuleObserver, neurons: list[ModuleCall]) -> list[str]:
    """A note, if layers after the first read spikes and no part of the module made any."""
    _, *later = observer.layers.values()
    reads_spikes = any(x.spikes and x.peak for layer in later for x in layer.values.values())
    if reads_spikes and not any(call.name or call.library for call in neurons):
        return ["the updates of neurons that are not modules of their own"]
    return []


def _neurobench(
    module: nn.Module, observer: ModuleObserver, neurons: list[ModuleCall], samples: int
) -> dict[str, Any] | None:
    layers = observer.layers.values()
    if not (patterns := [layer.pattern for layer in layers if layer.pattern]):
        return None
    outputs = [call.output for call in neurons if call.output and call.makes_spikes]
    updates = sum(stream.run_updates for stream in outputs)
    return named_metrics(
        effective_acs=sum(layer.effective_acs for layer in layers) / samples,
        effective_macs=sum(layer.effective_macs for layer in layers) / samples,
        dense=sum(layer.dense for layer in layers) / samples,
        activation_sparsity=1 - sum(x.run_active for x in outputs) / updates if updates else 0.0,
        connection_sparsity=sum(x.zeros for x in patterns) / sum(x.size for x in patterns),
        parameters=sum(x.numel() for x in module.parameters()),
        footprint=sum(
            x.numel() * x.element_size() for x in chain(module.parameters(), module.buffers())
        ),
    )
