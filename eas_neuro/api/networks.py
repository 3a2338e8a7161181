"""What `export` can start from, behind one interface. Each imports its front end when used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eas_neuro.bundle import Bundle, is_bundle
from eas_neuro.compiler import Compiled, compile_graph
from eas_neuro.compiler.calibration import spread_bins
from eas_neuro.compiler.recipe import load_recipe
from eas_neuro.errors import UserError
from eas_neuro.events import Recording, Split
from eas_neuro.frontends.imported import imported_bundle, imported_settings
from eas_neuro.graph import Graph
from eas_neuro.runtime.models import open_model
from eas_neuro.settings import Settings

if TYPE_CHECKING:
    from torch import nn

Overrides = Mapping[str, Any] | None
Data = Recording | Split | None


@dataclass(frozen=True)
class Source:
    """`compile` takes the bits, the recipe and calibration data. No output may replace `files`."""

    settings: Settings
    compile: Callable[[int | None, str, Data], Bundle]
    float_graph: Callable[[], Graph]
    files: tuple[Path, ...] = ()


def open_network(
    network: "str | PathLike[str] | nn.Module | Bundle", settings: Overrides, example: Any = None
) -> Source:
    if not isinstance(network, str | PathLike | Bundle):
        return _module(network, settings, example)
    if example is not None:
        raise UserError(f"An example is for a live module, and {network} is not one.")
    if isinstance(network, Bundle):
        return _bundle(network, settings)
    path = Path(network)
    if is_bundle(path):
        return _bundle(path, settings)
    opener = {".nir": _nir, ".net": _netx}.get(path.suffix.lower(), _checkpoint)
    return opener(path, settings)


def _checkpoint(network: "Path | nn.Module", settings: Overrides) -> Source:
    from eas_neuro.frontends.eas_snn.compiling import compile_checkpoint
    from eas_neuro.frontends.eas_snn.graph import float_graph
    from eas_neuro.frontends.eas_snn.model import from_module, load_checkpoint, train_log

    if isinstance(network, Path):
        loaded = load_checkpoint(network, settings)
    else:
        loaded = from_module(network, settings)
    return Source(
        loaded.settings,
        lambda *how: compile_checkpoint(loaded, *how),
        lambda: float_graph(loaded.settings, loaded.weights),
        (network, train_log.beside(network)) if isinstance(network, Path) else (),
    )


def _module(module: "nn.Module", settings: Overrides, example: Any) -> Source:
    from eas_neuro.frontends.eas_snn.model import Network
    from eas_neuro.frontends.pytorch import import_module, needs_example

    if not hasattr(module, "named_modules"):
        raise UserError(f"Export takes a path or a torch module, not {type(module).__name__}.")
    if isinstance(module, Network):  # It holds all its settings.
        return _checkpoint(module, settings)
    if example is None:
        try:
            return _checkpoint(module, settings)
        except UserError as error:
            if needs_example(module, settings or {}):
                raise UserError(
                    f"{error}\nA changed EAS-SNN, or any other SpikingJelly network, converts with "
                    "export(module, example=x), where x is an input that it takes."
                ) from error
    found = import_module(module, example, settings)

    def compiled(*how: Any) -> Bundle:
        both, origin = _compile(found.graph, found.settings, *how), (found.name, found.sha256)
        return Bundle(*both, found.settings, found.sources, *origin, found.sample)

    return Source(found.settings, compiled, lambda: found.graph)


def _compile(
    graph: Graph, settings: Settings, bits: int | None, recipe: str, data: Data
) -> Compiled:
    chosen = load_recipe(recipe, bits)
    windows = None if data is None else spread_bins(data, settings, chosen.calibration_windows)
    return compile_graph(graph, chosen, windows)


def _nir(path: Path, overrides: Overrides) -> Source:
    from eas_neuro.frontends.nir import read_nir

    graph, file = read_nir(path, overrides)
    settings, _ = imported_settings(graph, file.overrides)

    def compiled(*how: Any) -> Bundle:
        both = _compile(graph, settings, *how)
        return imported_bundle(both, path.name, file.sha256, file.overrides)

    return Source(settings, compiled, lambda: graph, (path,))


def _netx(path: Path, settings: Overrides) -> Source:
    from eas_neuro.frontends.netx import import_netx

    return _quantized(import_netx(path, settings), path)


def _bundle(network: Bundle | Path, settings: Overrides) -> Source:
    bundle = open_model(network, settings)
    assert isinstance(bundle, Bundle)
    return _quantized(bundle, *([network] if isinstance(network, Path) else []))


def _quantized(bundle: Bundle, *files: Path) -> Source:
    name = files[0] if files else "The bundle"

    def unchanged(bits: int | None, recipe: str, data: Data) -> Bundle:
        if (bits, recipe, data) != (None, "default", None):
            raise UserError(
                f"{name} is quantized already, so --bits, --recipe and --calibrate cannot apply."
            )
        return bundle

    def no_float() -> Graph:
        raise UserError(f"{name} holds no float model. Export ONNX from its checkpoint.")

    return Source(bundle.settings, unchanged, no_float, files)
