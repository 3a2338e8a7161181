"""The migration from format version 2, which kept one flat set of settings for every model.

Version 1's settings are the same, but for a few that it lacks. Checkpoints and run folders of both
versions hold them too.
"""

from typing import Any

from eas_neuro.bundle.provenance import Provenance
from eas_neuro.description import TASK_SETTINGS, build_input, build_task
from eas_neuro.events import InputSpec
from eas_neuro.settings import DEFAULT, Values
from eas_neuro.tasks import Task

_NEWER_THAN_VERSION_1 = {"architecture": "eas-snn", "spiking_stem": False, "sensor": None}
_ANY = "architecture T Tm window input_size sensor"
_DETECTOR = f"{_ANY} Tl data_name num_classes class_names test_conf nmsthre alpha embedding_ksize"
_SAMPLER = (
    f"{_DETECTOR} aggregation measure embedding embedding_depth norm Ts write_zero abs readout "
    "thresh reset spike_attach"
)
# For each architecture, the settings that meant something, and those that its name implied.
_ARCHITECTURES: dict[str, tuple[str, dict[str, Any]]] = {
    "eas-snn": (f"{_SAMPLER} depth width use_spike spiking_stem act", {"task": "detection"}),
    "custom": (_SAMPLER, {"task": "detection"}),
    "chain": (
        f"{_DETECTOR} channels depths head_channels max_count act",
        # A student keeps the bins and the filter that it was trained with.
        {"task": "detection", "binning": "stretched", "resize": "nearest", "centred": False},
    ),
    "imported": (f"{_ANY} max_count", {"task": "arrays", "binning": "fixed", "resize": "sum"}),
}
_TRAINED_WITH = (
    "input_size window Tm Ts T Tl data_name aggregation thresh reset readout write_zero abs act"
)


def upgraded(settings: Values) -> dict[str, Any]:
    """The flat settings of today that describe the same model."""
    values = {**_NEWER_THAN_VERSION_1, **settings}
    kept, implied = _ARCHITECTURES.get(str(values["architecture"]), _ARCHITECTURES["eas-snn"])
    return {name: values[name] for name in kept.split() if name in values} | implied


def migrate(manifest: Values) -> tuple[InputSpec, Task, Provenance]:
    """What a bundle of today holds in place of the manifest's settings and their sources."""
    values = upgraded(manifest["settings"])
    sources = {name: str(manifest["sources"].get(name, DEFAULT)) for name in values}
    imported, is_chain = (values["architecture"] == name for name in ("imported", "chain"))
    task = build_task(values, {})
    spec = build_input(values | {"whole_zoom": is_chain, "saturates": not imported}, {}, task)
    own = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if name not in (*InputSpec.model_fields, *TASK_SETTINGS)
    }
    trained_with = () if imported else tuple(x for x in _TRAINED_WITH.split() if x in values)
    name, sha256 = (str(manifest["checkpoint"][key]) for key in ("name", "sha256"))
    return spec, task, Provenance(name, sha256, own, sources, trained_with, own_axes=imported)
