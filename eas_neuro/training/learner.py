"""A network, its optimizer, and the running average of its weights."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro.frontends.eas_snn.model import Network, save_checkpoint
from eas_neuro.training.batches import Batch
from eas_neuro.training.loss import Objective
from eas_neuro.training.muon import Muon
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.quantized import QuantizedNetwork
from eas_neuro.training.recipe import Recipe

# YOLOX's ramp: the average's decay approaches `ema_decay` over this many steps.
_RAMP_STEPS = 2000
# Quantizing takes about as long as a small step, and few weights change in between.
_STEPS_BETWEEN_QUANTIZATIONS = 4


class Learner:
    def __init__(self, network: Network, recipe: Recipe, group: ProcessGroup) -> None:
        self.recipe, self.device, self.steps = recipe, group.device, 0
        self.network = network.to(group.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._average = copy.deepcopy(network).eval().requires_grad_(False)
        objective = Objective(network, recipe)
        self._objective = group.synchronized(objective)
        self._optimizers = _optimizers(network, recipe, objective.has_bfloat16)
        self._live, self._averaged = _reals(network), _reals(self._average)
        self._parameters = list(network.parameters())

    def step(self, batch: Batch, progress: float, penalty_gain: float = 1) -> float:
        """Learn from a batch and give its loss, or give NaN if the gradients are not finite."""
        network = self.network
        if self.recipe.quantizing(progress):
            assert isinstance(network, QuantizedNetwork)
            if self.steps % _STEPS_BETWEEN_QUANTIZATIONS == 0 or not network.quantized:
                network.quantize()
        bins, labels = (part.to(self.device) for part in batch)
        loss = self._objective(bins, labels, progress, penalty_gain * self.recipe.spike_penalty)
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        # A neuron that is given NaN is merely silent, so the loss alone may not show it.
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        if not torch.nn.utils.get_total_norm(gradients).isfinite():
            return math.nan
        for optimizer in self._optimizers.values():
            optimizer.param_groups[0]["lr"] = self.recipe.learning_rate(progress)
            optimizer.step()
        self.steps += 1
        decay = self.recipe.ema_decay * (1 - math.exp(-self.steps / _RAMP_STEPS))
        torch._foreach_lerp_(self._averaged, self._live, 1 - decay)
        return loss.item()

    def is_finite(self) -> bool:
        return all(value.isfinite().all() for value in self._live)

    def average(self) -> Network:
        """The network that is validated and saved."""
        if isinstance(self._average, QuantizedNetwork):
            self._average.quantize()
        return self._average

    def average_weights(self) -> dict[str, NDArray]:
        """As they are before quantization."""
        return self._average.arrays()

    def save(self, path: Path, **extras: Any) -> None:
        network = self.average()
        quantized = network.quantized if isinstance(network, QuantizedNetwork) else None
        save_checkpoint(path, network, self.recipe.bits, quantized, **extras)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps} | {
            key: part.state_dict() for key, part in self._parts().items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for key, part in self._parts().items():
            part.load_state_dict(state[key])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self._average, **self._optimizers}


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
