"""A lava-dl network reads the FPN's spikes, in one Lava graph with the detector.

    python examples/netx_readout.py detector.eas.h5

The readout here is one untrained SLAYER layer. Put your own trained network in its place.
"""

import sys
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import torch
from lava.lib.dl import netx, slayer
from lava.magma.core.run_conditions import RunSteps
from lava.proc.io import sink, source
from numpy.typing import NDArray

from eas_neuro import read_bundle
from eas_neuro.backends.lava.network import as_process
from eas_neuro.graph import Graph


def write_readout(path: Path, shape: tuple[int, int, int]) -> None:
    """Export a SLAYER layer, as lava-dl's own tutorials do."""
    width, height, channels = shape
    torch.manual_seed(0)
    neuron = {"threshold": 0.25, "current_decay": 1, "voltage_decay": 1}
    block = slayer.block.cuba.Conv(neuron, channels, 4, kernel_size=1, weight_scale=2)
    block(torch.zeros(1, channels, height, width, 1))
    with h5py.File(path, "w") as file:
        block.export_hdf5(file.create_group("layer/0"))


def read_out(graph: Graph, layer: str, windows: Sequence[NDArray], path: Path) -> NDArray:
    """The spikes of the netx network in `path`, as [window, step, width, height, channel]."""
    detector = as_process(graph, [layer])
    spikes = detector.spikes_out[layer]
    readout = netx.hdf5.Network(str(path), input_shape=spikes.shape)
    delay = detector.depth[layer] + len(readout)
    steps = delay + len(windows) * detector.period

    camera = source.RingBuffer(data=np.stack(windows, -1).repeat(detector.period, -1))
    recorder = sink.RingBuffer(shape=readout.out.shape, buffer=steps)
    camera.s_out.connect(detector.bins_in)
    spikes.connect(readout.inp)
    readout.out.connect(recorder.a_in)

    with detector:
        detector.run(RunSteps(steps), detector.run_config(), {"pypy_channel_size": 2})
        recorded = np.moveaxis(recorder.data.get(), -1, 0)[delay:]
    return recorded.reshape(len(windows), detector.period, *recorded.shape[1:])[:, : detector.steps]


def main(bundle_path: str) -> None:
    bundle = read_bundle(bundle_path)
    frames = bundle.sample.recording().frames(bundle.settings, 50)
    windows = [frame.bins() for frame in islice(frames, 2)]
    # The FPN's coarsest level. With use_spike=True, this is the backbone's.
    layer = [node.name for node in bundle.graph.spiking_layers if node.stage != "head"][-1]
    edge = bundle.graph.edges[layer]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "readout.net"
        write_readout(path, (edge.width, edge.height, edge.channels))
        spikes = read_out(bundle.graph, layer, windows, path)
    for index, window in enumerate(spikes):
        print(f"Window {index}: the readout of {layer} fired {int(window.sum())} spikes.")


if __name__ == "__main__":
    main(sys.argv[1])
