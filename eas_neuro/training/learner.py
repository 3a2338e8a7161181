"""A network, its optimizer, and the running average of its weights."""

import copy
import logging
import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro.models.checkpoint import save_checkpoint
from eas_neuro.models.network import Network
from eas_neuro.models.sampled import BATCH_NORM_MOMENTUM
from eas_neuro.tasks import Detection
from eas_neuro.training.batches import Batch
from eas_neuro.training.loss import Objective
from eas_neuro.training.memory import samples_that_fit
from eas_neuro.training.muon import Muon
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.quantized import QuantizedNetwork
from eas_neuro.training.recipe import Recipe

log = logging.getLogger(__name__)

# YOLOX's ramp: the average's decay approaches `ema_decay` over this many steps.
_RAMP_STEPS = 2000
# Quantizing takes about as long as a small step, and few weights change in between.
_STEPS_BETWEEN_QUANTIZATIONS = 4
_LARGEST_REUSED_BYTES = 31 << 20


class Learner:
    """Takes training steps on a network, and keeps the running average of its weights."""

    def __init__(self, network: Network, recipe: Recipe, group: ProcessGroup) -> None:
        self.recipe, self.group, self.steps = recipe, group, 0
        self.network = network.to(group.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._average = copy.deepcopy(network).eval().requires_grad_(False)
        self._objective = group.synchronized(Objective(network, recipe))
        self._bfloat16 = _wants_bfloat16(recipe, group)
        self._optimizers = _optimizers(network, recipe, self._bfloat16)
        self._live, self._averaged = _reals(network), _reals(self._average)
        self._parameters = list(network.parameters())
        self._norms = [x for x in network.modules() if isinstance(x, nn.BatchNorm2d)]
        has_mosaics = recipe.mosaic_prob > 0 and isinstance(network.config.task, Detection)
        self._freezes = recipe.freeze_norms and has_mosaics
        self._fitting: dict[bool, int] = {}
        self._passes = 1
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise each
        # step returns its activations to the system, and spends a tenth of its time on page faults.
        torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8)

    def step(self, batch: Batch, progress: float, penalty_gain: float = 1) -> Tensor:
        """Learn from a batch and give its loss, without waiting for the device.

        The loss is NaN if the gradients are not finite, and the weights are then spoiled.
        """
        network, quantizing = self.network, self.recipe.quantizing(progress)
        if quantizing:
            assert isinstance(network, QuantizedNetwork)
            due = self.steps % _STEPS_BETWEEN_QUANTIZATIONS == 0 or not network.quantized
            if due and self.is_finite():
                network.quantize()
        self._schedule_norms(progress)
        for parameter in self._parameters:
            parameter.grad = None
        # bfloat16 would blur the quantization.
        penalty, bfloat16 = (
            penalty_gain * self.recipe.spike_penalty,
            self._bfloat16 and not quantizing,
        )
        loss = self._accumulate(batch, progress, penalty, bfloat16)
        # A neuron that is given NaN is merely silent, so the loss alone may not show it.
        finite = _are_finite([p.grad for p in self._parameters if p.grad is not None])
        for optimizer in self._optimizers.values():
            optimizer.param_groups[0]["lr"] = self.recipe.learning_rate(progress)
            optimizer.step()
        self.steps += 1
        decay = self.recipe.ema_decay * (1 - math.exp(-self.steps / _RAMP_STEPS))
        torch._foreach_lerp_(self._averaged, self._live, 1 - decay)
        return loss.where(finite, math.nan)

    def _schedule_norms(self, progress: float) -> None:
        """Decide how the batch norms' statistics follow this step's batch, if at all."""
        if self.steps <= 1 / BATCH_NORM_MOMENTUM:
            # A plain mean at first, or a short run would end with statistics that are still unset.
            for norm in self._norms:
                norm.momentum = max(1 / (self.steps + 1), BATCH_NORM_MOMENTUM)
        elif self._freezes and self.recipe.finishing(progress):
            for norm in self._norms:
                norm.training = False

    def _accumulate(self, batch: Batch, progress: float, penalty: float, bfloat16: bool) -> Tensor:
        """Add up the gradients and losses of micro-batches, each weighted by its samples."""
        samples, device = len(batch.labels), self.group.device
        passes = math.ceil(samples / self.micro_batch(bfloat16))
        total = torch.zeros((), device=device)
        if passes != self._passes and self.group.leads:
            size = math.ceil(samples / passes)
            log.info(f"A step adds up the gradients of {passes} micro-batches of {size} samples.")
        self._passes = passes
        for number, part in enumerate(batch.micro_batches(passes, device), 1):
            with self.group.accumulating(self._objective) if number < passes else nullcontext():
                loss = self._objective(*part, progress, penalty, bfloat16)
                loss = loss * (len(part[0]) / samples)
                loss.backward()
            total += loss.detach()
        return total

    def micro_batch(self, bfloat16: bool = False) -> int:
        """The most samples that this process takes in one pass."""
        if bfloat16 not in self._fitting:
            most = self.recipe.micro_batch
            if most is None and (free := self.group.free_bytes()) is not None:
                most = samples_that_fit(self.network, bfloat16, free)
            share = math.ceil(self.recipe.batch_size / self.group.size)
            self._fitting[bfloat16] = min(most or share, share)
        return self._fitting[bfloat16]

    def is_finite(self) -> bool:
        return bool(_are_finite(self._live))

    def average(self) -> Network:
        """The network that is validated and saved."""
        if isinstance(self._average, QuantizedNetwork):
            self._average.quantize()
        return self._average

    def average_weights(self) -> dict[str, NDArray]:
        """The average's weights, as they are before quantization."""
        return self._average.arrays()

    def quieten(self, amount: float) -> None:
        """Lower the input of every neuron by this share of its threshold, in the average too."""
        for layer in self.network.layers:
            if amount and layer.spiking and layer.kind == "conv":
                for network in (self.network, self._average):
                    network.get_parameter(f"{layer.name}.bn.bias").detach().sub_(amount)

    def save(self, path: Path, **extras: Any) -> None:
        """Write the average as a checkpoint, with these entries beside its weights."""
        network = self.average()
        quantized = network.quantized if isinstance(network, QuantizedNetwork) else None
        save_checkpoint(path, network, self.recipe.bits, quantized, self.recipe.flip_prob, **extras)

    def state(self) -> dict[str, Any]:
        """All that `restore` needs to continue."""
        return {"steps": self.steps} | {
            key: part.state_dict() for key, part in self._parts().items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for key, part in self._parts().items():
            part.load_state_dict(state[key])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self._average, **self._optimizers}


def _wants_bfloat16(recipe: Recipe, group: ProcessGroup) -> bool:
    """Whether to train in bfloat16. Where it is emulated, it is slower than float32."""
    if group.on_gpu:
        return recipe.amp and torch.cuda.is_bf16_supported(including_emulation=False)
    return recipe.bfloat16 and torch.cpu._is_avx512_bf16_supported()


def _are_finite(tensors: list[Tensor]) -> Tensor:
    return torch.nn.utils.get_total_norm(tensors).isfinite()


def _optimizers(network: Network, recipe: Recipe, bfloat16: bool) -> dict[str, Any]:
    """Muon takes the convolutions that have a batch norm, and Adam all the rest."""
    optimizers: dict[str, Any] = {}
    rest: dict[str, nn.Parameter] = dict(network.named_parameters())
    if recipe.optimizer == "muon":
        hidden = [rest.pop(x.weight_key) for x in network.layers if x.kind in ("stem", "conv")]
        dtype = torch.bfloat16 if bfloat16 else torch.float32
        optimizers["muon"] = Muon(hidden, recipe.lr, recipe.weight_decay, dtype)
    return optimizers | {"optimizer": torch.optim.Adam(rest.values(), recipe.lr, fused=True)}


def _reals(network: Network) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]
