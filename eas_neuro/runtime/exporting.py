"""Exporting, as the Python API offers it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eas_neuro.bundle import Bundle, is_bundle, write_bundle
from eas_neuro.errors import UserError
from eas_neuro.events import Recording, Split, open_source
from eas_neuro.files import check_output, replacing

if TYPE_CHECKING:
    from torch import nn


def export(
    checkpoint: "str | PathLike[str] | nn.Module",
    output: str | PathLike[str] | None = None,
    *,
    bits: int | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    calibrate: str | PathLike[str] | Recording | Split | None = None,
    onnx: str | PathLike[str] | None = None,
) -> Bundle:
    """Quantize a checkpoint or a live module, and write the bundle to `output` if it is given.

    `bits` is the width of the chip's weights. `recipe` is a preset in export/, or a TOML file.
    `settings` override what the checkpoint's log says. `calibrate` is a recording or a split, used
    to round better. `onnx` is where to write the whole float detector too.
    """
    path = Path(checkpoint) if isinstance(checkpoint, str | PathLike) else None
    if path and is_bundle(path):
        raise UserError(f"{path} is a bundle already. Export takes a checkpoint.")
    data = open_source(calibrate) if isinstance(calibrate, str | PathLike) else calibrate

    # These import torch and onnx, which running a bundle does not need.
    from eas_neuro.compiler.export import compile_checkpoint
    from eas_neuro.compiler.onnx_float import build_detector
    from eas_neuro.frontends.eas_snn.model import from_module, load_checkpoint, train_log

    taken = [Path(recipe), *(data.files if data else ())]
    taken += [path, train_log.beside(path)] if path else []
    for written in map(Path, filter(None, (output, onnx))):
        check_output(written, *taken)
        taken.append(written)

    if isinstance(checkpoint, str | PathLike):
        loaded = load_checkpoint(Path(checkpoint), settings)
    else:
        loaded = from_module(checkpoint, settings)
    bundle = compile_checkpoint(loaded, bits, recipe, data)
    if onnx:
        with replacing(Path(onnx)) as draft:
            draft.write_bytes(build_detector(loaded.weights, loaded.settings))
    if output:
        write_bundle(bundle, output)
    return bundle
