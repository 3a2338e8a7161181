"""COCO mAP of a float network, in batches."""

from contextlib import closing

import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame, Split
from eas_neuro.models.network import Network
from eas_neuro.tasks.detection import score
from eas_neuro.tasks.detection.scoring import DetectionMetrics
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.resampling import Packed, View, collate


@torch.no_grad()
def validate(
    network: Network, split: Split, windows: int, batch_size: int, group: ProcessGroup
) -> DetectionMetrics:
    """Score that many of the split's windows, spread evenly and shared among the group."""
    settings, task, packed = network.config.input, network.config.task, group.on_gpu
    indices = split.spread(windows)[group.rank :: group.size]

    def read(start: int) -> tuple[list[Frame], Tensor | Packed]:
        frames = [split.frame(i, settings) for i in indices[start : start + batch_size]]
        return frames, collate([[View.whole(frame, packed)] for frame in frames], packed)

    def suppress(batch: tuple[list[Frame], NDArray]) -> list[tuple[NDArray | None, NDArray]]:
        pairs = zip(*batch, strict=True)
        return [(x.labels, task.decode([rows[None, None]], (), x)) for x, rows in pairs]

    with closing(group.loaders()) as workers:
        outputs = (
            (frames, network(bins.to(group.device, non_blocking=True)).cpu().numpy())
            for frames, bins in workers.map(read, range(0, len(indices), batch_size))
        )
        pairs = [pair for batch in workers.map(suppress, outputs) for pair in batch]
    return score(group.all_gather(pairs), task.labels)
