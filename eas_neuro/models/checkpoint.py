"""Reading and writing checkpoints.

Ours have the layout of EAS-SNN's authors, and also carry their settings. A file that records none
is taken to be theirs, so this module alone knows of their log and of their live modules.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from eas_neuro.arithmetic import MIN_WEIGHT_BITS, WEIGHT_BITS
from eas_neuro.bundle import Provenance, version2
from eas_neuro.compiler.bundling import FloatNetwork
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.errors import UserError
from eas_neuro.models import ARCHITECTURES, storage
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.eas_snn import EasSnnConfig, live, train_log
from eas_neuro.models.exporting import FLIP_PROB, float_network, provenance_of
from eas_neuro.models.network import Network
from eas_neuro.models.state_dicts import State, clean, conform

VERSION = 3  # Versions 1 and 2 have the same layout, and other settings.
_OURS = "eas_neuro"


@dataclass(frozen=True)
class Checkpoint:
    """A trained float network, with what is known of where it came from."""

    path: Path
    sha256: str
    config: ModelConfig
    sources: dict[str, str]
    """Where each setting came from."""
    network: Network
    weights: dict[str, NDArray]
    bits: int | None = None
    """The width of the weights that it was fine-tuned for, if it was."""
    unquantized: dict[str, NDArray] = field(default_factory=dict)
    """Quantization-aware training leaves its results in `weights`. These floats gave them."""
    flip_prob: float | None = None
    """The share of its training windows that were mirrored, if that is recorded."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that it may have been read from, which no output may replace."""
        return self.path, train_log.beside(self.path)

    @property
    def provenance(self) -> Provenance:
        found = provenance_of(self.config, self.path.name, self.sha256, self.sources)
        trained = {} if self.flip_prob is None else {FLIP_PROB: self.flip_prob}
        return replace(found, configuration={**found.configuration, **trained})

    def float_network(self, recipe: QuantizationRecipe | None = None) -> FloatNetwork:
        """The network to compile by this recipe, with the weights that suit its widths."""
        widths = (recipe or QuantizationRecipe()).widths(self.bits or WEIGHT_BITS)
        weights = self.weights_to_quantize(widths)
        return float_network(self.config, weights, self.provenance, self.bits)

    def weights_to_quantize(self, bits_of: Callable[[str], int | None]) -> dict[str, NDArray]:
        """Give the weights that come closest to `network` once each layer has these bits."""
        tuned = {x.weight_key for x in self.network.layers if bits_of(x.name) == self.bits}
        return self.weights | {
            key: self.unquantized[key] for key in tuned & self.unquantized.keys()
        }


def load_checkpoint(path: Path | str, overrides: Mapping[str, Any] | None = None) -> Checkpoint:
    """Read a checkpoint without running any code from it.

    Args:
        path: A file that `train` wrote, one of the authors', or a bare state dict.
        overrides: The user's settings. They overrule those of the file, of the log beside it and
            of a published recipe, but not those that the weights show.

    Raises:
        UserError: The file is no checkpoint, is damaged, or lacks a setting that changes results.
    """
    path = Path(path)
    data = storage.read_bytes(path)
    contents = storage.unpack(data, path)
    is_run = isinstance(contents, dict) and "model" in contents
    recorded, bits, unquantized, flip_prob = {}, None, {}, None
    if is_run and _OURS in contents:
        _check_ours(ours := contents[_OURS], path)
        bits, unquantized = ours["bits"], ours["unrounded"]
        flip_prob = ours.get(FLIP_PROB)
        older = ours.get("version") != VERSION
        recorded["checkpoint"] = version2.upgraded(ours["settings"]) if older else ours["settings"]
    elif (table := train_log.beside(path)).is_file():
        recorded[table.name] = train_log.read_settings(table, [*EasSnnConfig.names(), FLIP_PROB])
        flip_prob = recorded[table.name].pop(FLIP_PROB, None)
    state = contents["model"] if is_run else contents
    sha256 = hashlib.sha256(data).hexdigest()
    checkpoint = _assemble(path, sha256, state, overrides, recorded, bits, unquantized)
    return replace(checkpoint, flip_prob=_probability(flip_prob))


