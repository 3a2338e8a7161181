import logging
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

SHARED = Path(__file__).parents[2] / "shared"
REFERENCE_RUNS = ("spiking_backbone", "spiking_fpn", "spiking_head")

if not shutil.which("nvidia-smi"):
    # Triton reads this as it is imported, which any test module may cause.
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Each core has a pytest worker already, and torch's threads spin while they wait for one.
        os.environ["OMP_NUM_THREADS"] = "1"
        # Numba does not lock its cache against a second writer.
        os.environ["NUMBA_CACHE_DIR"] = str(Path(config.option.basetemp).with_suffix(".numba"))


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference material in ../shared")
    return SHARED


@pytest.fixture(scope="session", params=REFERENCE_RUNS)
def reference_run(request, shared):
    return shared / "reference" / request.param


@pytest.fixture(scope="session")
def digits(shared, tmp_path_factory):
    """The digit scenes on which the reference runs were scored."""
    folder = tmp_path_factory.mktemp("digits")
    subprocess.run([sys.executable, shared / "digits" / "make_scenes.py", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A folder with a small network's `checkpoint.pt`, its `model.eas.h5` and `clip_td.dat`."""
    from small_networks import SENSOR, lively_network, random_events

    from eas_neuro import export
    from eas_neuro.events import write_dat
    from eas_neuro.models.checkpoint import save_checkpoint

    folder = tmp_path_factory.mktemp("small")
    save_checkpoint(folder / "checkpoint.pt", lively_network(class_names="=1+1,[bold]b"))
    export(folder / "checkpoint.pt", folder / "model.eas.h5")
    write_dat(folder / "clip_td.dat", random_events(), SENSOR)
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    from eas_neuro.training.simulator import write_data_set

    folder = tmp_path_factory.mktemp("simulated") / "shapes"
    write_data_set(folder, {"train": 3, "val": 2}, seconds=0.2, seed=0)
    return folder


@pytest.fixture
def alone():
    import torch

    from eas_neuro.training.process_group import ProcessGroup

    return ProcessGroup(torch.device("cpu"))


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder. Gives its `code`, `out` and `err`."""
    from eas_neuro.cli import main

    logger = logging.getLogger("eas_neuro")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["eas-neuro", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
