"""Machines whose GPU cannot be used. The errors' words are PyTorch's and Triton's own."""

import os
import subprocess
import sys
import threading
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from eas_neuro.backends.cuda import device
from eas_neuro.errors import BackendError, UserError
from eas_neuro.evaluation.batches import FinishedJob, Job
from eas_neuro.evaluation.processes import predict_in_processes
from eas_neuro.training import process_group
from eas_neuro.training.process_group import ProcessGroup, join

GPU = torch.device("cuda", 0)
OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version"
)
OLD_CARD = RuntimeError("CUDA error: no kernel image is available for execution on the device\n")


def failing(error):
    def fail(*_):
        warnings.warn("Found GPU0 which is of compute capability (CC) 7.0.", stacklevel=1)
        raise error

    return fail


@pytest.fixture
def machine(monkeypatch):
    """Imitates a machine with working GPUs. The list holds each GPU that was made current."""
    chosen = []
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr(device, "_run_pytorch_kernel", lambda: None)
    monkeypatch.setattr(device, "_run_triton_kernel", lambda _: None)
    for cached in (caches := (device.runs_triton, device._triton_fault)):
        cached.cache_clear()
    yield chosen
    for cached in caches:
        cached.cache_clear()


def test_a_working_gpu_is_used_without_a_word(machine, caplog):
    with join() as group:
        assert (group.device, group.backend, machine) == (GPU, "cuda", [0])
    assert device.find_device() == GPU and not caplog.messages


def test_a_machine_without_a_gpu_trains_on_the_cpu_without_a_word(machine, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with join() as group:
        assert not group.on_gpu and not caplog.messages


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("error", "words"),
    [
        (OLD_DRIVER, "driver is too old for this PyTorch's CUDA 13.0"),
        (OLD_CARD, "no kernels for the Card, of compute capability 7.0"),
        (torch.cuda.DeferredCudaCallError("CUDA call failed lazily\n\nstack"), "failed lazily."),
    ],
)
def test_a_gpu_that_pytorch_cannot_use_gives_one_message(
    machine, monkeypatch, caplog, error, words
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 0))
    monkeypatch.setattr(device, "_run_pytorch_kernel", failing(error))
    with join() as group:
        assert not group.on_gpu and group.backend == "cpu"
    (message,) = caplog.messages
    assert words in message and "\n" not in message
    for start in (device.find_gpu, device.find_device, lambda: device.choose_gpu(0)):
        with pytest.raises(BackendError, match=words):
            start()


def build_with_triton(_):
    """The step in which Triton calls the C compiler. The source lacks a header."""
    from triton.runtime import build

    with TemporaryDirectory() as folder:
        (source := Path(folder, "launcher.c")).write_text("#include <absent/Python.h>\n")
        build._build("launcher", str(source), folder, [], [], [], [])


@pytest.mark.parametrize("missing", ["compiler", "named compiler", "header"])
def test_without_a_compiler_training_keeps_the_gpu(machine, monkeypatch, caplog, tmp_path, missing):
    monkeypatch.setattr(device, "_run_triton_kernel", build_with_triton)
    monkeypatch.delenv("CC", raising=False)
    if find := getattr(import_module("triton.runtime.build"), "_find_compiler", None):
        monkeypatch.setattr("triton.runtime.build._find_compiler", find.__wrapped__)  # Uncached.
    if missing == "compiler":
        monkeypatch.setenv("PATH", str(tmp_path))
    if missing == "named compiler":
        monkeypatch.setenv("CC", str(tmp_path / "cc"))
    with join() as group:
        assert group.on_gpu and group.backend == "cpu" and not device.runs_triton(group.device)
    (message,) = caplog.messages
    assert "plain PyTorch neurons" in message and "Install a C compiler" in message
    assert device.find_gpu() == GPU
    with pytest.raises(BackendError, match="Install a C compiler"):
        device.find_device()