def _probability(recorded: Any) -> float | None:
    """A recorded probability. Anything else counts as not recorded, since no result rests on it."""
    try:
        return float(recorded) if 0 <= float(recorded) <= 1 else None
    except (TypeError, ValueError):
        return None


def from_module(module: nn.Module, overrides: Mapping[str, Any] | None = None) -> Checkpoint:
    """Copy a live network, ours or the authors'. One whose layers were changed is refused."""
    module = live.unwrapped(module)
    state, digest = module.state_dict(), hashlib.sha256()
    for key, value in state.items():
        digest.update(key.encode() + value.float().cpu().numpy().tobytes())
    if isinstance(module, Network):
        recorded = {"checkpoint": module.config.values()}
    else:
        recorded = {"the module": live.settings_of(module)}
    name = Path(type(module).__name__)
    checkpoint = _assemble(name, digest.hexdigest(), state, overrides, recorded, is_file=False)
    _refuse_changed_layers(module, checkpoint)
    return checkpoint


def _refuse_changed_layers(module: nn.Module, checkpoint: Checkpoint) -> None:
    if changes := list(live.differences(module, checkpoint.network)):
        more = f" It differs in {len(changes) - 1} more ways." if changes[1:] else ""
        raise UserError(f"{checkpoint.path} is not the paper's network: {changes[0]}.{more}")


def save_checkpoint(
    path: Path | str,
    network: Network,
    bits: int | None = None,
    quantized: Mapping[str, Tensor] | None = None,
    flip_prob: float | None = None,
    **extras: Any,
) -> None:
    """Write a checkpoint, which appears only once it is whole.

    Args:
        path: The file.
        network: The weights and the settings.
        bits: The width that it was trained for, if it was.
        quantized: The weights that it then really computed with.
        flip_prob: The share of its training windows that were mirrored.
        **extras: Entries that stand beside "model", as the authors' optimizer and scores do.
    """
    state = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    model = state | {key: value.cpu().contiguous() for key, value in (quantized or {}).items()}
    ours = {
        "version": VERSION,
        "settings": network.config.values(),
        "bits": bits,
        FLIP_PROB: flip_prob,
        "unrounded": {key: state[key] for key in quantized or ()},
    }
    storage.write(Path(path), {"model": model, _OURS: ours, **extras})


def _check_ours(ours: Any, path: Path) -> None:
    match ours:
        case {"version": int(version)} if version > VERSION:
            raise UserError(
                f"{path} is in format {version}, and this release reads up to {VERSION}. "
                "Upgrade eas-neuro."
            )
        case {"settings": dict(settings), "bits": None | int() as bits, "unrounded": dict()} if (
            bits is None or MIN_WEIGHT_BITS <= bits <= WEIGHT_BITS
        ) and all(isinstance(key, str) for key in settings):
            return
    raise UserError(f"{path}: its record of settings is damaged.")


def _assemble(
    path: Path,
    sha256: str,
    state: Any,
    overrides: Mapping[str, Any] | None,
    recorded: Mapping[str, Mapping[str, Any]],
    bits: int | None = None,
    unquantized: State | None = None,
    is_file: bool = True,
) -> Checkpoint:
    try:
        state = clean(state)
        kind = next((x for x in ARCHITECTURES.values() if x.recognizes(state)), EasSnnConfig)
        file = path if is_file else None
        config, sources = kind.for_weights(state, overrides or {}, recorded, file)
        with torch.device("meta"):
            network = Network(config)
        state = conform(state, network.state_dict(), kind.ignores)
        beneath = conform(state | clean(unquantized), state, kind.ignores) if unquantized else {}
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    network.load_state_dict(state, assign=True)
    weights = {key: value.numpy() for key, value in state.items() if value.is_floating_point()}
    floats = {key: value.numpy() for key, value in beneath.items() if key in (unquantized or ())}
    return Checkpoint(path, sha256, config, sources, network.eval(), weights, bits, floats)
