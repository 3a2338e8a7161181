"""The tables that `export` and `info` print about a model."""

from dataclasses import asdict
from typing import Any

from eas_neuro.cli.console import print_table, say
from eas_neuro.energy.stages import stage_parts
from eas_neuro.runtime.models import Model
from eas_neuro.settings import ASSUMED, display


def as_json(model: Model) -> dict[str, Any]:
    return {
        "checkpoint": model.checkpoint_name,
        "checkpoint_sha256": model.checkpoint_sha256,
        "settings": model.settings.model_dump(),
        "sources": dict(model.sources),
        "stages": [asdict(part) for part in stage_parts(model.graph, model.ann)],
        "sample": {"name": model.sample.name, "synthetic": model.sample.synthetic},
    }


def print_settings(model: Model) -> None:
    rows, assumed = [], 0
    for name, value in model.settings.model_dump().items():
        source = model.sources[name]
        if value == ():
            rows.append((name, "", "none given, so classes are numbered"))
        else:
            assumed += source == ASSUMED
            rows.append((name, display(value), "ASSUMED" if source == ASSUMED else source))
    print_table(("Setting", "Value", "From"), rows, text_columns=3)
    if assumed:
        say(
            f"{assumed} ASSUMED: nothing states these, so they are the paper's Gen1 values.\n"
            "If yours differ, export with --set KEY=VALUE, or with the run's train_log.txt beside "
            "the checkpoint.\n"
        )


def print_sample(model: Model) -> None:
    sample = model.sample
    kind = "synthetic" if sample.synthetic else "recorded"
    say(f"Its sample is {sample.name}: {len(sample.events):,} {kind} events.")


def print_stages(model: Model) -> None:
    parts = stage_parts(model.graph, model.ann)
    say("\nWhat stays on the host, and why:")
    for reason in dict.fromkeys(reason for part in parts for reason in part.reasons):
        say(f"  {reason}")
    headers = ("Stage", "Runs on", "Neurons", "Synapses", "Weights", "Bits", "Rounding error")
    rows = [
        (
            part.stage,
            part.place,
            *(f"{count:,}" for count in (part.neurons, part.synapses, part.weights)),
            ", ".join(map(str, part.bits)),
            "-" if part.rounding_error is None else f"{part.rounding_error:.2%}",
        )
        for part in parts
    ]
    print_table(headers, rows, text_columns=2)
