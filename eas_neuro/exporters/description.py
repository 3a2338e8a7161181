"""What a program must know to feed an exported network, and to read its output."""

from typing import Any

from eas_neuro import assumptions
from eas_neuro.bundle import Bundle
from eas_neuro.events.letterbox import resize_method

_INPUT = ("aggregation", "window", "Tm", "Tl", "input_size", "max_count")


def describe(bundle: Bundle) -> dict[str, Any]:
    """Plain values, fit for JSON, under the names of the settings."""
    settings = bundle.settings
    facts: dict[str, Any] = {"T": settings.T, "max_count": settings.max_count}
    if bundle.takes_events:
        facts |= settings.model_dump(include=set(_INPUT))
        facts |= {"resize": resize_method(settings), "whole_zoom": settings.is_chain}
    if settings.detects:
        facts |= settings.model_dump(include={"test_conf", "nmsthre"})
        facts["class_names"] = settings.labels
    return facts | {"assumed": list(assumptions.assumed(bundle))}
