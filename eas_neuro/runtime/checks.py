"""`fit` and `verify`, for a model or its path."""

from collections.abc import Callable, Iterable
from itertools import dropwhile, islice
from os import PathLike
from pathlib import Path

from numpy.typing import NDArray

from eas_neuro import defaults
from eas_neuro.bundle import Bundle
from eas_neuro.errors import UserError
from eas_neuro.runtime import verification
from eas_neuro.runtime.inputs import Data, open_data
from eas_neuro.runtime.models import Model, open_model
from eas_neuro.runtime.verification import Verification
from eas_neuro.targets.loihi2.fit import Fit
from eas_neuro.targets.loihi2.fit import fit as fit_graph

FilePath = str | PathLike[str]
Track = Callable[[Iterable[NDArray], str], Iterable[NDArray]]


def fit(model: Model | FilePath, board: FilePath = defaults.BOARD) -> Fit:
    """Check a model against a packaged board, or one in a TOML file."""
    return fit_graph(open_model(model).graph, str(board))


def verify(
    model: Model | FilePath,
    events: Data | FilePath | NDArray | None = None,
    backend: str = "sim",
    *,
    windows: int = 3,
    checkpoint: FilePath | None = None,
    every: float = defaults.EVERY_MS,
    track: Track = lambda items, _: items,
) -> Verification:
    """Compare a bundle on `backend` with `cpu`, and with the float `checkpoint` if one is given.

    It takes so many `windows`, from the first that holds events. `events` may also be a batch as
    `Session` takes it, and is by default the bundle's sample. `track` can show the progress.
    """
    bundle = open_model(model)
    if not isinstance(bundle, Bundle):
        raise UserError("verify takes a bundle. Export this, and give it as the checkpoint too.")
    if windows < 1:
        raise UserError(f"verify needs at least one window, not {windows}.")
    network = verification.source_network(bundle, Path(checkpoint)) if checkpoint else None
    data = open_data(bundle, events)

    def bins(activity: str) -> Iterable[NDArray]:
        frames = dropwhile(lambda frame: frame.silent, data.frames(bundle.settings, every))
        return track((frame.bins() for frame in islice(frames, windows)), activity)

    result = verification.verify(bundle.graph, bins("Comparing with cpu"), backend)
    if network is not None:
        result.given_float, result.chained = (
            verification.float_disagreement(bundle.graph, network, bins("Comparing with float"), c)
            for c in (False, True)
        )
    return result
