"""The sentences in which every command states energy and latency, so that all of them agree."""

from collections.abc import Mapping
from dataclasses import dataclass

from eas_neuro.display import number, times
from eas_neuro.energy.models import short_title

# The energy models that every verdict leads with, and what each one counts.
LEADING_MODELS = {
    "paper": "Counting ACs and MACs alone",
    "int8-memory": "With memory and neuron updates counted",
}


def energy_verdict(
    energy_mj: Mapping[str, float],
    ann_energy_mj: Mapping[str, float],
    chosen: str = "paper",
    unit: str = "window",
) -> list[str]:
    """State a network's energy beside its ANN baseline's, in one sentence per energy model.

    Args:
        energy_mj: The network's mean energy, by energy model.
        ann_energy_mj: The ANN baseline's energy, by energy model.
        chosen: The energy model that the user chose.
        unit: What the energies are given per.

    Returns:
        The sentences for `paper` and `int8-memory`, and then for `chosen` if it is another.
    """
    return [
        f"{LEADING_MODELS.get(name, 'Under the chosen energy model')} ({short_title(name)}), it "
        f"takes an estimated {number(energy_mj[name])} mJ per {unit}, "
        f"{times(energy_mj[name] / ann_energy_mj[name])} as the ANN baseline "
        f"({number(ann_energy_mj[name])} mJ)."
        for name in dict.fromkeys([*LEADING_MODELS, chosen])
    ]


@dataclass(frozen=True)
class Latency:
    """The three times that lie between a change in the scene and the result that shows it.

    Attributes:
        window_ms: The span of events that one result rests on, or None if it is not known.
        period_ms: The time from one window to the next, or None for separate samples.
        chip_ms: The chip's estimated time for one window, or None if nothing runs on a chip.
    """

    window_ms: float | None
    period_ms: float | None
    chip_ms: float | None

    @property
    def parts(self) -> dict[str, float]:
        """The times that are known, in milliseconds, under "window", "period" and "chip"."""
        parts = {"window": self.window_ms, "period": self.period_ms, "chip": self.chip_ms}
        return {name: ms for name, ms in parts.items() if ms}

    @property
    def dominant(self) -> str | None:
        """The name of the longest part, or None if none is known."""
        return max(self.parts, key=self.parts.__getitem__, default=None)

    def verdict(self) -> list[str]:
        """One sentence that gives the times, and one that says which dominates, if several do."""
        if not (parts := self.parts):
            return []
        phrases = {
            "window": "each window spans {} ms",
            "period": "a new one starts every {} ms",
            "chip": "the chip takes an estimated {} ms for one",
        }
        if "window" not in parts:
            phrases["period"] = "a new window starts every {} ms"
            phrases["chip"] = "the chip takes an estimated {} ms per window"
        *first, last = (phrases[name].format(_milliseconds(ms)) for name, ms in parts.items())
        if not first:
            return [f"{last.capitalize()}."]
        effects = {
            "window": "a result can reflect events that are that old",
            "period": "an event can wait that long for the next result",
            "chip": "every result waits that long for it",
        }
        assert self.dominant
        return [
            f"{', '.join(first).capitalize()}, and {last}.",
            f"The {self.dominant} dominates the latency: {effects[self.dominant]}.",
        ]


def _milliseconds(ms: float) -> str:
    """Whole numbers as they are, and others to three digits."""
    return f"{ms:,.0f}" if ms == round(ms) else number(ms)
