"""The public Process, and what lava-dl makes of our netx files."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scalar_rules
from exported_networks import classifier, random_counts, separable, write_student
from random_graphs import random_graph
from tiny_graphs import need_lava, residual_graph, windows_for

from eas_neuro import Session, UserError, export
from eas_neuro.tasks.detection import to_boxes

need_lava()

EXAMPLE = Path(__file__).parents[3] / "examples" / "netx_readout.py"
DETECTOR = EXAMPLE.with_name("netx_detector.py")
CHECK_VECTORS = """
import h5py, numpy as np
from lava.lib.dl import netx
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source

file = h5py.File(sys.argv[1])
network, depth = netx.hdf5.Network(file.filename, num_layers=5, **file.attrs), 3
x, expected, period = file["test/input"][()], file["test/spikes"][()], file.attrs["reset_interval"]
x = np.pad(x, [(0, 0), (0, period - x.shape[1]), (0, 0), (0, 0), (0, 0)])
camera = source.RingBuffer(data=np.concatenate(x).T.astype(int))
recorder = sink.RingBuffer(shape=network.out.shape, buffer=depth + len(x) * period)
camera.s_out.connect(network.inp)
network.out.connect(recorder.a_in)
with network:
    network.run(RunSteps(depth + len(x) * period), Loihi2SimCfg(select_tag="fixed_pt"))
    found = recorder.data.get().T[depth:].reshape(len(x), period, -1, 1, 1)
assert 0.05 < expected.mean() < 0.95
np.testing.assert_array_equal(found[:, : expected.shape[1]], expected)
"""


def without_eas_neuro(code, *arguments):
    code = f"import runpy, sys; sys.modules['eas_neuro'] = None\n{code}"
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_lava_dl_gives_the_test_vectors_of_pooled_and_dense_layers(tmp_path):
    export(classifier(steps=3), tmp_path / "out.net")
    without_eas_neuro(CHECK_VECTORS, tmp_path / "out.net")


def test_lava_dl_gives_the_test_vectors_of_groups_and_current_based_neurons(tmp_path):
    export(separable(steps=3), tmp_path / "out.net")
    without_eas_neuro(CHECK_VECTORS, tmp_path / "out.net")


def test_the_example_goes_from_counts_to_the_bundles_boxes(tmp_path):
    bundle = export(write_student(tmp_path) / "student.eas.h5", tmp_path / "out.net")
    counts = random_counts(bundle)
    np.save(tmp_path / "counts.npy", counts.swapaxes(0, 1))
    code = (
        f"main = runpy.run_path({str(DETECTOR)!r})['main']\nmain(*sys.argv[1:]); print('vectors')"
    )
    code += "\nsys.exit(main(sys.argv[1]))"
    printed = without_eas_neuro(code, tmp_path / "out.net", tmp_path / "counts.npy")
    found = [json.loads(line) for line in printed.split("vectors")[0].splitlines()]

    with Session(bundle) as session:
        windows = enumerate(session(counts))
    expected = np.hstack(
        [to_boxes(y, n, 1, bundle.task.test_conf, bundle.task.nmsthre) for n, y in windows]
    )
    assert len(expected) > 10
    assert [box["window"] for box in found] == expected["t"].tolist()
    assert [box["class"] for box in found] == ["ab"[label] for label in expected["class_id"]]
    np.testing.assert_allclose([box["score"] for box in found], expected["class_confidence"], 1e-5)
    np.testing.assert_allclose(
        [box["xywh"] for box in found], expected[[*"xywh"]].tolist(), 0, 1e-3
    )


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
