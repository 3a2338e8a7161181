"""The public Process, and what lava-dl makes of our weights."""

import runpy
from pathlib import Path

import h5py
import numpy as np
import pytest
import scalar_rules
from random_graphs import random_graph
from tiny_graphs import need_lava, residual_graph, windows_for

from eas_neuro import UserError

need_lava()

EXAMPLE = Path(__file__).parents[2] / "examples" / "netx_readout.py"


def test_a_netx_network_reads_the_fpns_spikes(tmp_path):
    example, path = runpy.run_path(str(EXAMPLE)), tmp_path / "readout.net"
    graph = random_graph(1, steps=3)
    windows, edge = windows_for(graph, 2), graph.edges["output"]
    example["write_readout"](path, (edge.width, edge.height, edge.channels))
    found = example["read_out"](graph, "output", windows, path)

    with h5py.File(path) as file:
        weights, threshold = file["layer/0/weight"][()], file["layer/0/neuron/vThMant"][()]
    spikes = np.array([scalar_rules.evaluate(graph, bins)["output"] for bins in windows])
    expected = spikes.swapaxes(2, 3) @ weights.reshape(len(weights), -1).T > threshold
    assert 0.02 < expected.mean() < 0.98
    np.testing.assert_array_equal(found, expected)


def test_the_ports_default_to_what_leaves_the_chip():
    from eas_neuro.backends.lava.network import as_process
    from eas_neuro.backends.lava.supervisor import unregistered

    with unregistered():
        network = as_process(residual_graph())
        assert (network.depth, network.period, network.steps) == ({"last": 3}, 4, 3)
        assert network.spikes_out["last"].shape == (6, 4, 4)
        with pytest.raises(UserError, match="Did you mean 'second'"):
            as_process(residual_graph(), ["secnd"])
