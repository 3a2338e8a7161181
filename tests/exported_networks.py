"""Networks that netx and NIR can hold."""

from dataclasses import replace

import numpy as np
from random_graphs import random_current_neurons, random_hard_neurons, random_synapses
from small_networks import lively_chain

from eas_neuro import Bundle, Session, export
from eas_neuro import graph as op
from eas_neuro.frontends.imported import describe_imported
from eas_neuro.models.checkpoint import save_checkpoint

CHAIN = {"channels": (4, 6, 6, 8), "depths": (1, 1, 1, 1)}


def write_student(folder):
    """An untrained detector of `optimize`'s kind, as `student.pt` and `student.eas.h5`."""
    settings = CHAIN | {"head_channels": 8, "class_names": "a,b"}
    save_checkpoint(folder / "student.pt", lively_chain(**settings))
    export(folder / "student.pt", folder / "student.eas.h5")
    return folder


def bundle_of(nodes, steps):
    last = nodes[-1].name
    graph = op.Graph(tuple(nodes), (last,), steps)
    host = op.Graph((op.Dequantize(last, "head", (), graph.edges[last]),), (last,), steps)
    return Bundle(graph, host, *describe_imported(graph, "by hand", "", host=host))


def layer(rng, name, sources, reads, channels, spread, **geometry):
    synapses = tuple(random_synapses(rng, reads, channels, **geometry) for _ in sources)
    return op.Layer(name, "backbone", sources, synapses, random_hard_neurons(rng, channels, spread))


def classifier(steps=3, mode="avg"):
    """Counts into convolutions of odd shapes, pooling, a dense layer and an integrator."""
    rng = np.random.default_rng(1)
    readout = random_synapses(rng, 12, 3, dense=True), op.Accumulator(3000, np.int32([5, 0, -9]))
    nodes = [
        op.Input("x", "backbone", (), op.TensorType(steps, 9, 16, 2).counting(5)),
        layer(rng, "a", ("x",), 2, 5, 300, kernel=2, stride=(1, 2), padding=0),
        op.Pool("pool", "backbone", ("a",), mode, op.Geometry((2, 2), (2, 2))),
        layer(rng, "b", ("pool",), 5, 4, 500, kernel=3),
        layer(rng, "c", ("b",), 4, 12, 300, kernel=4, padding=0, dense=True),
        op.Layer("d", "backbone", ("c",), readout[:1], readout[1]),
    ]
    return bundle_of(nodes, steps)


def separable(steps=4, current_bias=False):
    """Current-based neurons behind a grouped, a depthwise and a dense connection."""
    rng = np.random.default_rng(4)
    nodes = [op.Input("x", "backbone", (), op.TensorType(steps, 5, 6, 4).counting(2))]
    for name, reads, spread, layout in [
        ("a", 4, 400, {"kernel": 3, "groups": 2}),
        ("b", 6, 200, {"kernel": 3, "groups": 6}),
        ("c", 6, 300, {"kernel": (5, 6), "padding": 0, "dense": True}),
    ]:
        neurons = random_current_neurons(rng, 6, spread)
        if not current_bias:
            neurons = replace(neurons, bias=neurons.bias + 50, current_bias=None)
        synapses = random_synapses(rng, reads, 6, **layout)
        nodes.append(op.Layer(name, "backbone", (nodes[-1].name,), (synapses,), neurons))
    return bundle_of(nodes, steps)


def random_counts(bundle, windows=3):
    steps, *shape = bundle.graph.input.shape
    counts = np.random.default_rng(0).poisson(0.5, (steps, windows, *shape))
    return counts.clip(max=bundle.settings.max_count)


def first_layer_input(bundle, counts):
    """[T, N, C, H, W], as an exported file takes it."""
    name = bundle.graph.spiking_layers[0].sources[0]
    with Session(bundle, watch=name) as session:
        session(counts)
    x = session.spikes[name]
    return np.broadcast_to(x, (bundle.graph.steps, *x.shape[-4:]))


def run(bundle, x):
    """The output, and each layer's spikes in order. None is silent."""
    names = [node.name for node in bundle.graph.spiking_layers]
    with Session(bundle, watch=names) as session:
        y = session(x)
    assert all(0 < spikes.mean() < 1 for spikes in session.spikes.values())
    return y, list(session.spikes.values())
