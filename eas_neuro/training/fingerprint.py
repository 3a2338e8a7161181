"""What must be the same for one training run to continue another. The data may have moved."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eas_neuro.bundle import version2
from eas_neuro.events import Split
from eas_neuro.events.formats import is_recording
from eas_neuro.models import SETTING_NAMES, ModelConfig, configure
from eas_neuro.training.recipe import Recipe, make_recipe

log = logging.getLogger(__name__)

# Events can fill a terabyte, so evenly spread blocks stand for them. Labels are read whole.
_LABEL_ENDINGS = ("_bbox.npy", "labels.npz", "_us.npy", "_idx.npy", ".txt")
_BLOCKS, _BLOCK_BYTES = 16, 4096
_DIGITS = 12
# Raise this when a preset or the sizing changes. Runs from before then keep their own design.
_DEFAULTS, _DEFAULTS_KEY = 4, "defaults"
BUDGET_KEY = "energy budget"
_LENGTH = ("minutes", "steps")
_CAUSES = {
    "teacher": "it had another teacher, or none",
    "data": "its data has other files, or files of other sizes",
    "contents": "its labels or events have changed since",
}


class OlderDesign(NamedTuple):
    """The settings, the recipe and the energy budget of a run that an earlier release started."""

    settings: dict[str, Any]
    recipe: dict[str, Any]
    limits_mj: dict[str, float] | None


def of_run(
    splits: Sequence[Split],
    config: ModelConfig,
    recipe: Recipe,
    teacher_sha256: str | None,
    init_sha256: str | None,
    limits_mj: Mapping[str, float] | None,
) -> dict[str, Any]:
    """Make a run's fingerprint: hashes of its inputs, and the value of each setting and field."""
    listing, contents = hashlib.sha256(), hashlib.sha256()
    for split in splits:
        contents.update(repr((len(split.recordings), *split.sensor)).encode())
        for option in ("time_unit", "camera", "swap_xy", "clock"):
            contents.update(str(split.options.get(option) or "").encode())
        for path in split.files:
            listing.update(repr((path.name, path.stat().st_size)).encode())
            contents.update(_contents(path))
    sources = {
        _DEFAULTS_KEY: _DEFAULTS,
        "teacher": teacher_sha256 and teacher_sha256[:_DIGITS],
        "data": listing.hexdigest()[:_DIGITS],
        "contents": contents.hexdigest()[:_DIGITS],
        "--init": init_sha256 and init_sha256[:_DIGITS],
    }
    # `contents` covers the sensor, which older runs did not record. A run may move to another GPU.
    fields = recipe.model_dump(exclude={"amp", "micro_batch"})
    settings = {key: x for key, x in config.values().items() if key != "sensor"}
    return sources | settings | fields | {BUDGET_KEY: limits_mj and dict(limits_mj)}


def older_design(saved: Mapping[str, Any]) -> OlderDesign | None:
    """What a saved run took from defaults that have changed since, if it is that old."""
    if saved.get(_DEFAULTS_KEY) == _DEFAULTS:
        return None
    values = _in_todays_terms(saved)
    settings = {key: values[key] for key in _settings(saved) if key != "sensor"}
    # The length is no default, so a command that omits it is another run's.
    recipe = {key: values[key] for key in Recipe.model_fields if key not in _LENGTH}
    return OlderDesign(settings, recipe, saved.get(BUDGET_KEY))


def resumed(saved: Mapping[str, Any], fingerprint: Mapping[str, Any]) -> dict[str, Any]:
    """The fingerprint that a resumed run saves. It stays as old as it was, to keep its design."""
    return {**fingerprint, _DEFAULTS_KEY: saved.get(_DEFAULTS_KEY)}


def difference(saved: Mapping[str, Any], fingerprint: Mapping[str, Any]) -> str | None:
    """Say why a saved run is not the one with this fingerprint, or give None if it is."""
    values = {"contents": fingerprint["contents"]} | _in_todays_terms(saved)
    for key, value in fingerprint.items():
        if key != _DEFAULTS_KEY and (before := values.get(key)) != value:
            return _CAUSES.get(key, f"its {key} is {before}, not {value}")
    if "contents" not in saved:
        log.warning(
            "This run is from a release that recorded only the names and sizes of its data. "
            "If you have corrected labels since, train in another folder."
        )
    return None


def _in_todays_terms(saved: Mapping[str, Any]) -> dict[str, Any]:
    """A saved fingerprint, in which a field or a setting that is newer than it has its default."""
    return make_recipe({}).model_dump() | dict(saved) | _settings(saved)


def _settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    known = saved if "task" in saved else version2.upgraded(saved)
    return configure(**{key: known[key] for key in SETTING_NAMES if key in known}).values()


def _contents(path: Path) -> bytes:
    size = path.stat().st_size
    is_labels = not is_recording(path) or path.name.lower().endswith(_LABEL_ENDINGS)
    if is_labels or size <= _BLOCKS * _BLOCK_BYTES:
        return path.read_bytes()
    blocks = []
    with path.open("rb") as file:
        for index in range(_BLOCKS):
            file.seek(index * (size - _BLOCK_BYTES) // (_BLOCKS - 1))
            blocks.append(file.read(_BLOCK_BYTES))
    return b"".join(blocks)
