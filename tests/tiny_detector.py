"""A detector of a few layers, small enough for Triton's interpreter."""

import numpy as np
from random_graphs import fixed_input, random_filter, random_neurons, random_synapses

from eas_neuro import Bundle
from eas_neuro import graph as op
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.models import configure
from eas_neuro.models.exporting import provenance_of


def float_conv(rng, reads, channels, size=1, stride=1):
    weights = rng.normal(0, 1 / (size * reads**0.5), (channels, size, size, reads))
    layout = {"stride": (stride,) * 2, "padding": (size // 2,) * 2}
    bias = rng.normal(0, 0.3, channels)
    return op.FloatConv(weights.astype(np.float32), bias.astype(np.float32), **layout)


def int8_conv(rng, *sizes):
    conv = float_conv(rng, *sizes)
    scale = np.abs(conv.weights).max((1, 2, 3)) / 64
    weights = np.rint(conv.weights / scale[:, None, None, None]).astype(np.int8)
    return op.Int8Conv(weights, scale, conv.bias, **conv.layout)


def tiny_detector():
    rng, settings = np.random.default_rng(0), configure(input_size=(32, 32), Tm=1, T=2)
    encoder = random_filter(rng, 2, 8, 4, 8, 0, strength=2)
    layers = (
        fixed_input(1, 32, 32, 2),
        op.Layer("encoder", "backbone", ("bins",), (encoder,), random_neurons(rng, 8, 120)),
        op.Layer(
            "layer", "fpn", ("encoder",), (random_synapses(rng, 8, 8),), random_neurons(rng, 8, 100)
        ),
        op.TimeSum("count", "fpn", ("layer",), True),
    )
    graph = op.Graph(layers, ("count",), 2)
    head = (
        op.Dequantize("count", "fpn", (), graph.edges["count"]),
        op.Conv("hidden", "head", ("count",), int8_conv(rng, 8, 8), "silu"),
        op.Conv("maps", "head", ("hidden",), float_conv(rng, 8, 7)),
        op.DecodeBoxes("rows", "head", ("maps",), (8,)),
    )
    host, sample = op.Graph(head, ("rows",), 2), synthetic_sample(settings.input)
    return Bundle(
        graph,
        host,
        settings.input,
        settings.task,
        provenance_of(settings, "tiny", "0" * 64),
        sample,
    )
