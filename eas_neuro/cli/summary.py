"""The tables that `export` and `info` print about a model."""

from dataclasses import asdict
from typing import Any

from eas_neuro import assumptions
from eas_neuro.bundle import RandomSample
from eas_neuro.cli.console import print_table, say
from eas_neuro.energy.stages import stage_parts
from eas_neuro.runtime.models import Model
from eas_neuro.settings import display


def as_json(model: Model) -> dict[str, Any]:
    return {
        "checkpoint": model.checkpoint_name,
        "checkpoint_sha256": model.checkpoint_sha256,
        "settings": model.settings.model_dump(),
        "sources": dict(model.sources),
        "stages": [asdict(part) for part in stage_parts(model.graph, model.host)],
        "sample": {"name": model.sample.name, "synthetic": model.sample.synthetic},
    }


def print_settings(model: Model) -> None:
    rows, assumed = [], assumptions.assumed(model)
    for name, value in model.settings.model_dump(include=set(model.settings.relevant)).items():
        if value == ():
            rows.append((name, "", "none given, so classes are numbered"))
        else:
            rows.append(
                (name, display(value), "ASSUMED" if name in assumed else model.sources[name])
            )
    print_table(("Setting", "Value", "From"), rows, text_columns=3)


def print_sample(model: Model) -> None:
    sample = model.sample
    if isinstance(sample, RandomSample):
        say(f"Its sample is {sample.name}, at {sample.rate:.1%} of its inputs.")
        return
    kind = "synthetic" if sample.synthetic else "recorded"
    say(f"Its sample is {sample.name}: {len(sample.events):,} {kind} events.")


def print_stages(model: Model) -> None:
    parts = stage_parts(model.graph, model.host)
    say("\nWhat stays on the host, and why:")
    for reason in dict.fromkeys(reason for part in parts for reason in part.reasons):
        say(f"  {reason}")
    headers = ("Stage", "Runs on", "Neurons", "Synapses", "Weights", "Bits", "Quantization error")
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
