"""The `export` call, which quantizes a network and writes it in the format that was asked for."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eas_neuro.api import outputs as formats
from eas_neuro.api.networks import ModuleOptions, open_network
from eas_neuro.bundle import SUFFIX, Bundle, assumptions, is_bundle, read_bundle, write_bundle
from eas_neuro.bundle.samples import recorded_sample
from eas_neuro.errors import UserError
from eas_neuro.events import Recording, Split, open_source
from eas_neuro.files import check_output, real_path, replacing
from eas_neuro.settings import MODEL_PRESET

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, nn

    from eas_neuro.frontends.pytorch.adapters.stated import Statements

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")


def export(
    checkpoint: "str | PathLike[str] | nn.Module | Bundle",
    output: str | PathLike[str] | None = None,
    *,
    example: "Tensor | ArrayLike | None" = None,
    neurons: "Statements | None" = None,
    axes: str | None = None,
    outputs: Sequence[int] | None = None,
    bits: int | None = None,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    model_preset: str | None = None,
    calibrate: str | PathLike[str] | Recording | Split | None = None,
    reading: Mapping[str, Any] | None = None,
    keep_sample: bool = False,
    onnx: str | PathLike[str] | None = None,
) -> Bundle:
    """Quantize a trained network to a bundle, which every backend runs.

    A live module is copied and run once. Its conversion is always compared with what it computed,
    layer by layer, and the module itself is left as it is.

    Args:
        checkpoint: The network. It may be the path of a checkpoint, a NIR file or a netx file, or a
            live PyTorch module. It may be a bundle too, if `output` ends in .net or .nir.
        output: Where to write the bundle. A name that ends in .net, .nir or .onnx gets that format
            instead. By default nothing is written.
        example: An input of real data that a live module takes, as a tensor or an array. It fixes
            every size but the batch's, and the input's number format. An EAS-SNN needs none if its
            settings give the size of its input: synthetic events then stand in.
        neurons: The equations of a module's hand-written neurons, as an `eas_neuro.LIF` for each
            class or module name. In place of one, a function may build it from the module.
        axes: The order of the example's axes, such as "NTCHW". By default it is the order in which
            the module's neurons get their time steps, and time comes first for a module that takes
            one step in each call.
        outputs: Which of the tensors that a module returns to keep, by position. By default, all.
        bits: The width of the chip's weights. By default it is 8, or what training quantized to.
        recipe: How to quantize: the name of a packaged recipe, or the path of a TOML file.
        settings: Settings as for `--set`. They overrule what a checkpoint or its log records.
        model_preset: The published recipe that gives the settings which a checkpoint leaves out.
        calibrate: A recording or a split, or its path, whose activity guides the rounding.
        reading: The options of `open_recording`, for a `calibrate` that is a path.
        keep_sample: Whether the bundle keeps a few events of `calibrate` as its sample. Otherwise
            it holds none of the user's data.
        onnx: Where to write the whole float network as an ONNX model too.

    Returns:
        The bundle.

    Raises:
        UserError: The network cannot be read or converted, 8 bits ruin one of its layers, an
            argument is wrong, or an output would replace an input. For a live module, the message
            lists every kind of obstacle with its layers. Nothing has then been written.
    """
    path = Path(output) if output else None
    converts = path is not None and not formats.writes_bundle(path)
    if isinstance(checkpoint, str | PathLike) and is_bundle(Path(checkpoint)) and not converts:
        raise UserError(f"{checkpoint} is a bundle already. Convert it with -o F.net or -o F.nir.")
    if keep_sample and converts:
        raise UserError(f"--keep-sample stores events in a bundle, which {path} is not.")
    quantizes = (bits, recipe, calibrate) != (None, "default", None)
    if quantizes and path and path.suffix.lower() == formats.ONNX_SUFFIX:
        raise UserError(
            f"{path} is the float model, so it takes no --bits, --recipe or --calibrate."
        )
    if keep_sample and calibrate is None:
        raise UserError("--keep-sample stores events of the --calibrate data, and none was given.")
    if model_preset:
        settings = {**(settings or {}), MODEL_PRESET: model_preset}

    source = open_network(checkpoint, settings, ModuleOptions(example, neurons, axes, outputs))
    data = calibrate
    if isinstance(data, str | PathLike):
        data = open_source(data, **(reading or {}), settings=source.input)

    taken = [Path(recipe), *source.files, *(data.files if data else ())]
    for written in map(Path, filter(None, (output, onnx))):
        check_output(written, *taken)
        taken.append(written)
    if path and not converts:
        formats.check_bundle_path(path)
    if onnx and Path(onnx).suffix.lower() not in (".onnx", ""):
        raise UserError(f"--onnx writes an ONNX model, so its name ends in .onnx, unlike {onnx}.")

    bundle = source.compile(bits, recipe, data)
    if keep_sample and data is not None:
        bundle = replace(bundle, sample=recorded_sample(data, source.input))
    assumptions.warn(bundle)
    files = formats.converted(bundle, source.float_graph, path) if path and converts else {}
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
    """Name the bundle STEM.eas.h5 in this folder, and refuse if that is another checkpoint's."""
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
