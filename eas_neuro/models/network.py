"""A model in PyTorch, built from its configuration's layers."""

from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro.backends.cuda.device import runs_triton
from eas_neuro.models import cpu_neurons
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.layers import SLICES, LayerSpec
from eas_neuro.models.neurons import PLIF
from eas_neuro.models.sampled import BATCH_NORM_MOMENTUM, ScalesOnData
from eas_neuro.models.weights import BATCH_NORM_EPS

SAMPLER_SPIKES = "sampler.spikes"

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "silu": nn.SiLU,
    "relu": nn.ReLU,
    "lrelu": lambda: nn.LeakyReLU(0.1),
}


class Block(nn.Module):
    """Convolution, batch norm over steps and batch together, then neurons or an activation."""

    def __init__(self, layer: LayerSpec, config: ModelConfig) -> None:
        super().__init__()
        size = layer.in_channels, layer.channels, layer.kernel, layer.stride, layer.padding
        conv = nn.Conv2d(*size, bias=False)
        self.conv = nn.Sequential(conv) if layer.spiking else conv
        self.bn = nn.BatchNorm2d(layer.channels, BATCH_NORM_EPS, BATCH_NORM_MOMENTUM)
        self.act = (
            PLIF(config.T, config.alpha, layer.reset == "hard")
            if layer.spiking
            else ACTIVATIONS[layer.activation]()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.activate(self.conv(as_images(x)), len(x))

    def activate(self, summed: Tensor, steps: int) -> Tensor:
        """Apply all that follows the convolution. Training fuses it where that is faster."""
        if self.training and isinstance(self.act, PLIF):
            if runs_triton(summed.device):
                from eas_neuro.models.fused_neurons import normalize_and_fire

                return normalize_and_fire(as_steps(summed, steps), self.bn, self.act)
            if cpu_neurons.suits(summed):
                return cpu_neurons.normalize_and_fire(as_steps(summed, steps), self.bn, self.act)
        return self.act(as_steps(self.bn(summed), steps))


class Network(nn.Module):
    """The float network of any configuration, for training and for running a checkpoint.

    Every layer's output is [steps, B, H, W, C]. What is the same at all steps has one step.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.layers = config, config.layers()
        self._place(SLICES, config.input_module())
        for layer in self.layers:
            if layer.kind in ("stem", "conv"):
                self._place(layer.name, Block(layer, config))
            elif layer.kind == "predict":
                predictor = nn.Conv2d(layer.in_channels, layer.channels, 1)
                if (bias := config.output.initial_bias(layer)) is not None:
                    assert predictor.bias is not None
                    nn.init.constant_(predictor.bias, bias)
                self._place(layer.name, predictor)

    def forward(self, bins: Tensor) -> Tensor:
        """Turn bins [B, Tm, C, H, W] into the output [B, rows, channels] that the task decodes.

        A detector has a row for each anchor, and a classifier has one row of class scores.
        """
        return self._rows(dict(self.run(bins)))

    @torch.no_grad()
    def trace(self, bins: NDArray, only: Container[str] | None = None) -> dict[str, NDArray]:
        """One window's activity, as [steps, H, W, C] by layer, and its rows as "output"."""
        window = torch.tensor(bins[None], dtype=torch.float32).to(next(self.parameters()).device)
        outputs = dict(self.run(window, with_sampler_spikes=True))
        spiking = {layer.name for layer in self.layers if layer.spiking} | {SAMPLER_SPIKES}
        trace = {
            name: x[:, 0].cpu().numpy().astype(np.uint8 if name in spiking else np.float32, "C")
            for name, x in outputs.items()
            if only is None or name in only
        }
        return trace | {"output": self._rows(outputs)[0].cpu().numpy()}

    def initialize_from(self, windows: Iterable[NDArray]) -> None:
        """Let a new input module scale its weights on some windows' bins, if it has weights."""
        modules = [x for x in self.get_submodule(SLICES).modules() if isinstance(x, ScalesOnData)]
        for module in modules:
            module.initialize_from(torch.from_numpy(np.stack(list(windows), 1)))

    def arrays(self) -> dict[str, NDArray]:
        """The state dict, as the float graph takes it."""
        return {key: value.cpu().numpy() for key, value in self.state_dict().items()}

    def run(self, bins: Tensor, with_sampler_spikes: bool = False) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's name and output."""
        slices, spikes = self.get_submodule(SLICES)(bins.transpose(0, 1), with_sampler_spikes)
        if spikes is not None:
            yield SAMPLER_SPIKES, spikes.movedim(2, -1)
        outputs = {SLICES: slices.movedim(2, -1)}
        yield SLICES, outputs[SLICES]
        for layer in self.layers:
            outputs[layer.name] = self.compute(layer, [outputs[name] for name in layer.sources])
            yield layer.name, outputs[layer.name]

    def compute(self, layer: LayerSpec, sources: list[Tensor]) -> Tensor:
        x = sources[0]
        match layer.kind:
            case "stem":
                blocks = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).movedim(3, 5)
                return self.get_submodule(layer.name)(blocks.flatten(4))
            case "patches":
                side = layer.reduction
                patches = x.unflatten(3, (-1, side)).unflatten(2, (-1, side))
                return patches.permute(1, 2, 4, 0, 3, 5, 6).flatten(3)[None]
            case "conv":
                return self.get_submodule(layer.name)(x)
            case "predict":
                return as_steps(self.get_submodule(layer.name)(as_images(x)), 1)
            case "add":
                return x + sources[1]
            case "concat":
                return torch.cat(sources, -1)
            case "pool":
                pooled = F.max_pool2d(as_images(x), layer.kernel, 1, layer.padding)
                return as_steps(pooled, len(x))
            case "upsample":
                with torch.autocast("cuda", enabled=False):  # It would widen this to float32.
                    return as_steps(F.interpolate(as_images(x), scale_factor=2), len(x))
            case "mean":
                return x.mean((2, 3), keepdim=True)
            case "rate":
                return x.mean(0, keepdim=True)

    def predictions(self, outputs: dict[str, Tensor]) -> tuple[Tensor, ...]:
        """Turn the layers' outputs into what the task's `loss` takes."""
        maps = [outputs[layer.name][0] for layer in self.layers if layer.kind == "predict"]
        return self.config.output.predictions(maps)

    def _rows(self, outputs: dict[str, Tensor]) -> Tensor:
        return self.config.output.decode(self.predictions(outputs))

    def _place(self, name: str, module: nn.Module) -> None:
        parent: nn.Module = self
        *path, leaf = name.split(".")
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = parent.get_submodule(part)
        parent.add_module(leaf, module)


def as_images(x: Tensor) -> Tensor:
    """[steps, B, H, W, C] as the channels-last [steps * B, C, H, W] that PyTorch convolves."""
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def as_steps(images: Tensor, steps: int) -> Tensor:
    return images.permute(0, 2, 3, 1).unflatten(0, (steps, -1))
