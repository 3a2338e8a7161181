"""How far quantization moves a model: mAP, and the spikes that differ from float."""

import argparse
from pathlib import Path

from eas_neuro import export
from eas_neuro.api.verification import float_disagreement
from eas_neuro.compiler.calibration import spread_bins
from eas_neuro.evaluation import evaluate
from eas_neuro.events import open_split
from eas_neuro.models.checkpoint import load_checkpoint

COMPARED_WINDOWS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with `train` and `test` splits")
    parser.add_argument("checkpoints", type=Path, nargs="+")
    arguments = parser.parse_args()
    train, test = (open_split(arguments.data / name) for name in ("train", "test"))
    print("| Run | Weights | mAP | Wrong spikes, each layer alone | Layers feeding each other |")
    print("| --- | --- | --- | --- | --- |")
    for path in arguments.checkpoints:
        checkpoint, run = load_checkpoint(path), f"`{path.parent.name}`"
        print(f"| {run} | float | {evaluate(path, test).map:.3f} | | |")
        windows = list(spread_bins(test, checkpoint.config.input, COMPARED_WINDOWS))
        for bits, calibrate in ((8, None), (8, train), (4, None), (4, train)):
            bundle = export(path, bits=bits, calibrate=calibrate)
            cells = [f"{bits} bits{', calibrated' if calibrate else ''}"]
            cells.append(f"{evaluate(bundle, test).map:.3f}")
            for chained in (False, True):
                layers = float_disagreement(bundle.graph, checkpoint.network, windows, chained)
                spikes, wrong = map(sum, zip(*layers.values(), strict=True))
                cells.append(f"{wrong / spikes:.{0 if chained else 2}%}")
            print(f"| | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
