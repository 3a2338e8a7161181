"""Deciding an EAS-SNN checkpoint's settings. One that changes results is never guessed."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eas_neuro import events
from eas_neuro.errors import UserError
from eas_neuro.events.spec import CHANNELS_OF_AGGREGATION
from eas_neuro.models.config import ModelConfig
from eas_neuro.models.eas_snn import published
from eas_neuro.models.eas_snn.train_log import NAME as LOG_NAME
from eas_neuro.settings import (
    ASSUMED,
    DEFAULT,
    MODEL_PRESET,
    PRESET_SOURCE,
    Layers,
    Values,
    as_assignments,
    canonical,
    display,
)

# These are no settings of ours, but they leave keys that show whether a log is the weights' own.
_TRACES = ("split", "spike_fn")


def settle(
    kind: type[ModelConfig],
    shown: Values,
    overrides: Values,
    recorded: Layers,
    path: Path | None,
    default_preset: str | None = None,
) -> tuple[ModelConfig, dict[str, str]]:
    """Decide an EAS-SNN's settings, and give its configuration and the source of each setting.

    Args:
        kind: The class of the configuration.
        shown: The settings that the weights show. Nothing may contradict them.
        overrides: The user's settings, which overrule the two sources below.
        recorded: The settings that a checkpoint, its log or a live module records, by source.
        path: The checkpoint's file, or None for a live module.
        default_preset: The published recipe that gives the rest, unless the user names one. By
            default, it is the one whose weights have these shapes.

    Raises:
        UserError: Nothing gives a setting that changes results, or two sources disagree.
    """
    given = canonical(overrides, [*kind.names(), MODEL_PRESET])
    preset = given.pop(MODEL_PRESET, None)
    for has, wanted in _contradictions(kind, shown, "--set", given):
        raise UserError(f"its weights have {has}, so --set cannot make it {wanted}.")
    for has, wanted in _contradictions(kind, shown, LOG_NAME, recorded.get(LOG_NAME, {})):
        raise UserError(
            f"its weights have {has}, and {LOG_NAME} has {wanted}, so that is another run's. "
            "Replace it with this run's, or move it away."
        )

    layers = {"weights": _settings_in(shown), "--set": given}
    layers |= {source: _settings_in(values) for source, values in recorded.items()}
    name = preset or default_preset
    name = name or published.matching(kind.resolve({"weights": layers["weights"]})[0])
    recipe = published.recipe(kind, str(name or "gen1")).values()
    del recipe["class_names"], recipe["sensor"]
    config, sources = kind.resolve(layers | {PRESET_SOURCE if preset else ASSUMED: recipe})
    unstated = [key for key in config.trained_with if sources[key] == ASSUMED]
    if unstated and not name:
        raise UserError(_how_to_state({key: recipe[key] for key in unstated}, given, path))
    sources |= {key: DEFAULT for key in sources if sources[key] == ASSUMED and key not in unstated}
    names = events.CLASS_NAMES[config.input.data_name]
    if sources["class_names"] == DEFAULT and len(names) == len(config.task.labels):
        config, sources["class_names"] = config.changed(class_names=names), sources["data_name"]
    return config, sources


def _settings_in(values: Values) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in ("in_dim", *_TRACES)}


def _contradictions(
    kind: type[ModelConfig], shown: Values, source: str, values: Values
) -> Iterator[tuple[str, str]]:
    """Each value that the weights show, with the other one that `values` has."""

    def parsed(key: str) -> Any:
        if key in _TRACES:
            return values[key]
        return kind.resolve({source: {key: values[key]}})[0].values()[key]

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
