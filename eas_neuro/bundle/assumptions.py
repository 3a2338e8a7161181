"""Telling users which of a model's settings were assumed, so that no result hides them."""

import logging
from typing import Any
from weakref import WeakSet

from eas_neuro.bundle.model import Model
from eas_neuro.display import Table
from eas_neuro.settings import ASSUMED, PRESET_SOURCE, as_assignments, display
from eas_neuro.tasks import Metrics

log = logging.getLogger(__name__)

_warned: WeakSet[Model] = WeakSet()


def assumed(model: Model) -> dict[str, Any]:
    """The settings that change the model's results, and that nothing stated."""
    return taken_from(model, ASSUMED)


def describe(model: Model) -> str | None:
    """The line that goes with every result of a model with assumed settings."""
    if not (values := assumed(model)):
        return None
    return (
        f"Assumed from the paper, since nothing records them: {as_assignments(values)}. "
        "If it was trained otherwise, give its checkpoint --set KEY=VALUE."
    )


def warn(model: Model) -> None:
    """Log that line, once for each model. The record's `assumed` holds the values."""
    if (line := describe(model)) and model not in _warned:
        _warned.add(model)
        log.warning(line, extra={"assumed": assumed(model)})


def explain_score(model: Model, metrics: Metrics) -> str | None:
    """The likely cause of a score near 0, if settings of the paper's stand in for the model's."""
    values = taken_from(model, ASSUMED, PRESET_SOURCE)
    if not (values and metrics.is_useless):
        return None
    return (
        "Nearly no box matches a label. The likely cause is a setting that was assumed to be the "
        f"paper's: {as_assignments(values)}. Check them against how the model was trained."
    )


def settings_table(model: Model) -> Table:
    """Each setting, its value, and where that came from."""
    rows, unstated = [], assumed(model)
    for name, value in model.stated_settings.items():
        source = "ASSUMED" if name in unstated else model.sources[name]
        numbered = "none given, so classes are numbered"
        rows.append((name, display(value), numbered if value == () else source))
    return Table(("Setting", "Value", "From"), rows, 3)


def taken_from(model: Model, *sources: str) -> dict[str, Any]:
    """The settings that change the model's results, and that came from one of these sources."""
    values = model.stated_settings
    return {x: values[x] for x in model.provenance.trained_with if model.sources[x] in sources}
