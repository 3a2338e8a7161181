"""YOLOX's loss."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from eas_neuro.tasks.detection.assignment import assign, overlap

_BOX_WEIGHT = 5.0
# A side is an exponential, and this keeps its area finite.
_LARGEST_LOG_SIDE = 20.0


def rows_and_anchors(
    levels: Sequence[Sequence[Tensor]], strides: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Join each stride's maps [B, H, W, C] of boxes, objectness and classes.

    Returns:
        The undecoded rows [B, anchors, 5 + classes], and each anchor's column, row and stride.
    """
    raw, anchors = [], []
    for maps, stride in zip(levels, strides, strict=True):
        joined = torch.cat(list(maps), -1)
        rows, columns = (torch.arange(n, device=joined.device) for n in joined.shape[1:3])
        anchors.append(F.pad(torch.cartesian_prod(rows, columns).flip(1), (0, 1), value=stride))
        raw.append(joined.flatten(1, 2))
    return torch.cat(raw, 1).float(), torch.cat(anchors).float()


def decode(raw: Tensor, anchors: Tensor) -> Tensor:
    """Turn the head's raw rows into boxes in input pixels, and probabilities."""
    cells, strides = anchors[:, :2], anchors[:, 2:]
    centres, sizes = (raw[..., :2] + cells) * strides, raw[..., 2:4].exp() * strides
    return torch.cat([centres, sizes, raw[..., 4:].sigmoid()], -1)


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
