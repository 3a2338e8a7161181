"""What a program must know to feed an exported network, and to read its output."""

from typing import Any

from eas_neuro.bundle import Bundle
from eas_neuro.description import task_settings
from eas_neuro.events.letterbox import resize_method
from eas_neuro.settings import ASSUMED

_INPUT = {
    *("aggregation", "window", "Tm", "Tl", "binning", "input_size", "max_count"),
    *("whole_zoom", "centred"),
}
_WINDOW = "A window that ends at `end` holds the events with end - length <= t < end."
_BINS = {
    "fixed": (
        "An event at time t goes to bin (t - start) * Tm // length, in whole microseconds. With "
        "window=0, the window runs from the first event to one microsecond after the last."
    ),
    "stretched": (
        "The bins start at the window's first event, and each is (last - first) // Tm "
        "microseconds long. The events after the last bin, such as the last event, are left out."
    ),
}


def describe(bundle: Bundle) -> dict[str, Any]:
    """Plain values, fit for JSON, under the names of the settings."""
    spec = bundle.input
    facts: dict[str, Any] = {"T": bundle.graph.steps, "max_count": spec.max_count}
    if bundle.takes_events:
        binning = "fixed" if spec.Tl > 1 else spec.binning  # RVT's histograms are fixed.
        facts |= spec.model_dump(include=_INPUT) | {"resize": resize_method(spec)}
        facts |= {"binning": binning, "binning_rule": f"{_WINDOW} {_BINS[binning]}"}
    facts |= task_settings(bundle.task)
    if bundle.task.labels:
        facts["class_names"] = bundle.task.labels
    matter = {*facts, *bundle.provenance.trained_with}
    return facts | {
        "assumed": [
            name for name, source in bundle.sources.items() if source == ASSUMED and name in matter
        ]
    }
