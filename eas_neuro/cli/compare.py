from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eas_neuro import defaults
from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say_next, tracker


def command(
    a: Annotated[Path, Argument(help="A bundle or a checkpoint.")],
    b: Annotated[Path, Argument(help="The one to compare with it.")],
    events: options.Events = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Draw the worst windows: .png, .svg or .pdf.")
    ] = None,
    min_score: Annotated[
        float, Option(help="Leave out detections that score less.")
    ] = defaults.CONFIDENT,
    backend: options.Backend = "cpu",
    every: options.Every = defaults.EVERY_MS,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    verbose: options.Details = False,
    as_json: options.Json = False,
) -> None:
    """Find the predictions that one model has and the other lacks, and where their spikes part.

    Example: eas-neuro compare best_ckpt.pth best_ckpt.eas.h5 gen1/val -o worst.png
    """
    from eas_neuro.analysis.comparison import compare, display_names
    from eas_neuro.cli.inputs import choose, choose_model, repeated
    from eas_neuro.files import check_output
    from eas_neuro.report.figures import check_suffix

    if output:
        check_suffix(output)
        check_output(output, b)
    inputs = choose(a, events, reading=reading, assignments=assignments, outputs=[output])
    result = compare(
        inputs.model,
        choose_model(b, assignments)[0],
        inputs.source,
        backend,
        min_score=min_score,
        every=every,
        threads=threads,
        track=tracker("Comparing"),
    )
    result = replace(result, names=display_names(a, b))
    if as_json:
        counts = "lost", "gained", "same"
        print_json(
            {key: getattr(result, key) for key in (*counts, "windows", "min_score")}
            | {
                "correct": None
                if result.correct is None
                else {k: result.correct[k] for k in counts},
                "classes": {n: {k: c[k] for k in counts} for n, c in result.by_class.items()},
                "sizes": {n: {k: c[k] for k in counts} for n, c in result.by_size.items()},
                "layers": {name: each._asdict() for name, each in result.layers.items()},
                "scores": [each.as_json() for each in result.scores],
                "synthetic": inputs.synthetic,
            }
        )
    else:
        print_result(result, verbose)
        same = *([events] if events else ()), *repeated(assignments, reading)
        say_next("report", "-m", a, "-m", b, *same, purpose="both side by side")
    if output:
        result.save(output)
        notice(f"Wrote {output}.")
