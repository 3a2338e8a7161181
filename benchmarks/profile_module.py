"""Time `profile(module)` against the module's own forward pass, and check that its memory is flat.

    python benchmarks/profile_module.py

Times are the process's CPU time on one thread, as the best of several alternating runs. It exits
with 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import psutil
import snntorch
import torch
from spikingjelly.activation_based import functional, neuron
from spikingjelly.activation_based.model import sew_resnet
from torch import Tensor, nn

from eas_neuro import profile

MOST_TIMES_AS_LONG = 3
MOST_GROWTH_MB = 5
RUNS = 3


class LoopedLIF(nn.Module):
    """A neuron as papers write it, with a Python loop over time."""

    def forward(self, x: Tensor) -> Tensor:
        spikes, v = torch.zeros_like(x), torch.zeros_like(x[0])
        for step, current in enumerate(x):
            v = 0.5 * v + current
            spikes[step] = fired = (v > 0.3).float()
            v = v * (1 - fired)
        return spikes


class StepByStep(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([nn.Sequential.forward(self, step) for step in x])


class SpikingAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(LoopedLIF(), nn.Linear(width, 3 * width), LoopedLIF())
        self.out = nn.Sequential(LoopedLIF(), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).chunk(3, -1)
        return x + self.out(q @ k.mT @ v / 64)


def dense(make_neurons: Callable[[], nn.Module], *widths: int) -> Iterator[nn.Module]:
    for inputs, outputs in pairwise(widths):
        yield from (nn.Linear(inputs, outputs), make_neurons())


def spikes(*shape: int) -> Tensor:
    return (torch.rand(shape) < 0.3).float()


def cases() -> Iterator[tuple[str, nn.Module, list[Tensor]]]:
    small = nn.Sequential(*dense(LoopedLIF, 64, 128, 10))
    yield "Hand-written 64-128-10, 100 batches of 8", small, [spikes(8, 8, 64)] * 100
    leaky = StepByStep(*dense(lambda: snntorch.Leaky(0.9, init_hidden=True), 20, 256, 256, 256, 35))
    yield "snnTorch 20-256-256-256-35, 200 steps, 1 sample", leaky, [spikes(200, 1, 20)]
    yield "The same, a batch of 64", leaky, [spikes(200, 64, 20)]
    attention = nn.Sequential(*(SpikingAttention(256) for _ in range(4)))
    yield "Spiking attention, 4 blocks, a batch of 8", attention, [torch.randn(4, 8, 196, 256)]
    resnet = sew_resnet.sew_resnet18(cnf="ADD", spiking_neuron=neuron.IFNode)
    functional.set_step_mode(resnet, "m")
    yield "SEW-ResNet-18 at 224x224, 1 sample", resnet, [torch.randn(4, 1, 3, 224, 224)]
    yield "The same, 2 batches of 4", resnet, [torch.randn(4, 4, 3, 224, 224)] * 2


def cpu_seconds(work: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


@torch.no_grad()
def forward(module: nn.Module, batches: list[Tensor]) -> None:
    stateful = [part for part in module.modules() if isinstance(part, neuron.BaseNode)]
    for batch in batches:
        module(batch)
        for part in stateful:
            part.reset()


def memory_growth_mb(batches: int = 10_000) -> float:
    """The growth of resident memory between the first tenth of a long run and its end."""
    resident = []

    def generate() -> Iterator[Tensor]:
        for index in range(batches):
            if index == batches // 10:
                resident.append(psutil.Process().memory_info().rss)
            yield spikes(4, 8, 64)

    profile(nn.Sequential(*dense(LoopedLIF, 64, 128, 10)), generate())
    return (psutil.Process().memory_info().rss - resident[0]) / 1e6


def main() -> int:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    growth = memory_growth_mb()
    print(f"Memory grows by {growth:.1f} MB from 1,000 batches to 10,000.")
    missed = growth > MOST_GROWTH_MB
    for name, module, batches in cases():
        module.eval()
        runs = [
            (
                cpu_seconds(forward, module, batches),
                cpu_seconds(profile, module, batches, batch_axis=1),
            )
            for _ in range(RUNS)
        ]
        plain, profiled = map(min, zip(*runs, strict=True))
        missed |= profiled > MOST_TIMES_AS_LONG * plain
        print(
            f"{name}: {1000 * plain:,.0f} ms plain, {profiled / plain:.2f} times as long profiled."
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
