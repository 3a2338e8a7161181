"""What must be the same for one training run to continue another. The data may have moved."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eas_neuro.bundle import version2
from eas_neuro.events import Split
from eas_neuro.events.formats import is_recording
from eas_neuro.models import ModelConfig
from eas_neuro.training.recipe import Recipe, make_recipe

log = logging.getLogger(__name__)

# Events can fill a terabyte, so evenly spread blocks stand for them. Labels are read whole.
_LABEL_ENDINGS = ("_bbox.npy", "labels.npz", "_us.npy", "_idx.npy", ".txt")
_BLOCKS, _BLOCK_BYTES = 16, 4096
_DIGITS = 12
_CAUSES = {
    "teacher": "it did not have this teacher",
    "data": "its data has other files, or files of other sizes",
    "contents": "its labels or events have changed since",
}


def of_run(
    splits: Sequence[Split], init_sha256: str | None, config: ModelConfig, recipe: Recipe
) -> dict[str, Any]:
    listing, contents = hashlib.sha256(), hashlib.sha256()
    for split in splits:
        contents.update(repr((len(split.recordings), *split.sensor)).encode())
        for option in ("time_unit", "camera", "swap_xy"):
            contents.update(str(split.options.get(option) or "").encode())
        for path in split.files:
            listing.update(repr((path.name, path.stat().st_size)).encode())
            contents.update(_contents(path))
    sources = {
        "data": listing.hexdigest()[:_DIGITS],
        "contents": contents.hexdigest()[:_DIGITS],
        "--init": init_sha256 and init_sha256[:_DIGITS],
    }
    # `contents` covers the sensor, which older runs did not record. A run may move to another GPU.
    fields = recipe.model_dump(exclude={"amp", "micro_batch"})
    return sources | {k: x for k, x in config.values().items() if k != "sensor"} | fields


def difference(saved: Mapping[str, Any], identity: Mapping[str, Any]) -> str | None:
    """Why a saved run is another one, if it is. A field newer than the run had its default."""
    unrecorded = make_recipe({}).model_dump() | {"contents": identity["contents"]}
    if "task" not in saved:
        unrecorded |= version2.upgraded(saved)
    for key, value in identity.items():
        if (before := saved.get(key, unrecorded.get(key))) != value:
            return _CAUSES.get(key, f"its {key} is {before}, not {value}")
    if "contents" not in saved:
        log.warning(
            "This run is from a release that recorded only the names and sizes of its data. "
            "If you have corrected labels since, train in another folder."
        )
    return None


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
