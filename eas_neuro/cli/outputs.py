"""Running a network that gives no boxes, to a file of each window's output."""

import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from eas_neuro.cli.console import notice, print_json, say, track
from eas_neuro.cli.inputs import Inputs
from eas_neuro.display import counted
from eas_neuro.errors import UserError
from eas_neuro.files import replacing
from eas_neuro.runtime.detector import Detector


def run_to_array(
    inputs: Inputs,
    backend: str,
    every_ms: float,
    threads: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    """The file's first axis is the window. Several outputs are its fields `output0` and so on."""
    if output and output.suffix.lower() != ".npy":
        raise UserError(f"This network gives arrays, so {output} must end in .npy.")
    settings, source = inputs.model.settings, inputs.source
    total, stored, shapes = source.frame_count(settings, every_ms), None, []
    with ExitStack() as stack:
        detector = stack.enter_context(Detector(inputs.model, backend, threads=threads))
        start = time.perf_counter()
        results = track(detector.process(source.frames(settings, every_ms)), "Running", total)
        for index, outputs in enumerate(result.outputs for result in results):
            shapes = [y.shape for y in outputs]
            if output and stored is None:
                fields = np.dtype([(f"output{n}", "f4", shape) for n, shape in enumerate(shapes)])
                layout = (fields, (total,)) if outputs[1:] else ("f4", (total, *shapes[0]))
                draft = stack.enter_context(replacing(output))
                stored = np.lib.format.open_memmap(draft, "w+", *layout)
                stack.callback(stored.flush)
            if stored is not None:
                stored[index] = outputs if outputs[1:] else outputs[0]
        ms = 1000 * (time.perf_counter() - start) / max(total, 1)
    if as_json:
        facts = {"backend": backend, "synthetic": inputs.synthetic, "outputs": shapes}
        print_json({"windows": total, "boxes": 0, "ms_per_window": ms} | facts)
        return
    sizes = " and ".join(str(list(shape)) for shape in shapes)
    say(f"Each of {counted(total, 'window')} of {source.name} gives an array of {sizes}.")
    say(f"A window took {ms:.1f} ms on {backend}.")
    notice(f"Wrote {output}." if output else "To save the arrays, give -o F.npy.")
