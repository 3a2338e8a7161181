"""A small float network that is no detector, and its bundle."""

import numpy as np

from eas_neuro import graph as op
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.frontends.imported import describe_imported

STEPS, CLASSES = 4, 5


def classifier(channels=2, outputs=("scores",)):
    """Counts of [4, N, channels, 6, 9] through `features.2` and `dense`, to mean `scores`."""
    rng = np.random.default_rng(0)

    def conv(*shape, **layout):
        weights = rng.normal(0.3, 2, shape) / np.prod(shape[1:]) ** 0.5
        return op.FloatConv(weights, rng.normal(0, 0.1, shape[0]), **layout)

    nodes = (
        op.Input("input", "backbone", (), op.TensorType(STEPS, 6, 9, channels).counting(3)),
        op.Conv("features.0", "backbone", ("input",), conv(8, 3, 3, channels, padding=(1, 1))),
        op.LIF("features.2", "backbone", ("features.0",), 0.5, reset="hard"),
        op.Pool("pool", "backbone", ("features.2",), "avg", op.Geometry((3, 3), (3, 3))),
        op.Flatten("flat", "backbone", ("pool",)),
        op.Conv("linear", "backbone", ("flat",), conv(12, 1, 1, 48, dense=True)),
        op.LIF("dense", "backbone", ("linear",), 0.75),
        op.Conv("readout", "head", ("dense",), conv(CLASSES, 1, 1, 12, dense=True)),
        op.TimeSum("scores", "head", ("readout",), mean=True),
    )
    return op.Graph(nodes, outputs, STEPS)


def bundle_of(graph, **settings):
    return FloatNetwork(
        graph, *describe_imported(graph, "classifier", "0" * 64, settings)
    ).compile()


def counts(windows, channels=2):
    return np.random.default_rng(1).poisson(0.3, (STEPS, windows, channels, 6, 9)).clip(max=3)
