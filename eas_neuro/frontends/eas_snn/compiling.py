"""From a checkpoint to a bundle."""

from typing import TYPE_CHECKING

from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.bundle import Bundle
from eas_neuro.bundle.samples import synthetic_sample
from eas_neuro.compiler import compile_graph
from eas_neuro.compiler.calibration import spread_bins
from eas_neuro.compiler.recipe import load_recipe
from eas_neuro.events import Recording, Split
from eas_neuro.frontends.eas_snn.graph import float_graph

if TYPE_CHECKING:
    from eas_neuro.frontends.eas_snn.model import Checkpoint


def compile_checkpoint(
    checkpoint: "Checkpoint",
    bits: int | None = None,
    recipe: str = "default",
    calibration: Recording | Split | None = None,
) -> Bundle:
    settings, chosen = checkpoint.settings, load_recipe(recipe, bits)
    weights = checkpoint.weights_to_quantize(chosen.widths(checkpoint.bits or WEIGHT_BITS))
    windows = None
    if calibration is not None:
        windows = spread_bins(calibration, settings, chosen.calibration_windows)
    compiled = compile_graph(float_graph(settings, weights), chosen, windows, checkpoint.bits)
    origin = checkpoint.path.name, checkpoint.sha256
    return Bundle(*compiled, settings, checkpoint.sources, *origin, synthetic_sample(settings))
