import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from eas_neuro import defaults
from eas_neuro.cli.console import notice, print_result, print_table, say


def command(
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for the bundles, the page and the clip.")
    ] = Path("eas-neuro-demo"),
) -> None:
    """Run the packaged model in Lava, and compare it with its one-chip student.

    Example: eas-neuro demo
    """
    from eas_neuro.api.checks import verify
    from eas_neuro.backends import lava_installed
    from eas_neuro.bundle import write_bundle
    from eas_neuro.cli import summary
    from eas_neuro.cli.inputs import Inputs
    from eas_neuro.cli.running import run_model
    from eas_neuro.events import open_split
    from eas_neuro.report.page import make_report
    from eas_neuro.runtime.demo import DEMO_FOLDER, DEMO_STUDENT, export_demo, score_demo

    output.mkdir(parents=True, exist_ok=True)
    names = "demo.eas.h5", "student.eas.h5", "report.html", "clip.gif"
    model, optimized, page, clip = (output / name for name in names)
    backend = "sim" if (has_lava := lava_installed()) else "cpu"
    if not has_lava:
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
    print_result(run_model(inputs, backend, defaults.EVERY_MS, None, output=None, video=clip))
    say(f"mAP {scores.map:.3f} and mAP50 {scores.map50:.3f} (COCO) on this simulated clip.\n")

    say("3. Comparing it with the student that `eas-neuro optimize` trained from it.\n")
    student, labelled = export_demo(DEMO_STUDENT), open_split(DEMO_FOLDER)
    write_bundle(student, optimized)
    paths, board = (model, optimized), defaults.STUDENT_BOARD
    report = make_report(
        student, labelled, baseline=bundle, names=paths, synthetic=True, board=board
    )
    report.save(page)
    say(report.verdict())
    print_table(*report.side_by_side())
    if has_lava:
        say("\n4. Running the student's chip graph under Lava's models of Loihi 2.\n")
        verification = verify(student, backend="chip-sim")
        say(verification.summary())
        if not verification.passed:
            raise typer.Exit(1)

    chosen = shlex.quote(str(optimized))
    say(f"\nOpen {page} and {clip} to see it work. Then try:")
    say(f"  eas-neuro profile-energy -m {chosen}")
    say(f"  eas-neuro export {chosen} -o student.net")
    say("  eas-neuro optimize YOUR_CHECKPOINT.pth YOUR_DATA -o run")
