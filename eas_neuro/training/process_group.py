"""The processes that train together: one, or as many as torchrun started."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import distributed, nn

from eas_neuro.backends.cuda.device import (
    count_gpus,
    cudnn_benchmark,
    out_of_memory,
    pytorch_fault,
    runs_triton,
)
from eas_neuro.errors import UserError
from eas_neuro.workers import DEFAULT_THREADS, Workers, check_threads

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProcessGroup:
    """One process's view of the processes that train together.

    Attributes:
        device: Where this process trains.
        rank: Its number, from 0.
        size: How many processes there are.
        nccl: The NCCL group that averages gradients between GPUs. All else goes through Gloo, and
            so does not wait for a GPU.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    nccl: Any = None

    @property
    def leads(self) -> bool:
        """Whether this is the first process, which alone reads and writes the run's folder."""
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
        """The GPU's memory that new tensors can take, or None on a CPU."""
        if not self.on_gpu:
            return None
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(self.device)[0]

    @contextmanager
    def tuned(self) -> Iterator[None]:
        """Wrap a training run. Its shapes are fixed, so cuDNN may time its algorithms once.

        Running out of the GPU's memory becomes a user error.
        """
        try:
            with cudnn_benchmark(True):
                yield
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise UserError(
                "The GPU ran out of memory. Add --set micro_batch=N to the same command, with "
                "fewer samples for each pass, and the run resumes."
            ) from error

    def broadcast(self, value: Any) -> Any:
        """Give every process the first process's value."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def all_gather(self, items: list[Any]) -> list[Any]:
        """Give every process the items of all processes, in the order of their ranks."""
        if self.size == 1:
            return items
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, items)
        return [item for share in shares for item in share]

    def synchronized(self, module: nn.Module) -> nn.Module:
        """Wrap a module so that its gradients are averaged over the group."""
        if self.size == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, process_group=self.nccl)

    def accumulating(self, module: Any) -> AbstractContextManager:
        """Within this, a `synchronized` module's gradients wait for a later pass to be averaged."""
        return module.no_sync() if self.size > 1 else nullcontext()


@contextmanager
def join(threads: int | None = None) -> Iterator[ProcessGroup]:
    """Choose this process's device, and join the others if torchrun started it.

    The processes train on GPUs if each has one that PyTorch can use, and otherwise all on CPUs.

    Args:
        threads: How many CPU threads PyTorch uses. By default, PyTorch chooses.

    Raises:
        UserError: torchrun started more processes on this machine than it has GPUs.
    """
    if threads is not None:
        torch.set_num_threads(check_threads(threads))
    alone = ProcessGroup(torch.device("cpu"))
    if not distributed.is_torchelastic_launched():
        yield _on_gpus_if_possible(alone, 0, 1)
        return
    distributed.init_process_group("gloo")
    try:
        group = replace(alone, rank=distributed.get_rank(), size=distributed.get_world_size())
        local_rank, local_size = (int(os.environ[f"LOCAL_{x}"]) for x in ("RANK", "WORLD_SIZE"))
        yield _on_gpus_if_possible(group, local_rank, local_size)
    finally:
        distributed.destroy_process_group()


def _on_gpus_if_possible(group: ProcessGroup, local_rank: int, local_size: int) -> ProcessGroup:
    """Move a group on CPUs to GPUs. This is process `local_rank` of `local_size` on its machine."""
    gpus = count_gpus()
    fault = pytorch_fault(local_rank % gpus) if gpus else None
    counts, sizes, faults = zip(*group.all_gather([(gpus, local_size, fault)]), strict=True)
    if not any(counts):
        return group
    if any(faults) or not all(counts):
        if group.leads:
            reason = next(filter(None, faults), "one of the machines has no GPU")
            log.warning(f"Training goes on without a GPU: {reason}.")
        return group
    for count, size in zip(counts, sizes, strict=True):
        if size > count:
            raise UserError(
                f"Each process needs a GPU of its own, but torchrun started {size} on a machine "
                f"with {count}. Give --nproc-per-node {count}, or set CUDA_VISIBLE_DEVICES= to "
                "train on the CPU."
            )
    nccl = distributed.new_group(backend="nccl") if group.size > 1 else None
    return replace(group, device=torch.device("cuda", local_rank), nccl=nccl)
