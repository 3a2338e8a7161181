import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from random_graphs import random_bins, random_graph, random_network
from small_networks import lively_network, poisson_bins, random_events
from tiny_detector import tiny_detector

from eas_neuro import Detector, Session, export
from eas_neuro import graph as op
from eas_neuro.api.verification import verify
from eas_neuro.backends import open_backend
from eas_neuro.backends.cuda import backend as batching
from eas_neuro.backends.cuda import head, products, resizing
from eas_neuro.backends.cuda.program import GpuProgram
from eas_neuro.bundle import write_bundle
from eas_neuro.errors import BackendError, UserError
from eas_neuro.evaluation.batches import batches
from eas_neuro.events import Recording, Sensor, write_dat
from eas_neuro.workers import Workers

BUNDLE = tiny_detector()
SENSOR = Sensor(24, 18)
EVENTS = random_events(seconds=0.1, rate=8000, sensor=SENSOR)
# As small as a graph can be, for the tests of batching. A window of n gives counts of 2 n.
DOUBLING = op.Graph(
    (op.Input("x", "", (), op.TensorType(2, 1, 1, 1).counting(100)), op.TimeSum("y", "", ("x",))),
    ("y",),
    2,
)


def numbered(numbers):
    return (np.full(DOUBLING.input.shape, n, np.float32) for n in numbers)


def halves(results):
    return [values["y"].item() // 2 for values in results]


@pytest.fixture
def sizes(monkeypatch):
    """The size of each batch. One of more windows than `room` runs out of memory."""
    seen, call = SimpleNamespace(run=[], room=99), GpuProgram.__call__

    def counting(self, windows, letterbox):
        if len(windows) > seen.room:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        seen.run.append(len(windows))
        call(self, windows, letterbox)

    monkeypatch.setattr(GpuProgram, "__call__", counting)
    monkeypatch.setattr(batching, "BATCH", 4)
    return seen


def test_interleaved_runs_and_threads_each_get_their_own_windows(sizes):
    with open_backend("cuda", DOUBLING, workers=Workers(2)) as backend:
        runs = backend.run(numbered(range(10))), backend.run(numbered(range(20, 30)))
        first, second = zip(*zip(*runs, strict=True), strict=True)
        assert (halves(first), halves(second)) == ([*range(10)], [*range(20, 30)])
        assert sorted(sizes.run) == [1, 2, 2, 4, 4, 4, 4]
        parts = [[*range(start, start + 5)] for start in (1, 40, 70)]
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda n: halves(backend.run(numbered(n))), parts)) == parts


def test_running_out_of_memory_halves_the_batch(sizes, caplog):
    with open_backend("cuda", DOUBLING) as backend:
        sizes.room = 3
        assert halves(backend.run(numbered(range(7)))) == [*range(7)]
        assert sizes.run == [1, 2, 2, 2, 1] and "a batch is now 2" in caplog.text
        sizes.room = 0
        with pytest.raises(BackendError, match="too little free memory"):
            list(backend.run(numbered(range(2))))


def test_large_windows_make_small_batches(sizes, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_BYTES", 20)
    with open_backend("cuda", DOUBLING) as backend:
        assert halves(backend.run(numbered(range(3)))) == [0, 1, 2]
    assert sizes.run == [1, 2, 1]


def test_a_window_of_the_wrong_shape_never_reaches_a_kernel():
    with open_backend("cuda", DOUBLING) as backend, pytest.raises(UserError, match="the shape"):
        list(backend.run([np.ones((1, 1, 1, 1), np.float32)]))


def spoil(monkeypatch, owner, name, change):
    right = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: change(right(*arguments)))


def test_a_gpu_that_gets_a_layer_wrong_is_refused(monkeypatch):
    spoil(monkeypatch, products, "_banded", lambda weights: weights[::-1])
    with pytest.raises(BackendError, match=r"check against cpu: .* of encoder differ"):
        Session(BUNDLE, "cuda")


def test_a_gpu_that_gets_the_head_wrong_is_refused(monkeypatch):
    spoil(monkeypatch, head, "upload", lambda table: table * 1.01)
    with pytest.raises(BackendError, match="of hidden differ"):
        Session(BUNDLE, "cuda")


def test_a_gpu_that_resizes_wrongly_is_refused(monkeypatch):
    spoil(monkeypatch, resizing, "upload", lambda table: table.flip(0).clamp(max=10))
    refusal = pytest.raises(BackendError, match="of the resized bins differ")
    with Detector(BUNDLE, "cuda", sensor=SENSOR) as detector, refusal:
        detector.feed(EVENTS)


def test_a_detector_gives_cpus_spikes_and_boxes_with_little_left_to_the_cpu(monkeypatch):
    options = {"watch": "layer", "settings": {"test_conf": 0.3}}
    with Detector(BUNDLE, **options) as detector:
        frames = list(Recording.from_events("", EVENTS, SENSOR).frames(detector.model.settings))
        expected = list(detector.process(frames))
    with Detector(BUNDLE, "cuda", **options) as detector:
        monkeypatch.setattr(detector.session, "_host", None)
        monkeypatch.setattr(type(frames[0]), "bins", None)
        found = list(detector.process(frames))
        ((_, (rows,)),) = detector.backend.run_with_host([frames[-1].unscaled()], 0.3)
    assert len(found) == 2 and len(found[-1].boxes) <= rows.shape[2] < 16
    for ours, theirs in zip(found, expected, strict=True):
        assert theirs.values["layer"].any() and len(ours.boxes) == len(theirs.boxes) > 0
        np.testing.assert_equal(ours.values, theirs.values)
        np.testing.assert_allclose(ours.boxes.tolist(), theirs.boxes.tolist(), 1e-4, 1e-4)


