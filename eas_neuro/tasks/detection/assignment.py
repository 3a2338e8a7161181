"""Which anchors answer for which label: YOLOX's SimOTA, on a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

_RADIUS_IN_STRIDES = 1.5
_BEST_OVERLAPS = 10
_OVERLAP_COST = 3.0
_FAR_COST = 1e5


class Matches(NamedTuple):
    """Each label's cheapest `anchors` [B, labels, 10], and which of them it `keeps`.

    `matched` [B, anchors] marks the anchors that a label keeps. No shape depends on a value, so
    the host never waits for a GPU.
    """

    anchors: Tensor
    keeps: Tensor
    matched: Tensor


@torch.no_grad()
def assign(boxes: Tensor, scores: Tensor, anchors: Tensor, labels: Tensor) -> Matches:
    """Give each label its cheapest anchors, as many as its best overlaps add up to.

    `boxes` [B, anchors, 4] are corners, and `scores` are objectness and then the classes.
    """
    real = labels[..., 4:] >= 0
    cells, strides = anchors[:, :2], anchors[:, 2:]
    centres = (labels[..., None, :2] + labels[..., None, 2:4]) / 2
    near = ((centres / strides - cells - 0.5).abs().amax(-1) < _RADIUS_IN_STRIDES) & real
    candidate = near.any(1, keepdim=True) & real
    overlaps = overlap(labels[:, :, None, :4], boxes[:, None]) * candidate

    # The cross-entropy with each label's one-hot vector, which need not be built.
    belief = (scores[..., :1] * scores[..., 1:]).sqrt().clamp(1e-7, 1 - 1e-6).transpose(1, 2)
    own = belief.take_along_dim(labels[..., 4:].long().clamp(min=0), 1)
    cost = -(-belief).log1p().sum(1, keepdim=True) - own.logit()
    cost = cost - _OVERLAP_COST * (overlaps + 1e-8).log() + _FAR_COST * ~near
    cost = cost.masked_fill(~candidate, torch.inf)

    most = min(_BEST_OVERLAPS, len(anchors))
    wanted = overlaps.topk(most).values.sum(-1, keepdim=True).floor().clamp(min=1)
    cheapest = cost.topk(most, largest=False).indices
    taken = torch.arange(most, device=cost.device) < wanted
    claimed = torch.zeros_like(near).scatter(-1, cheapest, taken) & candidate
    # An anchor that several labels claim goes to the one it suits best.
    winner = cost.masked_fill(~claimed, torch.inf).argmin(1, keepdim=True)
    kept = claimed & (winner == torch.arange(labels.shape[1], device=cost.device)[:, None])
    return Matches(cheapest, kept.gather(-1, cheapest), claimed.any(1))


def overlap(first: Tensor, second: Tensor) -> Tensor:
    """The intersection over union of boxes given by their corners."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low).clamp(min=0).unbind(-1)
        return width * height

    (low, high), (other_low, other_high) = first.chunk(2, -1), second.chunk(2, -1)
    shared = area(low.maximum(other_low), high.minimum(other_high))
    return shared / (area(low, high) + area(other_low, other_high) - shared + 1e-9)
