"""The profile of a PyTorch module that was counted as it ran, with no conversion."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from eas_neuro.display import Table, counted
from eas_neuro.energy import tables
from eas_neuro.energy.profile import Profile


@dataclass(frozen=True, repr=False)
class ModuleProfile(Profile):
    """What `eas_neuro.profile` returns for a module. Printing it shows its tables.

    Its figures are per sample, and `windows` is the number of samples. The samples of a batch run
    together, so each standard deviation and worst value is that of the batches' means.

    Attributes:
        batches: The number of batches.
        steps: The time steps of a sample, or their mean if they differ.
        uncounted: The work that ran, or may have run, and is missing from the figures.
    """

    batches: int = 0
    steps: float = 1
    uncounted: tuple[str, ...] = ()

    unit = "sample"
    neurobench_scope = "every convolution and dense layer"

    def omissions(self) -> str:
        """A sentence that names what was not counted, or nothing if everything was."""
        return f"Not counted: {'; '.join(self.uncounted)}." * bool(self.uncounted)

    def tables(self) -> list[Table]:
        """The energy under each energy model, the stages, and why each layer costs what it does."""
        estimates, *by_stage = super().tables()
        # In a flat module each layer is its own stage, and one table would repeat the other.
        flat = len(self.used_stages) == len(self.layers)
        return [estimates, *([] if flat else by_stage), tables.reasons_table(self)]

    def __str__(self) -> str:
        return "\n\n".join([self.summary(), *map(tables.as_text, self.tables())])

    def _sentences(self) -> Iterator[str]:
        yield from self.verdict()
        yield f"{self._basis()} A sample runs T = {self.steps:.4g} steps, and the ANN baseline one."
        kinds = Counter(row.operation for row in self.layers)
        yield (
            f"ACs are counted for {counted(kinds['AC'], 'layer')}, whose inputs are spikes or "
            f"small whole numbers, and MACs for {counted(kinds['MAC'], 'layer')}."
        )
        if self.uncounted:
            yield self.omissions()
