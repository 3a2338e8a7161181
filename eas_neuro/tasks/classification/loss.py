"""The loss that trains a classifier."""

import torch.nn.functional as F
from torch import Tensor


def classification_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy. Both are [batch, classes], and each row of `targets` adds up to 1."""
    return F.cross_entropy(logits, targets)
