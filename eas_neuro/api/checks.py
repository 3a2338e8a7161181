"""`fit` and `verify`, for a model or its path."""

from collections.abc import Iterable
from itertools import dropwhile, islice
from os import PathLike
from pathlib import Path

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.api import verification
from eas_neuro.api.verification import Verification
from eas_neuro.bundle import Model
from eas_neuro.errors import UserError
from eas_neuro.runtime.inputs import Events, Track, open_data, untracked
from eas_neuro.runtime.models import open_model
from eas_neuro.targets.loihi2.fit import Fit
from eas_neuro.targets.loihi2.fit import fit as fit_graph
from eas_neuro.workers import DEFAULT_THREADS

FilePath = str | PathLike[str]


def fit(model: Model | FilePath, board: FilePath = defaults.BOARD) -> Fit:
    """Check a model against a packaged board, or one in a TOML file."""
    return fit_graph(open_model(model).graph, str(board))


def verify(
    model: Model | FilePath,
    events: Events = None,
    backend: str = "sim",
    *,
    windows: int = 3,
    checkpoint: FilePath | None = None,
    every: float = defaults.EVERY_MS,
    threads: int | None = None,
    track: Track = untracked,
) -> Verification:
    """Compare a bundle on `backend` with `cpu`, and with the float `checkpoint` if one is given.

    It takes so many `windows`, from the first that holds events. `events` are by default the
    bundle's sample.
    """
    bundle = open_model(model)
    if not bundle.quantized:
        raise UserError("verify takes a bundle. Export this, and give it as the checkpoint too.")
    if windows < 1:
        raise UserError(f"verify needs at least one window, not {windows}.")
    source = verification.source_checkpoint(bundle, Path(checkpoint)) if checkpoint else None
    data = open_data(bundle, events)
    count = min(windows, data.frame_count(bundle.input, every))

    def bins() -> Iterable[NDArray]:
        frames = dropwhile(lambda frame: frame.silent, data.frames(bundle.input, every))
        return track((frame.bins() for frame in islice(frames, windows)), count)

    threads = DEFAULT_THREADS if threads is None else threads
    result = verification.verify(bundle.graph, bins(), backend, threads)
    result.synthetic = events is None and bundle.sample.synthetic
    if source:
        result.given_float, result.chained = (
            verification.float_disagreement(bundle.graph, source.network, bins(), chained)
            for chained in (False, True)
        )
    return result
