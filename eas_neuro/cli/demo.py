import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from eas_neuro import defaults
from eas_neuro.cli.console import notice, print_result, say


def command(
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for the bundle, the page and the clip.")
    ] = Path("eas-neuro-demo"),
) -> None:
    """Export the packaged model, run it in Lava, and estimate its energy.

    Example: eas-neuro demo
    """
    from eas_neuro.backends import lava_installed
    from eas_neuro.bundle import write_bundle
    from eas_neuro.cli import summary
    from eas_neuro.cli.detecting import detect
    from eas_neuro.cli.inputs import Inputs
    from eas_neuro.report.page import write_report
    from eas_neuro.runtime.demo import export_demo, score_demo

    output.mkdir(parents=True, exist_ok=True)
    model, page, clip = (output / name for name in ("demo.eas.h5", "report.html", "clip.gif"))
    backend = "sim" if lava_installed() else "cpu"
    if backend == "cpu":
        notice(
            "Lava is not installed, as it needs Python 3.10. The demo uses cpu: the same spikes."
        )

    say("1. Exporting a small EAS-SNN that was trained on simulated scenes.")
    bundle = export_demo()
    write_bundle(bundle, model)
    summary.print_stages(bundle)

    say(f"2. Running it on {backend}. The first run compiles the kernels.\n")
    scores = score_demo(bundle, backend)
    inputs = Inputs(bundle, model, bundle.sample.recording(), synthetic=True)
    print_result(detect(inputs, backend, defaults.EVERY_MS, None, output=None, video=clip))
    say(f"mAP {scores.map:.3f} and mAP50 {scores.map50:.3f} (COCO) on this simulated clip.\n")

    say("3. Estimating its energy.\n")
    profile = write_report(page, bundle, inputs.source, synthetic=True)
    say(profile.summary())
    say("The ANN has no sampler, and in a model this narrow the sampler does most of the work.")

    chosen = f"-m {shlex.quote(str(model))}"
    say(f"\nOpen {page} and {clip} to see it work. Then try:")
    say(f"  eas-neuro profile-energy {chosen}")
    say(f"  eas-neuro fit {chosen} --board kapoho-point")
    if backend == "sim":
        say(f"  eas-neuro verify {chosen} --backend chip-sim --windows 1")
    say("  eas-neuro export YOUR_CHECKPOINT.pth")
