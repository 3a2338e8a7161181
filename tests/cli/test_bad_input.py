"""Each fault gets exit 2 and a short message with its cause, and no file is lost or left."""

import resource
import shlex
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def files(cli, small):
    shutil.copytree(small, ".", dirs_exist_ok=True)
    for name in ("checkpoint.pt", "model.eas.h5"):
        Path(f"cut.{name}.part").write_bytes(Path(name).read_bytes()[:5000])
    Path("cut.checkpoint.pt.part").rename("cut.pt")
    Path("empty_td.dat").touch()
    Path("drive.h5").write_text("kept")
    Path("old.csv").write_text("kept")
    return contents()


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export missing.pt", "missing.pt"),
        ("export .", "no checkpoint file ."),
        ("export checkpoint.pt -o train_log.txt", "would replace"),
        ("export checkpoint.pt --set thresh=0.001", "thresh cannot be"),
        ("verify model.eas.h5", "goes after -m"),
        ("run model.eas.h5", "goes after -m"),
        ("info clip_td.dat --set Tm=8", "--set is for a model"),
        ("export cut.pt", "cut short"),
        ("export model.eas.h5", "a bundle already"),
        ("export checkpoint.pt -o checkpoint.pt", "would replace"),
        ("export checkpoint.pt -o same --onnx same", "would replace"),
        ("export checkpoint.pt --calibrate clip_td.dat -o clip_td.dat", "would replace"),
        ("export checkpoint.pt -o nowhere/model.eas.h5", "no folder nowhere"),
        ("export checkpoint.pt -o net.nir", "NIR cannot hold"),
        ("export checkpoint.pt -o net.NET", "netx cannot hold"),
        ("export checkpoint.pt -o net.onnx --bits 4", "the float model"),
        ("export checkpoint.pt -o cut.pt", "cannot write a .pt file"),
        ("export checkpoint.pt -o drive.h5", "is no bundle"),
        ("export checkpoint.pt --onnx model.eas.h5", "ends in .onnx"),
        ("export checkpoint.pt --keep-sample", "--calibrate"),
        ("export checkpoint.pt --model-preset tiny", "no published recipe 'tiny'"),
        ("export checkpoint.pt --bits 9", "from 2 to 8"),
        ("export checkpoint.pt --set windw=-100", "Did you mean 'window'"),
        ("export checkpoint.pt --set Tm=0", "Tm cannot be"),
        ("export checkpoint.pt --set input_size=4096x4096 --set T=64", "the limit is"),
        ("export checkpoint.pt --recipe mixd", "Did you mean 'mixed'"),
        ("run -m missing.eas.h5", "no file missing.eas.h5"),
        ("run -m cut.model.eas.h5.part", "cut short"),
        ("run -m checkpoint.pt --backend sim", "Export it"),
        ("run --backend simm", "Did you mean 'sim'"),
        ("run --threads 0", "threads must be"),
        ("run --every 0", "every"),
        ("run --every nan", "every"),
        ("run empty_td.dat -o old.csv", "empty_td.dat"),
        ("run clip_td.dat -o clip_td.dat", "would replace"),
        ("run -o model.eas.h5", "would replace"),
        ("run -o boxes.xlsx", ".csv"),
        ("run .", "is a folder"),
        ("info missing.dat", "missing.dat"),
    ],
)
def test_refusal(cli, files, command, cause):
    result = cli(*shlex.split(command))
    message = result.err.partition("error: ")[2]
    assert result.code == 2 and cause in message and len(message) < 400
    assert contents() == files


def test_several_bundles_are_listed(cli, files):
    shutil.copy("model.eas.h5", "other.eas.h5")
    assert "model.eas.h5, other.eas.h5" in cli("run").err


@pytest.mark.parametrize("command", ["export checkpoint.pt -o model.eas.h5", "run -o old.csv"])
def test_a_full_disk_keeps_the_old_output(cli, files, command):
    cli("run")  # Numba must have written its cache before writing starts to fail.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        result = cli(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.code == 2 and "Cannot write" in result.err
    assert contents() == files


def test_without_lava_the_answer_is_one_command(cli, files, monkeypatch):
    monkeypatch.setattr("eas_neuro.backends.lava_installed", lambda: False)
    result = cli("run", "--backend", "sim")
    assert result.code == 2 and "uv tool install --python 3.10" in result.err
