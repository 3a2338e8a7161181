"""A network, its optimizer, and the running average of its weights."""

import copy
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from eas_neuro.frontends.eas_snn.model import Network, save_checkpoint
from eas_neuro.training.batches import Batch
from eas_neuro.training.loss import Objective
from eas_neuro.training.recipe import Recipe
from eas_neuro.training.rounded import RoundedNetwork
from eas_neuro.training.team import Team

# YOLOX's ramp: the average's decay approaches `ema_decay` over this many steps.
_RAMP_STEPS = 2000
# Rounding takes about as long as a small step, and few weights change in between.
_STEPS_BETWEEN_ROUNDINGS = 4


class Learner:
    def __init__(self, network: Network, recipe: Recipe, team: Team) -> None:
        self.recipe, self.device, self.steps = recipe, team.device, 0
        self.network = network.to(team.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self._average = copy.deepcopy(network).eval().requires_grad_(False)
        self._objective = team.synchronized(Objective(network, recipe))
        self._optimizer = torch.optim.Adam(network.parameters(), recipe.lr, fused=True)
        self._live, self._averaged = _reals(network), _reals(self._average)
        self._parameters = list(network.parameters())

    def step(self, batch: Batch, progress: float) -> float:
        """Learn from a batch and give its loss, or give NaN if the gradients are not finite."""
        network = self.network
        if isinstance(network, RoundedNetwork) and (
            self.steps % _STEPS_BETWEEN_ROUNDINGS == 0 or not network.rounded
        ):
            network.round()
        bins, labels = (part.to(self.device) for part in batch)
        loss = self._objective(bins, labels, self.recipe.finishing(progress))
        self._optimizer.zero_grad()
        loss.backward()
        # A neuron that is given NaN is merely silent, so the loss alone may not show it.
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        if not torch.nn.utils.get_total_norm(gradients).isfinite():
            return math.nan
        self._optimizer.param_groups[0]["lr"] = self.recipe.learning_rate(progress)
        self._optimizer.step()
        self.steps += 1
        decay = self.recipe.ema_decay * (1 - math.exp(-self.steps / _RAMP_STEPS))
        torch._foreach_lerp_(self._averaged, self._live, 1 - decay)
        return loss.item()

    def is_finite(self) -> bool:
        return all(value.isfinite().all() for value in self._live)

    def average(self) -> Network:
        """The network that is validated and saved."""
        if isinstance(self._average, RoundedNetwork):
            self._average.round()
        return self._average

    def save(self, path: Path, **extras: Any) -> None:
        network = self.average()
        rounded = network.rounded if isinstance(network, RoundedNetwork) else None
        save_checkpoint(path, network, self.recipe.bits, rounded, **extras)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps} | {
            key: part.state_dict() for key, part in self._parts().items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for key, part in self._parts().items():
            part.load_state_dict(state[key])

    def _parts(self) -> dict[str, Any]:
        return {"network": self.network, "average": self._average, "optimizer": self._optimizer}


def _reals(network: Network) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]
