"""What a program must know to feed an exported network, and to read its output."""

from typing import Any

from eas_neuro.bundle import Bundle, assumptions
from eas_neuro.description import task_settings
from eas_neuro.events.letterbox import resize_method

_INPUT = {
    *("aggregation", "window", "Tm", "Tl", "binning", "input_size", "max_count"),
    *("whole_zoom", "centred"),
}
_BINS = {
    "fixed": "The Tm bins divide the window equally, from its start to its end.",
    "stretched": (
        "The Tm bins divide the time from the window's first event to its last. Each is "
        "(last - first) // Tm microseconds long, and the events after the last bin are left out."
    ),
}


def describe(bundle: Bundle) -> dict[str, Any]:
    """Plain values, fit for JSON, under the names of the settings."""
    spec = bundle.input
    facts: dict[str, Any] = {"T": bundle.graph.steps, "max_count": spec.max_count}
    if bundle.takes_events:
        # RVT's histograms are fixed, and a whole recording has no other ends than its events.
        binning = "fixed" if spec.Tl > 1 else spec.binning if spec.window else "stretched"
        facts |= spec.model_dump(include=_INPUT) | {"resize": resize_method(spec)}
        facts |= {"binning": binning, "binning_rule": _BINS[binning]}
    facts |= task_settings(bundle.task)
    if bundle.task.labels:
        facts["class_names"] = bundle.task.labels
    return facts | {"assumed": list(assumptions.assumed(bundle))}
