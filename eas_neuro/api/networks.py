"""What `export` can start from, behind one interface. Each imports its front end when used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eas_neuro.bundle import Bundle, is_bundle
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.recipe import load_recipe
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Recording, Split
from eas_neuro.graph import Graph
from eas_neuro.runtime.models import open_model

if TYPE_CHECKING:
    from torch import nn

    from eas_neuro.models.checkpoint import Checkpoint

Overrides = Mapping[str, Any] | None
Calibration = Recording | Split | None


@dataclass(frozen=True)
class OpenedNetwork:
    """A network that is ready to be exported.

    Attributes:
        input: Its input specification.
        compile: Gives its bundle, for the bits, the name of a recipe and calibration data.
        float_graph: Gives its float graph, or refuses if it has none.
        files: The files that it came from, which no output may replace.
    """

    input: InputSpec
    compile: Callable[[int | None, str, Calibration], Bundle]
    float_graph: Callable[[], Graph]
    files: tuple[Path, ...] = ()


def open_network(
    network: "str | PathLike[str] | nn.Module | Bundle", settings: Overrides, example: Any = None
) -> OpenedNetwork:
    """Open a checkpoint, a live module, a NIR file, a netx file or a bundle."""
    if not isinstance(network, str | PathLike | Bundle):
        return _module(network, settings, example)
    if example is not None:
        raise UserError(f"An example is for a live module, and {network} is not one.")
    if not isinstance(network, str | PathLike):
        return _quantized(open_model(network, settings).exported)
    if is_bundle(path := Path(network)):
        return _quantized(open_model(path, settings).exported, path)
    opener = {".nir": _nir, ".net": _netx}.get(path.suffix.lower(), _checkpoint_file)
    return opener(path, settings)


def _checkpoint_file(path: Path, settings: Overrides) -> OpenedNetwork:
    from eas_neuro.models.checkpoint import load_checkpoint

    checkpoint = load_checkpoint(path, settings)
    return _checkpoint(checkpoint, *checkpoint.files)


def _checkpoint(checkpoint: "Checkpoint", *files: Path) -> OpenedNetwork:
    from eas_neuro.models.float_graph import float_graph

    def compiled(bits: int | None, name: str, data: Calibration) -> Bundle:
        recipe = load_recipe(name, bits)
        return checkpoint.float_network(recipe).compile(recipe, data)

    config = checkpoint.config
    return OpenedNetwork(
        config.input, compiled, lambda: float_graph(config, checkpoint.weights), files
    )


def _module(module: "nn.Module", settings: Overrides, example: Any) -> OpenedNetwork:
    from eas_neuro.frontends.pytorch import import_module, needs_example
    from eas_neuro.models.checkpoint import from_module
    from eas_neuro.models.network import Network

    if not hasattr(module, "named_modules"):
        raise UserError(f"Export takes a path or a torch module, not {type(module).__name__}.")
    if isinstance(module, Network):  # It holds all its settings.
        return _checkpoint(from_module(module, settings))
    if example is None:
        try:
            return _checkpoint(from_module(module, settings))
        except UserError as error:
            if needs_example(module, settings or {}):
                raise UserError(
                    f"{error}\nA changed EAS-SNN, or any other SpikingJelly network, converts with "
                    "export(module, example=x), where x is an input that it takes."
                ) from error
    return _imported(import_module(module, example, settings))


def _nir(path: Path, settings: Overrides) -> OpenedNetwork:
    from eas_neuro.frontends.nir import import_nir

    return _imported(import_nir(path, settings), path)


def _netx(path: Path, settings: Overrides) -> OpenedNetwork:
    from eas_neuro.frontends.netx import import_netx

    return _quantized(import_netx(path, settings), path)


def _imported(network: FloatNetwork, *files: Path) -> OpenedNetwork:
    def compiled(bits: int | None, recipe: str, data: Calibration) -> Bundle:
        return network.compile(load_recipe(recipe, bits), data)

    return OpenedNetwork(network.input, compiled, lambda: network.graph, files)


def _quantized(bundle: Bundle, *files: Path) -> OpenedNetwork:
    name = files[0] if files else "The bundle"

    def unchanged(bits: int | None, recipe: str, data: Calibration) -> Bundle:
        if (bits, recipe, data) != (None, "default", None):
            raise UserError(
                f"{name} is quantized already, so --bits, --recipe and --calibrate cannot apply."
            )
        return bundle

    def no_float() -> Graph:
        raise UserError(f"{name} holds no float model. Export ONNX from its checkpoint.")

    return OpenedNetwork(bundle.input, unchanged, no_float, files)
