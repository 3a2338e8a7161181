"""Quantize a SpikingJelly network of your own, and compare it with the original.

python examples/own_network.py
"""

import torch
from spikingjelly.activation_based import functional, layer, neuron
from torch import nn

import eas_neuro

torch.manual_seed(0)
network = nn.Sequential(  # Yours would be trained.
    layer.Conv2d(2, 8, 3, padding=1),
    neuron.LIFNode(v_threshold=0.2),
    layer.MaxPool2d(2),
    layer.Conv2d(8, 16, 3, stride=2),
    neuron.IFNode(v_threshold=0.5, v_reset=None),
    layer.Flatten(),
    layer.Linear(16 * 7 * 7, 10),
)
functional.set_step_mode(network, "m")
x = (torch.rand(4, 16, 2, 32, 32) < 0.2).float()  # [T, N, C, H, W]

bundle = eas_neuro.export(network, "own.eas.h5", example=x[:, :1])

with eas_neuro.Session(bundle, "cpu", watch="4") as session:
    y = session(x.numpy())
    rate = session.spikes["4"].mean()

with torch.no_grad():
    expected = network.eval()(x).numpy()
same = y.mean(0).argmax(1) == expected.mean(0).argmax(1)
print(f"Layer 4 fires at a rate of {rate:.3f}. At 8 bits, {same.mean():.3f} of the classes agree.")
