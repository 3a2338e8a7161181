"""Telling users which of a model's settings were assumed, so that no result hides them."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol
from weakref import WeakSet

from eas_neuro.display import Table
from eas_neuro.settings import ASSUMED, PRESET_SOURCE, Settings, as_assignments, display

log = logging.getLogger(__name__)

# A network run at the wrong input size scores about 0, and a poor one several times this.
_NEARLY_NO_MATCH = 0.05


class Described(Protocol):
    """A bundle, a checkpoint, or anything else that knows where its settings came from."""

    @property
    def settings(self) -> Settings: ...

    @property
    def sources(self) -> Mapping[str, str]: ...


_warned: WeakSet[Described] = WeakSet()


def assumed(model: Described) -> dict[str, Any]:
    """The settings that change the model's results, and that nothing stated."""
    return _taken_from(model, ASSUMED)


def describe(model: Described) -> str | None:
    """The line that goes with every result of a model with assumed settings."""
    if not (values := assumed(model)):
        return None
    return (
        f"Assumed from the paper, since nothing records them: {as_assignments(values)}. "
        "If it was trained otherwise, give its checkpoint --set KEY=VALUE."
    )


def warn(model: Described) -> None:
    """Log that line, once for each model. The record's `assumed` holds the values."""
    if (line := describe(model)) and model not in _warned:
        _warned.add(model)
        log.warning(line, extra={"assumed": assumed(model)})


def explain_score(model: Described, map50: float) -> str | None:
    """The likely cause of a score near 0, if settings of the paper's stand in for the model's."""
    values = _taken_from(model, ASSUMED, PRESET_SOURCE)
    if not values or map50 >= _NEARLY_NO_MATCH:
        return None
    return (
        "Nearly no box matches a label. The likely cause is a setting that was assumed to be the "
        f"paper's: {as_assignments(values)}. Check them against how the model was trained."
    )


def settings_table(model: Described) -> Table:
    rows, unstated = [], assumed(model)
    for name, value in model.settings.model_dump(include=set(model.settings.relevant)).items():
        source = "ASSUMED" if name in unstated else model.sources[name]
        numbered = "none given, so classes are numbered"
        rows.append((name, display(value), numbered if value == () else source))
    return Table(("Setting", "Value", "From"), rows, 3)


def _taken_from(model: Described, *sources: str) -> dict[str, Any]:
    names = (name for name in model.settings.trained_with if model.sources[name] in sources)
    return {name: getattr(model.settings, name) for name in names}
