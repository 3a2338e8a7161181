"""YOLOX's loss, and a penalty on spikes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from eas_neuro.frontends.eas_snn.model import Network
from eas_neuro.frontends.eas_snn.model.network import decode
from eas_neuro.training.assignment import assign, overlap
from eas_neuro.training.recipe import Recipe

_BOX_WEIGHT = 5.0
# A side is an exponential, and this keeps its area finite.
_LARGEST_LOG_SIDE = 20.0


class Objective(nn.Module):
    """A batch's loss. It is a module so that DistributedDataParallel can wrap it."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.has_bfloat16 = recipe.bfloat16 and torch.cpu._is_avx512_bf16_supported()

    def forward(self, bins: Tensor, labels: Tensor, progress: float, penalty: float) -> Tensor:
        # bfloat16 is slower where it is emulated, and would blur the quantization.
        halved = self.has_bfloat16 and bins.is_cpu and not self.recipe.quantizing(progress)
        with torch.autocast("cpu", enabled=halved):
            outputs = dict(self.network.run(bins.bfloat16() if halved else bins))
        with_l1 = self.recipe.always_l1 or self.recipe.finishing(progress)
        loss = detection_loss(*self.network.predictions(outputs), labels, with_l1)
        return loss + penalty * synaptic_activity(self.network, outputs) if penalty else loss


def detection_loss(raw: Tensor, anchors: Tensor, labels: Tensor, with_l1: bool = False) -> Tensor:
    rows = decode(raw.clamp(max=_LARGEST_LOG_SIDE), anchors)
    centres, sizes = rows[..., :2], rows[..., 2:4]
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    sample, anchor, label = assign(boxes, rows[..., 4:], anchors, labels[..., :5])
    found, truth = raw[sample, anchor], labels[sample, label]

    overlaps = overlap(boxes[sample, anchor], truth[:, :4])
    present = torch.zeros_like(raw[..., 4])
    present[sample, anchor] = 1
    classes = truth[:, 5:] * overlaps.detach()[:, None]
    total = (
        _BOX_WEIGHT * (1 - overlaps.square()).sum()
        + F.binary_cross_entropy_with_logits(raw[..., 4], present, reduction="sum")
        + F.binary_cross_entropy_with_logits(found[:, 5:], classes, reduction="sum")
    )
    if with_l1:
        low, high = (truth[:, :4] / anchors[anchor, 2:]).chunk(2, -1)
        target = torch.cat([(low + high) / 2 - anchors[anchor, :2], (high - low).log()], -1)
        total = total + F.l1_loss(found[:, :4], target, reduction="sum")
    return total / max(len(truth), 1)


def synaptic_activity(network: Network, outputs: dict[str, Tensor]) -> Tensor:
    """The ACs that spikes cause, over the number if every input were 1 at every step."""
    spiking = {layer.name for layer in network.layers if layer.spiking}
    synapses, rates = [], []
    for layer in network.layers:
        if layer.kind == "conv" and layer.sources[0] in spiking:
            fan_in = layer.in_channels * layer.kernel**2
            synapses.append(fan_in * layer.channels / layer.reduction**2)
            rates.append(outputs[layer.sources[0]].mean(dtype=torch.float32))
    shares = rates[0].new_tensor(synapses) / sum(synapses)
    return shares @ torch.stack(rates)
