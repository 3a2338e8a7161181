from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from eas_neuro.cli import options
from eas_neuro.cli.console import print_json, say, say_next


def command(
    checkpoint: Annotated[
        Path, Argument(metavar="SOURCE", help="A checkpoint, a .nir or .net file, or a bundle.")
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", help="A bundle, F.net, F.nir or F.onnx. Default: STEM.eas.h5 here."
        ),
    ] = None,
    bits: Annotated[
        int | None, Option(help="Bits of a chip weight, 2 to 8. Default: 8, or as fine-tuned.")
    ] = None,
    recipe: Annotated[str, Option(help="A quantization preset, or a TOML file.")] = "default",
    assignments: options.Assignments = None,
    model_preset: Annotated[
        str | None,
        Option(metavar="gen1|1mpx|n-caltech", help="Take unrecorded settings from this recipe."),
    ] = None,
    calibrate: Annotated[
        Path | None, Option(metavar="DATA", help="A recording or a split, to quantize better.")
    ] = None,
    keep_sample: Annotated[
        bool, Option("--keep-sample", help="Store the first second of that data in the bundle.")
    ] = False,
    reading: options.Reading = options.AS_STATED,
    onnx: Annotated[
        Path | None, Option(help="Also write the float model, with no batch axis.")
    ] = None,
    verbose: options.Details = False,
    as_json: options.Json = False,
) -> None:
    """Quantize a network into a bundle, or write it as netx, NIR or ONNX.

    Example: eas-neuro export best_ckpt.pth --set input_size=256x320
    """
    from eas_neuro import export
    from eas_neuro.api.exporting import default_output
    from eas_neuro.api.outputs import head_path, writes_bundle
    from eas_neuro.bundle.assumptions import taken_from
    from eas_neuro.cli import summary
    from eas_neuro.cli.inputs import check_events
    from eas_neuro.settings import PRESET_SOURCE, as_assignments, parse_assignments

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
    head, bundled = head_path(bundle, output), writes_bundle(output)
    if as_json:
        files = {"bundle" if bundled else "output": output, "head": head}
        print_json({key: str(x) for key, x in files.items() if x} | summary.as_json(bundle))
        return
    say(f"{verb} {output}." + (f" Its host head is {head}." if head else ""))
    if onnx:
        say(f"Wrote {onnx}.")
    if bundled:
        say(bundle.summary())
        summary.print_stages(bundle)
    if verbose:
        summary.print_details(bundle)
    elif values := taken_from(bundle, PRESET_SOURCE):
        say(f"\nTaken from {PRESET_SOURCE}: {as_assignments(values)}.")
    if bundled:
        say_next("report", "-m", output)
        if bundle.task.labels:
            say("Give it a labelled split too, such as DATA/val, to score the model.")
    else:
        say(f"\nNext: the manual's page on exports shows how to run a {output.suffix} file.")
