"""Where each of a checkpoint's settings comes from. One that changes results is never guessed."""

import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eas_neuro import events
from eas_neuro.errors import UserError
from eas_neuro.frontends.eas_snn import published
from eas_neuro.frontends.eas_snn.model.train_log import NAME as LOG_NAME
from eas_neuro.settings import (
    ASSUMED,
    CHANNELS_OF_AGGREGATION,
    DEFAULT,
    MODEL_PRESET,
    NOT_CUSTOM,
    PRESET_SOURCE,
    Settings,
    as_assignments,
    canonical,
    display,
    resolve,
)

Values = Mapping[str, Any]

# These are no settings of ours, but they leave keys that show whether a log is the weights' own.
_TRACES = ("split", "spike_fn")


def settle(
    shown: Values, overrides: Values, recorded: Mapping[str, Values], path: Path | None
) -> tuple[Settings, dict[str, str]]:
    """The settings, and the source of each.

    The strongest is what the weights have `shown`, then `overrides`, what is `recorded` by source,
    and a published recipe. `path` is the checkpoint's, and None for a live module.
    """
    if shown.get("architecture") == "chain" and "checkpoint" not in recorded:
        raise UserError(
            "these are a chain's weights alone. Give the checkpoint that training wrote."
        )
    given = canonical(overrides, [MODEL_PRESET])
    preset = given.pop(MODEL_PRESET, None)
    for has, wanted in _contradictions(shown, "--set", given):
        raise UserError(f"its weights have {has}, so --set cannot make it {wanted}.")
    for has, wanted in _contradictions(shown, LOG_NAME, recorded.get(LOG_NAME, {})):
        raise UserError(
            f"its weights have {has}, and {LOG_NAME} has {wanted}, so that is another run's. "
            "Replace it with this run's, or move it away."
        )

    layers = {"weights": _settings_in(shown), "--set": given}
    layers |= {source: _settings_in(values) for source, values in recorded.items()}
    # Only how events were windowed is left to assume for a custom network, whose pass was checked.
    custom = shown.get("architecture") == "custom"
    name = preset or (custom and "gen1")
    name = name or published.matching(resolve({"weights": layers["weights"]})[0])
    fallback = PRESET_SOURCE if preset else ASSUMED
    own = {"class_names", "sensor", *(NOT_CUSTOM if custom else ())}
    recipe = published.recipe(str(name or "gen1")).model_dump(exclude=own)
    settings, sources = resolve(layers | {fallback: recipe})
    unstated = [key for key in settings.trained_with if sources[key] == ASSUMED]
    if unstated and not name:
        raise UserError(_how_to_state({key: recipe[key] for key in unstated}, given, path))
    sources |= {key: DEFAULT for key in sources if sources[key] == ASSUMED and key not in unstated}

    names = events.CLASS_NAMES[settings.data_name]
    if sources["class_names"] == DEFAULT and len(names) == settings.num_classes:
        settings = settings.model_copy(update={"class_names": tuple(names)})
        sources["class_names"] = sources["data_name"]
    return settings, sources


def _settings_in(values: Values) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in ("in_dim", *_TRACES)}


def _contradictions(shown: Values, source: str, values: Values) -> Iterator[tuple[str, str]]:
    """Each value that the weights show, with the other one that `values` has."""

    def parsed(key: str) -> Any:
        if key in _TRACES:
            return values[key]
        return getattr(resolve({source: {key: values[key]}})[0], key)

    for key in sorted(shown.keys() & values.keys()):
        # Depth only sets a whole number of units.
        same_units = key == "depth" and round(3 * parsed(key)) == round(3 * shown[key])
        if parsed(key) != shown[key] and not same_units:
            yield f"{key}={display(shown[key])}", display(parsed(key))
    if "aggregation" in values:
        aggregation = parsed("aggregation")
        if (channels := CHANNELS_OF_AGGREGATION[aggregation]) != shown["in_dim"]:
            yield f"in_dim={shown['in_dim']:g}", f"{channels}, with aggregation={aggregation}"


def _how_to_state(unstated: Values, given: Values, path: Path | None) -> str:
    if path:
        options = [x for key in given for x in ("--set", as_assignments({key: given[key]}))]
        call = shlex.join(["eas-neuro", "export", str(path), "--model-preset", "gen1", *options])
        how = (
            "Add --set KEY=VALUE for each that differs. Or put the run's train_log.txt beside the "
            f"checkpoint.\nOther commands take --set {MODEL_PRESET}=gen1, and Python "
            f'settings={{"{MODEL_PRESET}": "gen1"}}.'
        )
    else:
        call = f'eas_neuro.export(module, {MODEL_PRESET}="gen1", settings={dict(given)})'
        how = "Add each that differs to settings."
    return (
        "nothing records settings that change its results, and its shapes are not those of a "
        f"published checkpoint. If it was trained as in the paper, run\n  {call}\n"
        f"That takes {as_assignments(unstated)}.\n{how}"
    )
