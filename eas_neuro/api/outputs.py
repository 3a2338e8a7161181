"""What `export` can write. The ending of the output's name chooses the format."""

from collections.abc import Callable
from pathlib import Path

from eas_neuro.bundle import SUFFIX, Bundle, is_bundle
from eas_neuro.errors import UserError
from eas_neuro.graph import Graph, Input
from eas_neuro.runtime.models import NETWORK_SUFFIXES

BUNDLE_SUFFIXES = (".h5", ".hdf5", ".eas", "")
ONNX_SUFFIX = ".onnx"


def writes_bundle(output: Path) -> bool:
    return output.suffix.lower() not in (*NETWORK_SUFFIXES, ONNX_SUFFIX)


def check_bundle_path(path: Path) -> None:
    """Refuse a name that promises another format, and a file that is no bundle."""
    if path.suffix.lower() not in BUNDLE_SUFFIXES:
        raise UserError(
            f"Export cannot write a {path.suffix} file. A bundle's name ends in {SUFFIX}, and the "
            f"other formats are {', '.join(NETWORK_SUFFIXES)} and {ONNX_SUFFIX}."
        )
    if path.exists() and path.stat().st_size and not is_bundle(path):
        raise UserError(f"Writing {path} would replace a file that is no bundle. Choose another.")


def head_path(bundle: Bundle, output: Path) -> Path | None:
    """Where the host head goes, if the network has one and the format leaves it out."""
    computes = not all(isinstance(node, Input) for node in bundle.host.nodes)
    if computes and output.suffix.lower() in NETWORK_SUFFIXES:
        return output.with_name(f"{output.name}.head{ONNX_SUFFIX}")
    return None


def converted(bundle: Bundle, float_graph: Callable[[], Graph], output: Path) -> dict[Path, bytes]:
    """Make the contents of each file of a netx, NIR or ONNX export."""
    # ONNX and NIR are slow to import.
    from eas_neuro.exporters.description import describe
    from eas_neuro.exporters.netx import netx_file
    from eas_neuro.exporters.nir import nir_file
    from eas_neuro.exporters.onnx import onnx_model

    if output.suffix.lower() == ONNX_SUFFIX:
        return {output: onnx_model(float_graph(), describe(bundle), batched=True)}
    write = netx_file if output.suffix.lower() == ".net" else nir_file
    if head := head_path(bundle, output):
        return {output: write(bundle, head.name), head: onnx_model(bundle.host, describe(bundle))}
    return {output: write(bundle)}
