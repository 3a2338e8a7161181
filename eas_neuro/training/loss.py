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

    def forward(
        self, bins: Tensor, labels: Tensor, progress: float, penalty: float, bfloat16: bool
    ) -> Tensor:
        outputs = run(self.network, bins, bfloat16)
        with_l1 = self.recipe.always_l1 or self.recipe.finishing(progress)
        loss = detection_loss(*self.network.predictions(outputs), labels, with_l1)
        return loss + penalty * synaptic_activity(self.network, outputs) if penalty else loss


def run(network: Network, bins: Tensor, bfloat16: bool) -> dict[str, Tensor]:
    """Every layer's output, in mixed precision if asked."""
    with torch.autocast(bins.device.type, torch.bfloat16, enabled=bfloat16):
        return dict(network.run(bins.bfloat16() if bfloat16 else bins))


def detection_loss(raw: Tensor, anchors: Tensor, labels: Tensor, with_l1: bool = False) -> Tensor:
    rows = decode(raw.clamp(max=_LARGEST_LOG_SIDE), anchors)
    centres, sizes = rows[..., :2], rows[..., 2:4]
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    matches = assign(boxes, rows[..., 4:], anchors, labels[..., :5])
    keeps, truth = matches.keeps[..., None], labels[:, :, None]

    def chosen(values: Tensor) -> Tensor:
        """[B, anchors, N] to [B, labels, 10, N]."""
        indices = matches.anchors.flatten(1)[..., None].expand(-1, -1, values.shape[-1])
        return values.gather(1, indices).view(*matches.anchors.shape, -1)

    found, overlaps = chosen(raw), overlap(chosen(boxes), truth[..., :4])[..., None]
    classes, present = truth[..., 5:] * overlaps.detach(), matches.matched.to(raw.dtype)
    total = (
        _BOX_WEIGHT * ((1 - overlaps.square()) * keeps).sum()
        + F.binary_cross_entropy_with_logits(raw[..., 4], present, reduction="sum")
        + F.binary_cross_entropy_with_logits(found[..., 5:], classes, keeps, reduction="sum")
    )
    if with_l1:
        cells, strides = chosen(anchors.expand(len(raw), -1, -1)).split(2, -1)
        low, high = (truth[..., :4] / strides).chunk(2, -1)
        target = torch.cat([(low + high) / 2 - cells, (high - low).log()], -1)
        # Padding has no size, and so no finite target.
        total = total + (found[..., :4] - target).where(keeps, 0).abs().sum()
    return total / keeps.sum().clamp(min=1)


def synaptic_activity(network: Network, outputs: dict[str, Tensor]) -> Tensor:
    """The ACs that spikes cause, over the number if every input were 1 at every step."""
    spiking = {layer.name for layer in network.layers if layer.spiking}
    synapses, rates = [], []
    for layer in network.layers:
        if layer.kind == "conv" and layer.sources[0] in spiking:
            fan_in = layer.in_channels * layer.kernel**2
            synapses.append(fan_in * layer.channels / layer.reduction**2)
            rates.append(outputs[layer.sources[0]].mean(dtype=torch.float32))
    # As scalars, the shares reach a GPU without a copy that the host waits for.
    return torch.stack(torch._foreach_mul(rates, [x / sum(synapses) for x in synapses])).sum()
