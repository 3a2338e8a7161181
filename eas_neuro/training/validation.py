"""Scoring a float network on labelled windows while it trains."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from eas_neuro.events import Frame, Split
from eas_neuro.events.datasets.published import Identity
from eas_neuro.models.network import Network
from eas_neuro.tasks import Metrics
from eas_neuro.tasks.base import Scored
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.resampling import BinnedWindow, Packed, collate


def validate(
    network: Network, split: Split, windows: int, batch_size: int, group: ProcessGroup
) -> Metrics:
    """Score that many of the split's windows, spread evenly and shared among the group."""
    task, indices = network.config.task, split.spread(windows)[group.rank :: group.size]
    pairs = group.all_gather(predict(network, split, indices, batch_size, group))
    # The network learned the split's class numbers, and no published set's protocol applies.
    return task.score(pairs, replace(split, identity=Identity(task.labels)))


@torch.no_grad()
def predict(
    network: Network, split: Split, indices: Sequence[int], batch_size: int, group: ProcessGroup
) -> list[Scored]:
    """Give the labels of these windows, each with the network's predictions."""
    spec, task, packed = network.config.input, network.config.task, group.on_gpu

    def read(start: int) -> tuple[list[Frame], Tensor | Packed]:
        frames = [split.frame(i, spec) for i in indices[start : start + batch_size]]
        return frames, collate([[BinnedWindow.of(x, packed).whole()] for x in frames])

    def decode(batch: tuple[list[Frame], NDArray]) -> list[Any]:
        pairs = zip(*batch, strict=True)
        return [(x.labels, task.decode([rows[None, None]], (), x)) for x, rows in pairs]

    with closing(group.loaders()) as workers:
        outputs = (
            (frames, network(bins.to(group.device, non_blocking=True)).cpu().numpy())
            for frames, bins in workers.map(read, range(0, len(indices), batch_size))
        )
        return [pair for batch in workers.map(decode, outputs) for pair in batch]
