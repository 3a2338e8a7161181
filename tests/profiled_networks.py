"""Small networks with the constructs that published spiking networks use."""

import torch
from torch import nn


class Fire(nn.Module):
    """A threshold function as a module. With `most` above 1 it gives whole numbers."""

    def __init__(self, most=1):
        super().__init__()
        self.most = most

    def forward(self, v):
        return (2 * v).floor().clamp(0, self.most)


class HandLIF(nn.Module):
    """Takes [T, N, ...], and fills its output step by step."""

    def __init__(self, most=1, scale=1):
        super().__init__()
        self.fire, self.scale = Fire(most), scale

    def forward(self, x):
        y, v = torch.empty_like(x), 0
        for step, current in enumerate(x):
            v = 0.5 * v + current
            y[step] = self.fire(v)
            v = v - 0.5 * y[step]
        return y * self.scale


class StepLIF(nn.Module):
    """Takes one step in a call, and keeps its potential until `reset`."""

    def __init__(self):
        super().__init__()
        self.v = 0

    def reset(self):
        self.v = 0

    def forward(self, x):
        self.v = 0.9 * self.v + x
        spikes = (self.v > 0.5).float()
        self.v = self.v * (1 - spikes)
        return spikes


class OverTime(nn.Sequential):
    """Runs its parts on [T * N, ...]."""

    def forward(self, x):
        return super().forward(x.flatten(0, 1)).unflatten(0, x.shape[:2])


class Looped(nn.Sequential):
    """Runs its parts once for each step of [T, N, ...]."""

    def forward(self, x):
        return torch.stack([nn.Sequential.forward(self, step) for step in x])


def spikes(*shape, most=1):
    return (torch.rand(shape) < 0.4) * torch.randint(1, most + 1, shape).float()


def mlp(neuron=HandLIF):
    return nn.Sequential(nn.Linear(20, 30), neuron(), nn.Linear(30, 10), neuron())


def rows(profile):
    return {row.name: row for row in profile.layers}


def mean(row, quantity):
    return row.counts[quantity].mean


def costs(row):
    return mean(row, "ac"), mean(row, "mac")
