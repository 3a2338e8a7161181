"""COCO mAP of a float network, in batches."""

import numpy as np
import torch

from eas_neuro.detection import score, to_boxes
from eas_neuro.detection.scoring import Scores
from eas_neuro.events import Split
from eas_neuro.frontends.eas_snn.model import Network
from eas_neuro.training.process_group import ProcessGroup


@torch.no_grad()
def validate(
    network: Network, split: Split, windows: int, batch_size: int, group: ProcessGroup
) -> Scores:
    """Score that many of the split's windows, spread evenly and shared among the group."""
    settings, pairs = network.settings, []
    indices = split.spread(windows)[group.rank :: group.size]
    for start in range(0, len(indices), batch_size):
        frames = [split.frame(i, settings) for i in indices[start : start + batch_size]]
        bins = torch.from_numpy(np.stack([frame.bins() for frame in frames]))
        for frame, rows in zip(frames, network(bins.to(group.device)).cpu().numpy(), strict=True):
            pairs.append((frame.labels, to_boxes(rows, frame.time, frame.sensor, settings)))
    return score(group.pooled(pairs), settings.labels)
