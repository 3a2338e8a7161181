"""What `export` can start from, behind one interface. Each imports its front end when used."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from eas_neuro.bundle import Bundle, is_bundle
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.recipe import load_recipe
from eas_neuro.errors import UserError
from eas_neuro.events import InputSpec, Recording, Split
from eas_neuro.graph import Graph
from eas_neuro.runtime.models import open_model

if TYPE_CHECKING:
    from torch import nn

    from eas_neuro.frontends.pytorch.adapters.stated import Statements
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


class ModuleOptions(NamedTuple):
    """The arguments of `export` that say how to trace a live module."""

    example: Any = None
    neurons: "Statements | None" = None
    axes: str | None = None
    outputs: Sequence[int] | None = None

    def require_none(self, kind: str, reason: str) -> None:
        """Refuse any that was given, since it is only for a network of another kind."""
        for name in (name for name, value in self._asdict().items() if value is not None):
            given = "An example" if name == "example" else f"{name}="
            raise UserError(f"{given} is for a {kind}, and {reason}.")


def open_network(
    network: "str | PathLike[str] | nn.Module | Bundle",
    settings: Overrides,
    options: ModuleOptions | None = None,
) -> OpenedNetwork:
    """Open a checkpoint, a live module, a NIR file, a netx file or a bundle."""
    options = options or ModuleOptions()
    if not isinstance(network, str | PathLike | Bundle):
        return _module(network, settings, options)
    options.require_none("live module", f"{network} is not one")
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


def _module(module: "nn.Module", settings: Overrides, options: ModuleOptions) -> OpenedNetwork:
    from eas_neuro.frontends.pytorch import as_checkpoint, import_module

    if not hasattr(module, "named_modules"):
        raise UserError(f"Export takes a path or a torch module, not {type(module).__name__}.")
    example, neurons, axes, outputs = options
    if checkpoint := as_checkpoint(module, settings or {}, has_example=example is not None):
        options._replace(example=None).require_none("traced module", "this one's layers are known")
        return _checkpoint(checkpoint)
    return _imported(
        import_module(module, example, settings, neurons=neurons, axes=axes, outputs=outputs)
    )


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
