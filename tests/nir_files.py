"""Comparing an imported NIR file with what it should compute."""

import numpy as np

from eas_neuro import Session, export
from eas_neuro.frontends.nir import import_nir
from eas_neuro.graph.interpreter import Interpreter


def in_float(path, x, **settings):
    """The output of the file's float graph. Both it and `x` are [T, N, ...]."""
    graph = import_nir(path, {"T": len(x), **settings}).graph
    (name,), interpreter = graph.outputs, Interpreter(graph)
    windows = np.float32(x).swapaxes(0, 1).reshape(-1, *graph.input.shape)
    found = np.stack([interpreter({graph.input.name: window})[name] for window in windows])
    return graph.edges[name].to_source(found)


def assert_gives(path, x, expected, **settings):
    """The file gives these spikes exactly in float, and nearly at 8 bits."""
    assert 0.05 < expected.mean() < 0.95
    np.testing.assert_array_equal(in_float(path, x, **settings), expected)
    with Session(export(path, settings={"T": len(x), **settings})) as session:
        assert np.abs(session(x).sum(0) - expected.sum(0)).sum() < 0.1 * expected.sum()
