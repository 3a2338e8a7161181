"""Exporting, as the Python API offers it."""

import hashlib
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eas_neuro.api import outputs
from eas_neuro.api.networks import open_network
from eas_neuro.bundle import SUFFIX, Bundle, assumptions, is_bundle, read_bundle, write_bundle
from eas_neuro.bundle.samples import recorded_sample
from eas_neuro.errors import UserError
from eas_neuro.events import Recording, Split, open_source
from eas_neuro.files import check_output, real_path, replacing
from eas_neuro.settings import MODEL_PRESET

if TYPE_CHECKING:
    from torch import nn

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


def export(
    checkpoint: "str | PathLike[str] | nn.Module | Bundle",
    output: str | PathLike[str] | None = None,
    *,
    example: Any = None,
    bits: int | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    model_preset: str | None = None,
    calibrate: str | PathLike[str] | Recording | Split | None = None,
    reading: Mapping[str, Any] | None = None,
    keep_sample: bool = False,
    onnx: str | PathLike[str] | None = None,
) -> Bundle:
    """Quantize a checkpoint, a live module, a NIR file or a netx file, and give its bundle.

    `output` is where to write the bundle, or the format that it ends in: .net, .nir or .onnx.
    The first two may be made from a bundle too.
    `example` is an input that a SpikingJelly module takes, on which its pass is recorded.
    `bits` is the width of the chip's weights. `recipe` is a preset in export/, or a TOML file.
    `settings` override what the checkpoint's log says, and `model_preset` names the published
    recipe that gives the rest. `calibrate` is a recording or a split, used to quantize better,
    and `reading` holds `open_recording`'s options for it.
    Only with `keep_sample` does the bundle hold any of its events. `onnx` is where to write the
    whole float detector too.
    """
    path = Path(output) if output else None
    converts = path is not None and not outputs.writes_bundle(path)
    if isinstance(checkpoint, str | PathLike) and is_bundle(Path(checkpoint)) and not converts:
        raise UserError(f"{checkpoint} is a bundle already. Convert it with -o F.net or -o F.nir.")
    if keep_sample and converts:
        raise UserError(f"--keep-sample stores events in a bundle, which {path} is not.")
    quantizes = (bits, recipe, calibrate) != (None, "default", None)
    if quantizes and path and path.suffix.lower() == outputs.ONNX_SUFFIX:
        raise UserError(
            f"{path} is the float model, so it takes no --bits, --recipe or --calibrate."
        )
    if keep_sample and calibrate is None:
        raise UserError("--keep-sample stores events of the --calibrate data, and none was given.")
    if model_preset:
        settings = {**(settings or {}), MODEL_PRESET: model_preset}

    source = open_network(checkpoint, settings, example)
    data = calibrate
    if isinstance(data, str | PathLike):
        data = open_source(data, **(reading or {}), settings=source.input)

    taken = [Path(recipe), *source.files, *(data.files if data else ())]
    for written in map(Path, filter(None, (output, onnx))):
        check_output(written, *taken)
        taken.append(written)
    if path and not converts:
        outputs.check_bundle_path(path)
    if onnx and Path(onnx).suffix.lower() not in (".onnx", ""):
        raise UserError(f"--onnx writes an ONNX model, so its name ends in .onnx, unlike {onnx}.")

    bundle = source.compile(bits, recipe, data)
    if keep_sample and data is not None:
        bundle = replace(bundle, sample=recorded_sample(data, source.input))
    assumptions.warn(bundle)
    files = outputs.converted(bundle, source.float_graph, path) if path and converts else {}
    for head in files.keys() - {path}:
        check_output(head, *taken)
    if onnx:
        from eas_neuro.exporters.onnx import onnx_model  # ONNX is slow to import.

        files[Path(onnx)] = onnx_model(source.float_graph())
    with ExitStack() as drafts:
        for written, contents in files.items():
            drafts.enter_context(replacing(written)).write_bytes(contents)
    if path and not converts:
        write_bundle(bundle, path)
    return bundle


def default_output(checkpoint: Path) -> Path:
    """STEM.eas.h5 in this folder, unless that is another checkpoint's bundle."""
    output = Path(checkpoint.stem + SUFFIX)
    if not (output.is_file() and checkpoint.is_file()) or is_bundle(checkpoint):
        return output
    try:
        if (
            read_bundle(output).checkpoint_sha256
            == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
        ):
            return output
        whose = "was made from another checkpoint"
    except UserError:
        whose = "is there, and cannot be read to tell which checkpoint it is of"
    # Every run's checkpoint has the same name, so the folder tells them apart.
    other = f"{real_path(checkpoint).parent.name}-{output}"
    raise UserError(
        f"{output} {whose}. Give another name, such as -o {shlex.quote(other)}, or replace it "
        f"with -o {shlex.quote(str(output))}."
    )
