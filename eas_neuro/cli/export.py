from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, say


def command(
    checkpoint: Annotated[Path, Argument(help="A trained EAS-SNN, such as best_ckpt.pth.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Default: STEM.eas.h5 in this folder.")
    ] = None,
    bits: Annotated[
        int | None, Option(help="Of the chip's weights, 2 to 8. Default: 8, or as fine-tuned.")
    ] = None,
    recipe: Annotated[str, Option(help="A quantization preset, or a TOML file.")] = "default",
    assignments: options.Assignments = None,
    model_preset: Annotated[
        str | None,
        Option(metavar="gen1|1mpx|n-caltech", help="Take unrecorded settings from this recipe."),
    ] = None,
    calibrate: Annotated[
        Path | None, Option(metavar="DATA", help="A recording or a split, to round better.")
    ] = None,
    keep_sample: Annotated[
        bool, Option("--keep-sample", help="Store the first second of that data in the bundle.")
    ] = False,
    reading: options.Reading = options.AS_STATED,
    onnx: Annotated[Path | None, Option(help="Also write the whole float detector.")] = None,
    as_json: options.Json = False,
) -> None:
    """Quantize a checkpoint into a bundle.

    Example: eas-neuro export best_ckpt.pth --set input_size=256x320
    """
    from eas_neuro import export
    from eas_neuro.cli import summary
    from eas_neuro.cli.inputs import check_events
    from eas_neuro.runtime.exporting import default_output
    from eas_neuro.settings import parse_assignments

    check_events(calibrate, reading)
    output = output or default_output(checkpoint)
    verb = "Replaced" if output.exists() else "Wrote"
    bundle = export(
        checkpoint,
        output,
        bits=bits,
        recipe=recipe,
        settings=parse_assignments(assignments or ()),
        model_preset=model_preset,
        keep_sample=keep_sample,
        calibrate=calibrate,
        reading=reading,
        onnx=onnx,
    )
    if as_json:
        print_json({"bundle": str(output), **summary.as_json(bundle)})
        return
    summary.print_settings(bundle)
    if onnx:
        say(f"Wrote {onnx}.")
    say(f"{verb} {output}.")
    summary.print_sample(bundle)
    summary.print_stages(bundle)
