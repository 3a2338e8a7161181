"""What `export` and `info` say about a model."""

from dataclasses import asdict
from typing import Any

from eas_neuro.bundle import Bundle, Model
from eas_neuro.cli.console import print_table, say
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


def print_stages(bundle: Bundle) -> None:
    """The size of each stage, and where it runs."""
    print_table(*stage_tables(bundle.graph, bundle.host)[0])


def print_details(bundle: Bundle) -> None:
    """What `--verbose` adds: why layers are on the host, every layer, and every setting."""
    for table in (
        *stage_tables(bundle.graph, bundle.host)[1:],
        *bundle.tables(),
        *bundle.details(),
    ):
        print_table(*table)
    say(f"\nIts sample is {bundle.sample}.")
    say(f"The SHA-256 of {bundle.checkpoint_name} is {bundle.checkpoint_sha256}.")
