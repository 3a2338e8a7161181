from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, tracker

if TYPE_CHECKING:
    from eas_neuro.report.findings import Findings
    from eas_neuro.tasks import Metrics


def command(
    events: options.Events = None,
    models: Annotated[
        list[Path] | None,
        Option(
            "--model",
            "-m",
            metavar="MODEL",
            help="A bundle or a checkpoint. With two, the first is the baseline.",
        ),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("report.html"),
    checkpoint: options.Checkpoint = None,
    prices: options.EnergyModel = defaults.ENERGY_MODEL,
    board: options.Board = defaults.BOARD,
    backend: options.Backend = "cpu",
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Write a page of a model's accuracy, fit, latency and energy, alone or beside another.

    Example: eas-neuro report gen1/val -m best_ckpt.eas.h5 -m run/student.eas.h5
    """
    from eas_neuro.cli.inputs import choose, choose_model, repeated
    from eas_neuro.errors import UserError
    from eas_neuro.report.page import make_report
    from eas_neuro.runtime.demo import DEMO_CHECKPOINT

    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"A report is a web page, so its name ends in .html, unlike {output.name}.")
    others, model = (models[:-1], models[-1]) if models else ([], None)
    if len(others) > 1:
        raise UserError(f"A report takes one model or two, not {len(others) + 1}.")
    inputs = choose(model, events, reading=reading, assignments=assignments, outputs=[output])
    report = make_report(
        inputs.model,
        inputs.source,
        baseline=choose_model(others[0], assignments)[0] if others else None,
        checkpoint=checkpoint,
        names=() if inputs.model_path == DEMO_CHECKPOINT else [*others, inputs.model_path],
        synthetic=inputs.synthetic,
        every_ms=every,
        backend=backend,
        prices=prices,
        board=board,
        threads=threads,
        track=tracker("Running"),
        output=output,
    )
    report = replace(report, assignments=repeated(assignments))
    report.save(output)
    if as_json:
        facts = {
            "report": str(output),
            "synthetic": inputs.synthetic,
            "prices": report.profile.prices,
        }
        print_json(facts | {"models": list(map(_as_json, report.models))})
    else:
        print_result(report)
    notice(f"Wrote {output}.")


def _as_json(found: "Findings") -> dict[str, Any]:
    scores, in_float = found.accuracy.scores, found.in_float.scores if found.in_float else None
    profile = found.profile
    return {
        "name": found.name,
        "map": _score(scores, "map"),
        "float_map": _score(in_float, "map"),
        "accuracy": _score(scores, "accuracy"),
        "float_accuracy": _score(in_float, "accuracy"),
        "losses": [loss._asdict() for loss in found.model.provenance.losses],
        "fits": found.fit.fits,
        "refusals": found.refusals,
        "cores": found.fit.cores,
        "chips": found.fit.chips,
        "latency_ms": profile.chip and profile.chip.latency_ms,
        "latency_parts_ms": profile.latency and profile.latency.parts,
        "energy_mj": profile.energy_mj,
        "ann_energy_mj": profile.ann_energy_mj,
    }


def _score(metrics: "Metrics | None", key: str) -> float | None:
    return metrics.as_json().get(key) if metrics else None
