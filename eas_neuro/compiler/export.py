"""The compiler's steps, from a checkpoint to a bundle."""

from typing import TYPE_CHECKING

from eas_neuro.arithmetic import WEIGHT_BITS
from eas_neuro.bundle import Bundle
from eas_neuro.compiler.calibration import input_moments, spread_bins
from eas_neuro.compiler.lowering import blank_graph, lower
from eas_neuro.compiler.onnx_ann import build_ann
from eas_neuro.compiler.recipe import load_recipe
from eas_neuro.compiler.sample import synthetic_sample
from eas_neuro.events import Recording, Split
from eas_neuro.frontends.eas_snn.architecture import layers

if TYPE_CHECKING:
    from eas_neuro.frontends.eas_snn.model import Checkpoint


def compile_checkpoint(
    checkpoint: "Checkpoint",
    bits: int | None = None,
    recipe: str = "default",
    calibration: Recording | Split | None = None,
) -> Bundle:
    settings, weights, chosen = checkpoint.settings, checkpoint.weights, load_recipe(recipe, bits)
    blank_graph(settings)  # Refuses a network past the limits, before any work.
    widths = chosen.widths([x.name for x in layers(settings)], checkpoint.bits or WEIGHT_BITS)
    sample, moments = synthetic_sample(settings), {}
    if calibration is not None:
        bins = spread_bins(calibration, settings, chosen.calibration_windows)
        moments = input_moments(settings, map(checkpoint.network.trace, bins))
        # Fine-tuning learned to live with plain rounding at its own width.
        moments = {name: m for name, m in moments.items() if widths(name) != checkpoint.bits}
    graph = lower(checkpoint.weights_to_round(widths), settings, widths, moments)
    ann = build_ann(weights, settings, graph, chosen.ann_bits)
    name = checkpoint.path.name
    return Bundle(graph, ann, settings, checkpoint.sources, name, checkpoint.sha256, sample)
