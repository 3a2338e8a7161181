"""Time a training step against the same step written plainly in SpikingJelly.

Both start from the same weights, and share the batch, the loss and Adam. The plain one has
SpikingJelly's own multi-step neurons and a sampler that convolves each bin in turn. It keeps our
channels-last layout and our single pass through the stem, and is spared the weight average, so
the ratio understates the gain.

    python benchmarks/training_step.py
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from spikingjelly.activation_based import neuron, surrogate
from torch import Tensor, nn

from eas_neuro.models.eas_snn.samplers import Sampled
from eas_neuro.models.network import Network
from eas_neuro.models.neurons import PLIF
from eas_neuro.tasks.detection.loss import detection_loss
from eas_neuro.training.batches import Batch, Batches
from eas_neuro.training.learner import Learner
from eas_neuro.training.plan import make_plan
from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.simulator import write_data_set


class PlainSampler(nn.Module):
    """ARSNN with RPD and SAT, for one slice."""

    def __init__(self, ours: nn.Module) -> None:
        super().__init__()
        self.input_conv, self.gate_conv = ours.input_conv, ours.gate_conv

    def forward(self, bins: Tensor, with_spikes: bool) -> Sampled:
        spikes = potential = total = written = out = torch.zeros_like(bins[0])
        for counts in bins.flip(0):
            gate, current = (self.input_conv(counts) + self.gate_conv(spikes)).chunk(2, 1)
            potential = gate.sigmoid() * potential + current
            ramp = potential.clamp(0.5, 1.5)
            spikes = (potential > 1) + (ramp - ramp.detach())
            total, fired = total + potential, spikes.detach()
            out = out + total * spikes * fired * (written == 0)
            written, potential, total = (
                written + fired,
                potential * (1 - spikes),
                total * (1 - fired),
            )
        return Sampled(out[None])


class PlainNeurons(neuron.ParametricLIFNode):
    def __init__(self, ours: PLIF, backend: str) -> None:
        atan = surrogate.ATan(ours.alpha)
        super().__init__(decay_input=False, v_reset=None, surrogate_function=atan, step_mode="m")
        self.backend = backend
        self.w, self.steps = ours.w, ours.steps

    def forward(self, current: Tensor) -> Tensor:
        self.reset()
        return super().forward(current.expand(self.steps, *current.shape[1:]))


def plain_step(ours: Network, lr: float, backend: str = "torch") -> Callable[[Batch], Tensor]:
    """On a GPU it has mixed precision, in float16: SpikingJelly's CuPy kernels have no bfloat16."""
    network = copy.deepcopy(ours).train()
    network.embedding = PlainSampler(network.embedding)
    for block in list(network.modules()):
        if isinstance(getattr(block, "act", None), PLIF):
            block.act = PlainNeurons(block.act, backend)
    on_gpu = next(network.parameters()).is_cuda
    optimizer = torch.optim.Adam(network.parameters(), lr, fused=on_gpu or None)
    scaler = torch.amp.GradScaler(enabled=on_gpu)

    def step(batch: Batch) -> Tensor:
        with torch.autocast("cuda", torch.half, enabled=on_gpu):
            outputs = dict(network.run(batch.bins.half() if on_gpu else batch.bins))
        loss = detection_loss(*network.predictions(outputs), batch.labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    with tempfile.TemporaryDirectory() as scratch:
        write_data_set(Path(scratch, "data"), {"train": 4, "val": 1}, seconds=0.5, seed=0)
        plan = make_plan(Path(scratch, "data"), "tiny", {"input_size": "128x160"})
        batch = Batches(plan.train, plan.config, plan.recipe).make(0)
        network = plan.network()

    def our_step(bfloat16: bool) -> Callable[[Batch], Tensor]:
        recipe = plan.recipe.model_copy(update={"bfloat16": bfloat16})
        learner = Learner(copy.deepcopy(network), recipe, ProcessGroup(torch.device("cpu")))
        return lambda batch: learner.step(batch, progress=0.5)

    steps = {
        "plain SpikingJelly": plain_step(copy.deepcopy(network), plan.recipe.learning_rate(0.5)),
        "ours, float32": our_step(bfloat16=False),
        "ours, as `tiny` trains": our_step(bfloat16=True),
    }
    losses = {name: step(batch) for name, step in steps.items()}
    best = dict.fromkeys(steps, float("inf"))
    for _ in range(arguments.repeats):
        for name, step in steps.items():
            start = time.perf_counter()
            step(batch)
            best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        ratio = best["plain SpikingJelly"] / seconds
        print(f"{name:24}{seconds * 1000:7.0f} ms{ratio:7.2f}x   first loss {losses[name]:.3f}")


if __name__ == "__main__":
    main()
