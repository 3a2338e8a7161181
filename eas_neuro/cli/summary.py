"""What `export` and `info` say about a model."""

from dataclasses import asdict
from typing import Any

from eas_neuro.bundle import Model
from eas_neuro.bundle.assumptions import settings_table
from eas_neuro.cli.console import print_table
from eas_neuro.energy.stages import stage_parts, stage_tables


def as_json(model: Model) -> dict[str, Any]:
    return {
        "checkpoint": model.checkpoint_name,
        "checkpoint_sha256": model.checkpoint_sha256,
        "settings": model.stated_settings,
        "sources": dict(model.sources),
        "stages": [asdict(part) for part in stage_parts(model.graph, model.host)],
        "losses": [loss._asdict() for loss in model.provenance.losses],
        "sample": {"name": model.sample.name, "synthetic": model.sample.synthetic},
    }


def print_stages(model: Model) -> None:
    for table in stage_tables(model.graph, model.host):
        print_table(*table)


def print_settings(model: Model) -> None:
    print_table(*settings_table(model))
