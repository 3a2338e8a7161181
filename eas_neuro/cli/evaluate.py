from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eas_neuro.cli import options
from eas_neuro.cli.console import notice, print_json, print_result, say_next, tracker


def command(
    folder: Annotated[
        Path, Argument(metavar="SPLIT_FOLDER", help="Recordings with boxes, or class folders.")
    ],
    model: options.Model = None,
    backend: options.Backend = "cpu",
    protocol: Annotated[
        str | None,
        Option(
            metavar="coco|prophesee",
            help="How to score. Default: the paper's on its data, else coco.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Boxes as F.json for COCO's tools, or a folder for Prophesee's. Classes as F.csv.",
        ),
    ] = None,
    coco_labels: Annotated[
        Path | None, Option(help="Write the COCO annotations that go with F.json.")
    ] = None,
    allow_overlap: Annotated[
        bool, Option("--allow-overlap", help="Score a split that the model may have trained on.")
    ] = False,
    workers: Annotated[int, Option(help="Processes on this machine.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask cluster that can read the split.")
    ] = None,
    resume: Annotated[bool, Option(help="Cache each recording's boxes, and reuse them.")] = True,
    keep: Annotated[
        Path | None,
        Option(
            "--cache",
            "--keep",
            metavar="FOLDER",
            help="The cache. Default: ~/.cache/eas-neuro/boxes.",
        ),
    ] = None,
    threads: options.Threads = None,
    assignments: options.Assignments = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Score a model on labelled recordings.

    Example: eas-neuro evaluate gen1/test -m best_ckpt.eas.h5 --workers 4
    """
    from eas_neuro.cli.inputs import choose_model, describe_windows, repeated
    from eas_neuro.evaluation import default_folder, evaluate
    from eas_neuro.events import open_split
    from eas_neuro.runtime.models import with_task_for

    chosen, model_path = choose_model(model, assignments)
    split = open_split(folder, **reading, settings=chosen.input)
    chosen = with_task_for(chosen, split)
    chosen.task.check_split(split, protocol)
    write = chosen.task.evaluation_writer(split, output, coco_labels, [model_path, *split.files])
    where = describe_windows(split).removeprefix("one ")
    notice(
        f"Data: {split.paper_set or 'labelled recordings'}, with a window {where}. "
        f"Sensor: {split.sensor}, from {split.sensor_source}."
    )
    result = evaluate(
        chosen,
        split,
        backend,
        protocol,
        threads=threads,
        workers=workers,
        scheduler=scheduler,
        keep=(keep or default_folder()) if resume else None,
        allow_overlap=allow_overlap,
        track=tracker("Evaluating"),
    )
    if result.reused:
        notice(f"Reused {result.reused:,} windows of an earlier run. --no-resume runs them again.")
    write(result.results, result.scores)
    if as_json:
        facts = {"windows": result.windows, "reused": result.reused, "backend": backend}
        print_json(result.scores.as_json() | facts | {"data_set": split.paper_set})
    else:
        print_result(result)
        same = folder, "-m", model_path, *repeated(assignments, reading)
        say_next("report", *same, purpose="accuracy, fit, latency and energy")
    for path in filter(None, (output, coco_labels)):
        notice(f"Wrote {path}.")