@pytest.mark.parametrize("function", [None, "tanh"])
def test_a_session_gives_every_row_wherever_its_head_runs(function):
    *nodes, rows = BUNDLE.host.nodes
    if function:
        nodes[-1] = replace(nodes[-1], activation=function)
    bundle = replace(BUNDLE, host=op.Graph((*nodes, rows), ("rows",), 2))
    x = poisson_bins(bundle.settings, 0)[:, None]
    with Session(bundle) as cpu, Session(bundle, "cuda") as cuda:
        assert (cuda.backend.program.head is None) == bool(function)
        np.testing.assert_allclose(cuda(x), cpu(x), 1e-4, 1e-5)


def test_a_checkpoint_runs_in_float32_on_a_copy_of_its_network(small, monkeypatch):
    x = np.random.default_rng(0).poisson(0.5, (4, 1, 2, 64, 96))
    convolve, precisions = torch.nn.functional.conv2d, set()

    def noting(*arguments, **options):
        precisions.add(torch.backends.cudnn.conv.fp32_precision)
        return convolve(*arguments, **options)

    with Session(small / "checkpoint.pt", watch="*dark2.0") as cpu:
        expected = cpu(x)
        monkeypatch.setattr(torch.nn.functional, "conv2d", noting)
        with Session(cpu.model, "cuda", watch="*dark2.0") as cuda:
            assert cuda(x).shape == expected.shape
        assert precisions and "tf32" not in precisions
        (ours,), (theirs,) = cuda.spikes.values(), cpu.spikes.values()
        assert (ours != theirs).sum() < theirs.sum() / 100
        np.testing.assert_array_equal(cpu(x), expected)


@pytest.mark.parametrize("model", ["model.eas.h5", "checkpoint.pt"])
def test_without_a_gpu_it_refuses(cli, small, monkeypatch, model):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    result = cli("run", small / "clip_td.dat", "-m", small / model, "--backend", "cuda")
    assert result.code == 2 and "needs an NVIDIA GPU" in result.err


def test_workers_get_one_long_batch_each():
    work = list(batches([range(500) for _ in range(12)], "cuda", None, 3))
    assert [len(batch.recordings) for batch in work] == [4, 4, 4]


COMMANDS = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
from eas_neuro.cli import main
for command in sys.argv[2:]:
    sys.argv = ["eas-neuro", *command.split(), "--backend", "cuda", "--json"]
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, command
    print("\\0")
"""


def test_every_command_runs_without_the_packages_that_a_gpu_machine_may_lack(cli):
    write_bundle(BUNDLE, "tiny.eas.h5")
    write_dat(Path("clip_td.dat"), EVENTS[EVENTS["t"] < 50_000], SENSOR)
    Path("split").mkdir()
    events = shutil.copy("clip_td.dat", "split")
    with Detector(BUNDLE) as detector:
        boxes = detector.run(events)
    inside = (abs(boxes["x"] - 10) < 10) & (abs(boxes["y"] - 7) < 7)
    np.save("split/clip_bbox.npy", boxes[inside][::2])
    commands = [f"{name} clip_td.dat" for name in ("run", "profile-energy", "verify")]
    commands.append("evaluate split --no-resume")
    absent = "lava faery hdf5plugin nir cv2 jinja2 matplotlib PIL joblib distributed rosbags"
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output(
        [sys.executable, "-c", COMMANDS, absent, *commands], env=os.environ | paths, text=True
    )
    run, profile, verified, scores = map(json.loads, printed.split("\0")[:-1])
    cpu_run, cpu_profile, cpu_scores = (
        json.loads(cli(*commands[index].split(), "--json").out) for index in (0, 1, 3)
    )
    assert run["boxes"] == cpu_run["boxes"] > 0
    assert profile["energy_mj"] == cpu_profile["energy_mj"] > 0
    assert verified["passed"] and verified["spikes"] > 0
    assert scores["map"] == pytest.approx(cpu_scores["map"]) and scores["map"] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
def test_full_and_partial_batches_give_cpus_spikes(seed):
    detector = random_graph(seed, size=(64, 96), channels=(5, 8, 16, 24)[seed])
    for graph in (detector, random_network(seed, channels=(3, 16, 48, 80)[seed])):
        assert verify(graph, (random_bins(graph, n) for n in range(70)), "cuda").passed


@pytest.mark.gpu
@pytest.mark.parametrize("use_spike", [False, True, "full_spike", "full_spike_v2"])
def test_an_exported_detectors_rows_do_not_depend_on_their_batch(use_spike):
    bundle = export(lively_network(use_spike=use_spike))
    x = np.stack([poisson_bins(bundle.settings, n, rate=0.1 + n / 20) for n in range(40)], 1)
    with Session(bundle, "cuda") as session:
        rows = session(x)
        assert session.backend.program.head and (rows[0] != rows[31]).any()
        for index in (0, 31, 39):
            np.testing.assert_array_equal(session(x[:, index : index + 1])[0], rows[index])