def test_a_card_too_old_for_triton_trains_with_plain_neurons(machine, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    with join() as group:
        assert group.on_gpu and group.backend == "cpu"
    (message,) = caplog.messages
    assert "need compute capability 8.0, which the Card lacks" in message


def test_the_trial_kernel_runs():
    from eas_neuro.backends.cuda.kernels.trial import write_one

    write_one[(1,)](y := torch.zeros(1, device=device.find_device()))
    assert y.item() == 1


def test_tritons_own_errors_become_messages():
    from triton.runtime.errors import OutOfResources, PTXASError

    for error in (OutOfResources(2, 1, "shared memory"), PTXASError("sm_200 is not defined")):
        with pytest.raises(BackendError, match="cannot run"), device.using(torch.device("cpu")):
            raise error


@pytest.mark.parametrize(
    ("others", "outcome"),
    [
        ((2, 2, None), "cuda"),
        ((0, 2, None), "one of the machines has no GPU"),
        ((2, 2, "the driver is too old"), "the driver is too old"),
    ],
)
def test_all_processes_choose_alike(machine, monkeypatch, caplog, others, outcome):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(ProcessGroup, "all_gather", lambda _, items: [*items, others])
    monkeypatch.setattr(torch.distributed, "new_group", lambda backend: backend)
    first, second = (
        process_group._on_gpus_if_possible(ProcessGroup(torch.device("cpu"), rank, 2), rank, 2)
        for rank in range(2)
    )
    if outcome == "cuda":
        assert (first.device.index, second.device.index, second.nccl) == (0, 1, "nccl")
    else:
        assert not first.on_gpu and not second.on_gpu
        assert caplog.messages == [f"Training goes on without a GPU: {outcome}."]


@pytest.mark.parametrize("rank", [0, 1])
def test_more_processes_than_gpus_are_refused(machine, rank):
    with pytest.raises(UserError, match="Give --nproc-per-node 1"):
        process_group._on_gpus_if_possible(ProcessGroup(torch.device("cpu")), rank, 2)
    assert machine == [0]


# In a process of its own, since PyTorch cannot return to its default precision.
WITH_NEW_SETTINGS = """
import torch
from torch.backends import cudnn
from eas_neuro.backends.cuda.device import cudnn_benchmark, in_float32
from eas_neuro.training.process_group import ProcessGroup

def show():
    print(cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, cudnn.benchmark, cudnn.deterministic)

cpu, cudnn.rnn.fp32_precision = torch.device("cpu"), "ieee"
with ProcessGroup(cpu).tuned():
    show()
    with in_float32(cpu):
        show()
    with cudnn_benchmark(False):
        show()
show()
"""


def test_a_callers_precision_settings_are_kept():
    paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", WITH_NEW_SETTINGS]
    assert subprocess.check_output(command, env=os.environ | paths, text=True).splitlines() == [
        "tf32 ieee True False",
        "ieee ieee False True",
        "tf32 ieee False False",
        "tf32 ieee False False",
    ]


def test_a_worker_keeps_its_gpu_whichever_jobs_it_gets(machine, monkeypatch):
    """The first job lasts until the other worker has run all the rest."""
    gpus, rest_done = defaultdict(set), threading.Event()

    def run(job, _):
        (number,) = job.recordings[0]
        assert number or rest_done.wait(30)
        if number == 3:
            rest_done.set()
        return FinishedJob([number], [])

    class Pool(ThreadPoolExecutor):
        def __init__(self, workers, **_):
            super().__init__(workers)

        def shutdown(self, **_):
            super().shutdown()

    monkeypatch.setattr("joblib.externals.loky.ProcessPoolExecutor", Pool)
    monkeypatch.setattr("eas_neuro.evaluation.batches._GPU_BATCH_WINDOWS", 1)
    monkeypatch.setattr(Job, "run", run)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda gpu: gpus[threading.get_ident()].add(gpu))
    done = predict_in_processes(None, "cuda", [[number] for number in range(4)], None, 2)
    assert sorted(done) == [0, 1, 2, 3]
    assert sorted(map(sorted, gpus.values())) == [[0], [1]]
