"""The samplers, which turn bins [Tm, B, C, H, W] into slices [slices, B, C, H, W]."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from eas_neuro.models.eas_snn.patches import convolve_patches, from_patches, to_patches
from eas_neuro.models.eas_snn.sampler_ops import SamplerSettings
from eas_neuro.models.sampled import BATCH_NORM_MOMENTUM, Sampled
from eas_neuro.models.weights import BATCH_NORM_EPS


class _Step(NamedTuple):
    charged: Tensor
    spikes: Tensor
    after_reset: Tensor


class Count(nn.Module):
    """The baseline without a sampler, which adds the bins up."""

    def forward(self, bins: Tensor, with_spikes: bool = False) -> Sampled:
        return Sampled(bins.sum(0, keepdim=True))


class Normalized(nn.Sequential):
    """A sampler, and then batch norm of its one slice."""

    def forward(self, bins: Tensor, with_spikes: bool = False) -> Sampled:
        sampler, norm = self
        slices, spikes = sampler(bins, with_spikes)
        return Sampled(norm(slices[0])[None], spikes)


class Spiking(nn.Module):
    """What the samplers with neurons share. They compute on 2x2 patches, which is faster."""

    def __init__(self, settings: SamplerSettings, in_dim: int, slices: int) -> None:
        super().__init__()
        self.settings, self.in_dim, self.slices = settings, in_dim, slices

    def forward(self, bins: Tensor, with_spikes: bool = False) -> Sampled:
        steps = list(self.integrate(to_patches(bins.flip(0))))
        spikes = from_patches(torch.stack([s.spikes for s in steps])) if with_spikes else None
        return Sampled(from_patches(self.read_out(steps)), spikes)

    @property
    def inputs(self) -> nn.Module:
        """The convolutions that read the bins. Their last `in_dim` outputs are the currents."""
        raise NotImplementedError

    @torch.no_grad()
    def initialize_from(self, bins: Tensor) -> None:
        """Scale new weights so that, in each channel, these events drive about one threshold.

        Random ones often leave a channel silent. With RPD it then has no gradient, and stays so.
        """
        *_, last = (m for m in self.inputs.modules() if isinstance(m, nn.Conv2d))
        assert last.bias is not None
        channels = slice(-self.in_dim, None)

        def currents(x: Tensor) -> Tensor:
            outputs = from_patches(convolve_patches(self.inputs, to_patches(x)))
            return outputs[:, :, channels].movedim(2, -1)

        resting = currents(torch.zeros_like(bins[:1, :1]))
        driven = (currents(bins) - resting)[bins.any(2)]
        if not driven.any(0).all():
            return
        gain = self.settings.thresh * driven.mean(0).sign() / driven.square().mean(0).sqrt()
        last.weight[channels] *= gain.view(-1, 1, 1, 1)
        last.bias[channels] = gain * (last.bias[channels] - resting.mean((0, 1, 2, 3)))

    def integrate(self, bins: Tensor) -> Iterator[_Step]:
        raise NotImplementedError

    def read_out(self, steps: list[_Step]) -> Tensor:
        if self.settings.readout == "last":
            return steps[-1].after_reset[None]
        return torch.stack([step.charged for step in steps]).sum(0, keepdim=True)

    def fire(self, charged: Tensor) -> _Step:
        thresh, reset = self.settings.thresh, self.settings.reset
        spikes = _Rectangle.apply(charged - thresh)
        if reset is None:
            return _Step(charged, spikes, charged - thresh * spikes)
        return _Step(charged, spikes, torch.lerp(charged, charged.new_full((), reset), spikes))

    def stack(self, outputs: int, recurrent: bool = False) -> nn.Sequential:
        size, modules = self.settings.embedding_ksize, list[nn.Module]()
        for inputs in [self.in_dim] + [outputs] * (self.settings.embedding_depth - 1):
            conv = nn.Conv2d(inputs, outputs, size, padding=size // 2)
            if recurrent:
                nn.init.kaiming_uniform_(conv.weight, nonlinearity="sigmoid")
            else:
                nn.init.orthogonal_(conv.weight, nn.init.calculate_gain("relu"))
            modules += [conv, nn.ReLU()]
        return nn.Sequential(*modules[:-1])


class SNN(Spiking):
    def __init__(self, settings: SamplerSettings, in_dim: int, slices: int) -> None:
        super().__init__(settings, in_dim, slices)
        self.embedding_conv = nn.ModuleDict({"layer": self.stack(in_dim)})
        self.cell = nn.ParameterDict({"decay": nn.Parameter(torch.zeros(()))})

    @property
    def inputs(self) -> nn.Module:
        return self.embedding_conv

    def integrate(self, bins: Tensor) -> Iterator[_Step]:
        decay, after_reset = self.cell["decay"].sigmoid(), bins.new_zeros(())
        for current in convolve_patches(self.inputs, bins):
            step = self.fire(decay * after_reset + current)
            after_reset = step.after_reset
            yield step


class RSNN(Spiking):
    def __init__(self, settings: SamplerSettings, in_dim: int, slices: int) -> None:
        super().__init__(settings, in_dim, slices)
        self.gate_conv = self.stack(2 * in_dim, recurrent=True)
        self.input_conv: nn.Module = nn.ModuleDict({"layer": self.stack(2 * in_dim)})

    @property
    def inputs(self) -> nn.Module:
        return self.input_conv

    def integrate(self, bins: Tensor) -> Iterator[_Step]:
        # Before the first step all is silent, so one sample stands for the batch.
        spikes, after_reset = torch.zeros_like(bins[0, :1]), bins.new_zeros(())
        for drive in convolve_patches(self.inputs, bins):
            gate, current = (drive + convolve_patches(self.gate_conv, spikes)).chunk(2, dim=-1)
            step = self.fire(torch.addcmul(current, gate.contiguous().sigmoid(), after_reset))
            _, spikes, after_reset = step
            yield step

    def read_out(self, steps: list[_Step]) -> Tensor:
        return self.rectify(super().read_out(steps))

    def rectify(self, slices: Tensor) -> Tensor:
        return slices.relu() if self.settings.abs else slices


class ARSNN(RSNN):
    """The paper's adaptive sampler, in which each neuron writes slice k at its k-th spike."""

    def __init__(self, settings: SamplerSettings, in_dim: int, slices: int) -> None:
        super().__init__(settings, in_dim, slices)
        self.input_conv = self.input_conv.get_submodule("layer")

    def read_out(self, steps: list[_Step]) -> Tensor:
        settings = self.settings
        total = written = length = torch.zeros_like(steps[0].charged)
        slots = torch.arange(self.slices, device=total.device).to(total).view(-1, 1, 1, 1, 1)
        slices = total.expand(self.slices, *total.shape)
        for index, (charged, spikes, after_reset) in enumerate(steps):
            fired = spikes.detach()
            total = total + charged
            value = after_reset if settings.readout == "last" else total
            if settings.readout == "avg":
                length = length + 1
                value, length = value / length, length * (1 - fired)
            # Spike-Aware Training: the same value, with a gradient through the spike.
            writes = spikes * fired if settings.spike_attach else fired
            # Residual Potential Dropout leaves out what a silent neuron holds at the end.
            if index == len(steps) - 1 and not settings.write_zero:
                writes = writes + (1 - fired)
            is_next = torch.eq(written, slots, out=slices.new_empty(slices.shape))
            slices = torch.addcmul(slices, value * writes, is_next)
            written, total = written + fired, total * (1 - fired)
        return self.rectify(slices)


class _Rectangle(torch.autograd.Function):
    """A strict step, whose surrogate gradient is a rectangle of width 1."""

    @staticmethod
    def forward(ctx: Any, excess: Tensor) -> Tensor:
        ctx.save_for_backward(excess)
        return excess.clone().gt_(0)

    @staticmethod
    def backward(ctx: Any, by_spikes: Tensor) -> Tensor:
        return ctx.saved_tensors[0].abs().lt_(0.5).mul_(by_spikes)


_SAMPLERS = {"arsnn": ARSNN, "rsnn": RSNN, "snn": SNN}


def make_sampler(settings: SamplerSettings, in_dim: int, slices: int) -> nn.Module:
    """The module that turns bins of `in_dim` channels into so many slices."""
    kind = _SAMPLERS.get(settings.embedding)
    sampler = kind(settings, in_dim, slices) if kind else Count()
    if not settings.norm:
        return sampler
    return Normalized(sampler, nn.BatchNorm2d(in_dim, BATCH_NORM_EPS, BATCH_NORM_MOMENTUM))
