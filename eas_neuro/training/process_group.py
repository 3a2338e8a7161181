"""The processes that train together: one, or as many as torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn

from eas_neuro.workers import check_threads


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader touches the run's folder, so machines need not share a disk for it."""
        return self.rank == 0

    def leaders(self, value: Any) -> Any:
        """The leader's value, in every process."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def pooled(self, items: list[Any]) -> list[Any]:
        if self.size == 1:
            return items
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, items)
        return [item for share in shares for item in share]

    def synchronized(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the group."""
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module


@contextmanager
def join(threads: int | None = None) -> Iterator[ProcessGroup]:
    if threads is not None:
        torch.set_num_threads(check_threads(threads))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield ProcessGroup(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
