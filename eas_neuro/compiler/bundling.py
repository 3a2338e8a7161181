"""The one way from a float network to a bundle, whatever the network came from."""

from dataclasses import dataclass

from eas_neuro.bundle import Bundle, Provenance, RandomSample, Sample
from eas_neuro.compiler.calibration import spread_bins
from eas_neuro.compiler.pipeline import compile_graph
from eas_neuro.compiler.recipe import QuantizationRecipe
from eas_neuro.events import InputSpec, Recording, Split
from eas_neuro.graph import Graph
from eas_neuro.tasks import Task


@dataclass(frozen=True, eq=False)
class FloatNetwork:
    """What a front end gives: a float graph, and everything else that its bundle will hold.

    Attributes:
        tuned_bits: The width of the weights that training quantized to, if it did.
    """

    graph: Graph
    input: InputSpec
    task: Task
    provenance: Provenance
    sample: Sample | RandomSample
    tuned_bits: int | None = None

    def compile(
        self, recipe: QuantizationRecipe | None = None, calibration: Recording | Split | None = None
    ) -> Bundle:
        """Quantize it by the recipe, and on windows of the calibration data if there is any.

        Raises:
            GraphError: The network has a part that cannot be converted.
        """
        recipe, windows = recipe or QuantizationRecipe(), None
        if calibration is not None:
            windows = spread_bins(calibration, self.input, recipe.calibration_windows)
        compiled = compile_graph(self.graph, recipe, windows, self.tuned_bits)
        return Bundle(*compiled, self.input, self.task, self.provenance, self.sample)
