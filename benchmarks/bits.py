"""Measure mAP and energy against the width of the chip's weights, with and without fine-tuning.

    python benchmarks/bits.py CHECKPOINT DATA RUNS_FOLDER --steps 400 --set flip_prob=0

It trains on DATA/train and scores each bundle on DATA/test. Run it again to resume.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from eas_neuro import Bundle, export
from eas_neuro.api.profiling import profile
from eas_neuro.evaluation import evaluate
from eas_neuro.events import open_split
from eas_neuro.settings import parse_assignments
from eas_neuro.training.loop import train
from eas_neuro.training.plan import make_plan
from eas_neuro.training.process_group import join

BITS = (8, 4, 3, 2)
PENALIZED_BITS, PENALTY = 4, 10
ENERGY_MODEL = ("paper", "int8-memory", "loihi")


def bundles(arguments: argparse.Namespace) -> Iterator[tuple[int, str, Bundle]]:
    def tuned(bits: int, penalty: float) -> Bundle:
        recipe = {"bits": bits, "spike_penalty": penalty, "steps": arguments.steps}
        overrides = recipe | {"validations": 1} | parse_assignments(arguments.set)
        plan = make_plan(arguments.data, "tiny", overrides, arguments.checkpoint)
        with join() as group:
            return export(train(plan, arguments.runs / f"{bits}-{penalty}", group).checkpoint)

    for bits in BITS:
        yield bits, "no", export(arguments.checkpoint, bits=bits)
        yield bits, "yes", tuned(bits, 0)
        if bits == PENALIZED_BITS:
            yield bits, f"yes, with `--spike-penalty {PENALTY}`", tuned(bits, PENALTY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("checkpoint", "data", "runs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    test = open_split(arguments.data / "test")
    columns = [
        "Bits",
        "Fine-tuned",
        "mAP",
        "mAP50",
        "AC (M)",
        *(f"mJ, `{p}`" for p in ENERGY_MODEL),
    ]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for bits, tuning, bundle in bundles(arguments):
        scores, used = evaluate(bundle, test), profile(bundle, test.frames(bundle.input))
        energies = " | ".join(f"{used.estimates[name].energy_mj.mean:.3f}" for name in ENERGY_MODEL)
        additions = used.total.counts["ac"].mean
        figures = f"{scores.map:.3f} | {scores.map50:.3f} | {additions / 1e6:.1f}"
        print(f"| {bits} | {tuning} | {figures} | {energies} |", flush=True)


if __name__ == "__main__":
    main()
