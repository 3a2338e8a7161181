"""The processes that train together: one, or as many as torchrun started."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed, nn
from torch.backends import cudnn

from eas_neuro.backends.cuda.device import out_of_memory, runs_triton
from eas_neuro.errors import UserError
from eas_neuro.workers import DEFAULT_THREADS, Workers, check_threads


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader touches the run's folder, so machines need not share a disk for it."""
        return self.rank == 0

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def backend(self) -> str:
        """The fastest backend for bundles. All give the same spikes."""
        return "cuda" if runs_triton(self.device) else "cpu"

    def loaders(self) -> Workers:
        """Threads that prepare batches. On a CPU the cores are better spent on the step itself."""
        return Workers(DEFAULT_THREADS if self.on_gpu else 1)

    def free_bytes(self) -> int | None:
        """The GPU's memory that new tensors can take."""
        if not self.on_gpu:
            return None
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Around a run, whose shapes are fixed: cuDNN times its algorithms and keeps the best.

        Running out of the GPU's memory becomes a user error.
        """
        try:
            with cudnn.flags(enabled=True, benchmark=True, deterministic=cudnn.deterministic):
                yield
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise UserError(
                "The GPU ran out of memory. Add --set micro_batch=N to the same command, with "
                "fewer samples for each pass, and the run resumes."
            ) from error

    def broadcast(self, value: Any) -> Any:
        """The leader's value, in every process."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def all_gather(self, items: list[Any]) -> list[Any]:
        if self.size == 1:
            return items
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, items)
        return [item for share in shares for item in share]

    def synchronized(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the group."""
        return nn.parallel.DistributedDataParallel(module) if self.size > 1 else module

    def accumulating(self, module: Any) -> AbstractContextManager:
        """Within this, a `synchronized` module's gradients wait for a later pass to be averaged."""
        return module.no_sync() if self.size > 1 else nullcontext()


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
    # With both, objects go through Gloo, and sharing them does not wait for the GPU.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
