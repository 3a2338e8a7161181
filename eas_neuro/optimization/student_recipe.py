"""The fields of a student's recipe that follow its data. The preset `one-chip` has the others."""

from typing import Any

from eas_neuro.models.chain import ChainConfig
from eas_neuro.training.survey import ObjectSizes

# A mosaic's tile has half the input's sides, so objects beyond this share of them are often cut.
_FITS_A_TILE = 0.4
_SMALL_OBJECTS = {"mosaic_prob": 1, "finish": 0.15}
# A sample of one class teaches less than a window of boxes, and its size may tell its class.
_CLASSIFIER = {"batch_size": 64, "lr": 0.008, "contrast": 1}


def recipe_fields(config: ChainConfig, objects: ObjectSizes | None) -> dict[str, Any]:
    """Choose the fields for this student, whose objects have these sizes unless it classifies."""
    if config.classifies:
        return dict(_CLASSIFIER)
    if objects and objects.large_share(config.input) <= _FITS_A_TILE:
        return dict(_SMALL_OBJECTS)
    return {}
