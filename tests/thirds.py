"""An imported network whose three outputs fire for events in each third of a 9x6 sensor."""

import numpy as np

from eas_neuro import graph as op
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.events import EVENT, Sensor, write_dat
from eas_neuro.frontends.imported import describe_imported

SENSOR = Sensor(9, 6)


def thirds(order=(0, 1, 2), losses=(), **settings):
    """Output k fires for the third `order[k]`."""
    weights = np.zeros((3, 6, 9, 2))
    for output, third in enumerate(order):
        weights[output, :, 3 * third : 3 * third + 3] = 0.5
    nodes = (
        op.Input("input", "backbone", (), op.TensorType(4, 6, 9, 2).counting(7)),
        op.Conv("sum", "backbone", ("input",), op.FloatConv(weights, np.zeros(3), dense=True)),
        op.LIF("out", "backbone", ("sum",), 0.5, reset="hard"),
    )
    graph, settings = op.Graph(nodes, ("out",), 4), {"window": -100, **settings}
    described = describe_imported(graph, "thirds.nir", "0" * 64, settings, losses=losses)
    return FloatNetwork(graph, *described).compile()


def events_in(third, start=0, span=100_000):
    rng, events = np.random.default_rng(third), np.zeros(int(span / 2500), EVENT)
    events["t"] = start + np.arange(len(events)) * 2500
    events["x"] = 3 * third + rng.integers(3, size=len(events))
    events["y"], events["p"] = rng.integers((6, 2), size=(len(events), 2)).T
    return events


def write_class_folders(split, samples):
    """`samples` gives, for each folder, the third in which each of its files has events."""
    for name, places in samples.items():
        (split / name).mkdir(parents=True)
        for index, third in enumerate(places):
            write_dat(split / name / f"{index}_td.dat", events_in(third), SENSOR)
    return split
