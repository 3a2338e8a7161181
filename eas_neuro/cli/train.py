from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, say, say_next

if TYPE_CHECKING:
    from eas_neuro.training.splits import ReadingOptions

Data = Annotated[
    Path, Argument(help="A labelled data set. Without a val split, the end of train is held out.")
]
Preset = Annotated[
    str, Option("--model", help="tiny, one-chip, s, m, gen1, 1mpx, n-caltech, or a TOML file.")
]
RunFolder = Annotated[
    Path, Option("--output", "-o", help="The run's folder. The same command resumes it.")
]
Minutes = Annotated[float | None, Option(help="Fit the schedule to this time.")]
Steps = Annotated[int | None, Option(help="Fit the schedule to this many batches.")]
Threads = Annotated[int | None, Option(help="For each process. Default: PyTorch's choice.")]
Seed = Annotated[int | None, Option(help="Of the weights and the batches. Default: 0.")]


def command(
    data: Data,
    output: RunFolder = Path("run"),
    model: Preset = "tiny",
    assignments: options.Assignments = None,
    init: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Start from these weights and settings.")
    ] = None,
    minutes: Minutes = None,
    steps: Steps = None,
    bits: Annotated[
        int | None, Option(help="Quantization-aware training, for 2 to 8 bits.")
    ] = None,
    spike_penalty: Annotated[
        float | None, Option(help="Trade accuracy for fewer spikes. Try 5.")
    ] = None,
    seed: Seed = None,
    threads: Threads = None,
    reading: options.Reading = options.AS_STATED,
    as_json: options.Json = False,
) -> None:
    """Train a model from a preset, or fine-tune one for the chip.

    Example: eas-neuro train shapes -o run --model tiny --minutes 10
    """
    from eas_neuro.training.loop import train
    from eas_neuro.training.plan import make_plan
    from eas_neuro.training.process_group import join

    given = overrides(
        assignments, minutes=minutes, steps=steps, bits=bits, spike_penalty=spike_penalty, seed=seed
    )
    plan = make_plan(data, model, given, init, reading=as_reading(reading), folder=output)
    with join(threads) as group:
        result = train(plan, output, group)
    if not group.leads:
        return
    if as_json:
        scored = {"checkpoint": str(result.checkpoint), result.metric.lower(): result.score}
        print_json(scored | {"steps": result.steps, "seconds": result.seconds})
        return
    say(f"After {result.steps:,} steps, the {result.metric} on val is {result.score:.3f}.")
    say_next("export", result.checkpoint)


def as_reading(reading: options.Reading) -> "ReadingOptions":
    """The reading options of the command line, under the type that training takes."""
    return cast("ReadingOptions", reading)


def overrides(assignments: list[str] | None, **flags: Any) -> dict[str, Any]:
    """Merge `--set` with the options that stand for a recipe's fields."""
    from eas_neuro.settings import parse_assignments

    given = {key: value for key, value in flags.items() if value is not None}
    return parse_assignments(assignments or ()) | given
