"""Seeded random networks of snnTorch, sinabs and Norse, written as each library's users write."""

import copy
import random
from collections import defaultdict

import norse.torch as norse
import numpy as np
import sinabs.layers as sl
import snntorch as snn
import torch
from jelly_networks import Net, spikes
from sinabs.activation import SingleSpike
from torch import nn

from eas_neuro.graph.interpreter import Interpreter
from eas_neuro.runtime.windows import batch_first


def synapses(rng, shape, gain):
    """The three stages of weights of a network, each of which neurons are to follow."""
    wide, groups = rng.choice([4, 8]), rng.choice([1, 2, 4])
    first = nn.Conv2d(shape[0], wide, rng.randint(2, 3), padding=1, bias=rng.random() < 0.5)
    pool = rng.choice([nn.Identity(), nn.MaxPool2d(2), nn.AvgPool2d(2), sl.SumPool2d(2)])
    second = nn.Conv2d(wide, 8, 3, rng.randint(1, 2), 1, groups=groups, bias=rng.random() < 0.5)
    dense = nn.Linear(second(pool(first(torch.zeros(shape)))).numel(), 12)
    for layer in (first, second, dense):
        fan_in = layer.weight[0].numel()
        nn.init.normal_(layer.weight, gain / fan_in, gain / fan_in**0.5)
    return first, nn.Sequential(pool, second), nn.Sequential(nn.Flatten(), dense)


def snntorch_loop(m, x):
    mems, record = [lif.init_leaky() for lif in m.neurons], []
    for y in x:
        for index, (weights, lif) in enumerate(zip(m.weights, m.neurons, strict=True)):
            y, mems[index] = lif(weights(y), mems[index])
        record.append(y)
    return torch.stack(record)


def norse_loop(m, x):
    states, record = [None] * 3, []
    for y in x:
        for index, (weights, cell) in enumerate(zip(m.weights, m.neurons, strict=True)):
            y, states[index] = cell(weights(y), states[index])
        record.append(y)
    return torch.stack(record)


def sinabs_pass(m, x):
    for weights, neurons in zip(m.weights, m.neurons, strict=True):
        x = neurons(sl.Repeat(weights)(x))
    return x


def random_network(library, seed):
    """A network with the library's default neurons, and a batch in the library's order of axes."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = rng.randint(1, 3), rng.randint(6, 9), rng.randint(6, 9)
    x = spikes(rng.randint(6, 9), 3, *shape, seed=seed)
    make, forward, gain = {
        "snntorch": (lambda: snn.Leaky(rng.uniform(0.5, 0.95)), snntorch_loop, 1.2),
        "norse": (norse.LIFCell, norse_loop, 5.0),
        "sinabs": (
            lambda: rng.choice(
                [sl.IAF(spike_fn=SingleSpike), sl.LIF(rng.uniform(1, 2), spike_fn=SingleSpike)]
            ),
            sinabs_pass,
            2.0,
        ),
    }[library]
    weights, neurons = (
        nn.ModuleList(synapses(rng, shape, gain)),
        nn.ModuleList(make() for _ in "123"),
    )
    module = Net(forward, weights=weights, neurons=neurons)
    x = x.transpose(0, 1) if library == "sinabs" else x
    for index, stage in enumerate(weights):
        for _ in range(6):
            rate = own_spikes(module, x)[f"neurons.{index}"].mean()
            if 0.05 < rate < 0.5:
                break
            for weight in stage.parameters():
                weight.data *= 1.7 if rate < 0.1 else 0.5
    return module, x


@torch.no_grad()
def own_spikes(module, x):
    """What each layer of a random network fires in its library, from rest."""
    module, calls = copy.deepcopy(module), defaultdict(list)
    for index, part in enumerate(module.neurons):
        part.register_forward_hook(lambda _, __, y, key=f"neurons.{index}": calls[key].append(y))
    module(x)
    return {
        name: torch.stack([y[0] for y in ys]) if ys[1:] else ys[0] for name, ys in calls.items()
    }


def in_float(graph, x, names=None):
    """The float graph's values for a batch, with the module's axes. By default, its outputs."""
    edge, interpreter = graph.input.edge, Interpreter(graph, names)
    x = x.unflatten(0, (-1, edge.steps)) if edge.merges_time else x
    values = [interpreter({graph.input.name: w}) for w in batch_first(x.numpy(), edge.source_axes)]
    return [
        graph.edges[n].to_source(np.stack([v[n] for v in values])) for n in names or graph.outputs
    ]
