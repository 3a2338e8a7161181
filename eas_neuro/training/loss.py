"""What training minimizes: the task's loss, and a penalty on spikes."""

import torch
from torch import Tensor, nn

from eas_neuro.models.network import Network
from eas_neuro.training.recipe import Recipe


class Objective(nn.Module):
    """A batch's loss. It is a module so that DistributedDataParallel can wrap it."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(
        self, bins: Tensor, labels: Tensor, progress: float, penalty: float, bfloat16: bool
    ) -> Tensor:
        outputs = run(self.network, bins, bfloat16)
        with_l1 = self.recipe.always_l1 or self.recipe.finishing(progress)
        loss = self.network.config.task.loss(self.network.predictions(outputs), labels, with_l1)
        return loss + penalty * synaptic_activity(self.network, outputs) if penalty else loss


def run(network: Network, bins: Tensor, bfloat16: bool) -> dict[str, Tensor]:
    """Run the network and give every layer's output, in mixed precision if asked."""
    with torch.autocast(bins.device.type, torch.bfloat16, enabled=bfloat16):
        return dict(network.run(bins.bfloat16() if bfloat16 else bins))


def synaptic_activity(network: Network, outputs: dict[str, Tensor]) -> Tensor:
    """The share of the spiking layers' synapses that carry a spike in a step."""
    spiking = {layer.name for layer in network.layers if layer.spiking}
    synapses, counts, sizes = [], [], []
    for layer in network.layers:
        if layer.kind == "conv" and layer.sources[0] in spiking:
            fan_in = layer.in_channels * layer.kernel**2
            synapses.append(fan_in * layer.channels / layer.reduction**2)
            # A sum's gradient is one number, where a mean's is a tensor as large as the spikes.
            spikes = outputs[layer.sources[0]]
            counts.append(spikes.sum().float())
            sizes.append(spikes.numel())
    # As scalars, the shares reach a GPU without a copy that the host waits for.
    shares = [x / sum(synapses) / size for x, size in zip(synapses, sizes, strict=True)]
    return torch.stack(torch._foreach_mul(counts, shares)).sum()
