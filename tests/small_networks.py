"""Untrained networks whose layers all fire, and recordings to feed them."""

import numpy as np
import torch

from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.recipe import QuantizationRecipe as Recipe
from eas_neuro.events import EVENT, Sensor
from eas_neuro.models import configure
from eas_neuro.models.float_graph import float_graph
from eas_neuro.models.network import Network

SMALL = {"width": 0.125, "input_size": (64, 96), "use_spike": "full_spike"}
SENSOR = Sensor(90, 60)


def compiled(settings, weights=None, **recipe):
    """The integer graph and the host graph. Without weights, only their sizes mean anything."""
    return compile_graph(float_graph(settings, weights), Recipe(**recipe))


def poisson_bins(settings, seed, rate=0.5):
    settings = getattr(settings, "input", settings)
    shape = (settings.Tm, settings.in_dim, *settings.input_size)
    return np.random.default_rng(seed).poisson(rate, shape).astype(np.float32)


def lively_chain(**changes):
    small = {"input_size": (64, 96), "channels": (8, 16, 16, 24), "head_channels": 8}
    return lively(configure(architecture="chain", **small | changes))


def lively_network(seed=0, **changes):
    return lively(configure(**SMALL | changes), seed)


def lively(settings, seed=0):
    """Batch norms are fitted to random input, so that each channel's current is near threshold."""
    torch.manual_seed(seed)
    network = Network(settings).train()
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith(("act.w", "cell.decay")):
                parameter.uniform_(-1.5, 1.5)
            elif name.endswith("bn.weight"):
                parameter.uniform_(0.5, 1.5)
            elif name.endswith("bn.bias") or "_preds." in name:
                parameter.uniform_(-0.4, 0.4)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        network(torch.tensor(np.stack([poisson_bins(settings, 100 + i) for i in range(2)])))
    return network.eval()


def random_events(seed=0, seconds=0.3, rate=100_000, sensor=SENSOR):
    rng, events = np.random.default_rng(seed), np.empty(int(seconds * rate), EVENT)
    events["t"] = np.sort(rng.integers(0, seconds * 1e6, len(events)))
    events["x"], events["y"], events["p"] = rng.integers(0, (*sensor, 2), (len(events), 3)).T
    return events
