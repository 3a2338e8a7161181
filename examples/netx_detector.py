"""Runs an exported netx detector from event counts to boxes, with lava-dl and ONNX Runtime alone.

    eas-neuro export student.eas.h5 -o student.net
    python examples/netx_detector.py student.net counts.npy

counts.npy holds [windows, bins, 2, height, width] at the network's input size, and boxes are in its
pixels. Without it the file's test vectors run, and the exit status is 1 if any spike differs.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io import sink, source
from lava.proc.lif.process import LIFReset
from lava.proc.sparse.process import Sparse
from numpy.typing import NDArray
from scipy import sparse

with redirect_stdout(sys.stderr):  # lava-dl prints a warning, which is no box.
    from lava.lib.dl import netx

NEVER_FIRES = 131071
VOLTAGE_OF_A_SPIKE = 64


def first_layer_input(file: h5py.File, counts: NDArray) -> NDArray:
    """[windows, T, C, H, W]: the bins, and each patch of pixels, become channels that are held."""
    block, (windows, bins, polarities, height, width) = file["host/block"][()], counts.shape
    x = counts.clip(0, file["host/max_count"][()])
    x = x.reshape(windows, bins, polarities, height // block, block, width // block, block)
    x = x.transpose(0, 1, 4, 6, 2, 3, 5).reshape(windows, 1, -1, height // block, width // block)
    return x.repeat(file["simulation/tSample"][()], 1)


def attach_readout(network: netx.hdf5.Network, number: int, windows: int) -> sink.Read:
    """Count a layer's spikes in integrators, and read them once a window.

    A chip has too few spike counters to send out whole layers. Layer n, from 1, fires step t of
    window w at time n + w * period + t, from 0, and the integrators get that one step later.
    """
    spikes, period = network.layers[number - 1].out, network.reset_interval
    synapses = Sparse(weights=sparse.identity(spikes.size, int, "csr"))
    integrators = LIFReset(
        shape=(spikes.size,),
        du=4095,
        dv=0,
        vth=NEVER_FIRES,
        reset_interval=period,
        reset_offset=number + 2,
    )
    spikes.flatten().connect(synapses.s_in)
    synapses.a_out.connect(integrators.a_in)
    # Its first readings are of the time before the first window has come through.
    reader = sink.Read(buffer=windows + len(network) + 2, interval=period, offset=number)
    reader.connect_var(integrators.v)
    return reader


def run_chain(file: h5py.File, x: NDArray) -> tuple[list[NDArray], NDArray]:
    """Each tap's counts, [windows, H, W, C], and the last layer's spikes, [windows, T, C, H, W]."""
    network = netx.hdf5.Network(file.filename, **file.attrs)
    windows, period, depth = len(x), network.reset_interval, len(network)
    steps = depth + windows * period + 1
    camera = source.RingBuffer(data=x.reshape(-1, *x.shape[2:]).T.astype(np.int32))
    recorder = sink.RingBuffer(shape=network.out.shape, buffer=steps)
    camera.s_out.connect(network.inp)
    network.out.connect(recorder.a_in)
    readers = {int(n): attach_readout(network, int(n), windows) for n in file["host/taps"]}

    with network:
        network.run(RunSteps(steps), Loihi2SimCfg(select_tag="fixed_pt"), {"pypy_channel_size": 2})
        spikes, counts = recorder.data.get().T[depth:-1], []
        for number, reader in readers.items():
            voltages = reader.data.get().T[number // period + 1 :][:windows]
            shape = network.layers[number - 1].shape
            counts.append(voltages.reshape(-1, *shape).swapaxes(1, 2) // VOLTAGE_OF_A_SPIKE)
    return counts, spikes.reshape(windows, period, *spikes.shape[1:])


def choose_boxes(rows: NDArray, least_score: float, overlap: float) -> NDArray:
    """Rows of x, y, w, h, score and class, after non-maximum suppression within each class."""
    scores, classes = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)
    left = np.column_stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4], scores, classes])
    left, kept = left[np.argsort(-scores, kind="stable")][: np.sum(scores >= least_score)], []
    while len(left):
        kept.append(best := left[0])
        left = left[1:]
        ends = np.minimum(best[:2] + best[2:4], left[:, :2] + left[:, 2:4])
        shared = (ends - np.maximum(best[:2], left[:, :2])).clip(0).prod(1)
        union = best[2:4].prod() + left[:, 2:4].prod(1) - shared
        left = left[(shared <= overlap * union) | (left[:, 5] != best[5])]
    return np.reshape(kept, (-1, 6))


def main(path: str, counts_path: str | None = None) -> int:
    with h5py.File(path, "r") as file:
        settings, expected = json.loads(file["host/settings"][()]), file["test/spikes"][()]
        x = first_layer_input(file, np.load(counts_path)) if counts_path else file["test/input"][()]
        head = onnxruntime.InferenceSession(Path(path).with_name(file["host/head"].asstr()[()]))
        print(f"Running {len(x)} windows on Lava's CPU models, which are slow.", file=sys.stderr)
        counts, spikes = run_chain(file, x)

    if not counts_path:
        wrong = np.count_nonzero(spikes != expected)
        print(f"{wrong} of the test vectors' {expected.sum()} spikes differ.")
        return int(wrong > 0)
    for window in range(len(x)):
        taps = zip(head.get_inputs(), counts, strict=True)
        (rows,) = head.run(None, {i.name: tap[window, None].astype(np.uint8) for i, tap in taps})
        for *box, score, label in choose_boxes(rows, settings["test_conf"], settings["nmsthre"]):
            name = settings["class_names"][int(label)]
            print(json.dumps({"window": window, "xywh": box, "score": score, "class": name}))
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", metavar="F.net")
    parser.add_argument("counts_path", metavar="counts.npy", nargs="?")
    sys.exit(main(**vars(parser.parse_args())))
