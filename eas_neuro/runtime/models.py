"""Opening a model, which is a bundle or a checkpoint, and starting it on a backend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from eas_neuro import assumptions
from eas_neuro.backends import Backend, Values, open_backend
from eas_neuro.bundle import Bundle, is_bundle, read_bundle
from eas_neuro.errors import UserError, unknown
from eas_neuro.graph import Input
from eas_neuro.runtime.ann import AnnRunner
from eas_neuro.runtime.floating import ROWS, FloatBackend, FloatModel
from eas_neuro.settings import canonical, resolve
from eas_neuro.workers import Workers

Model = Bundle | FloatModel

# The rest are compiled into the graph or the ANN part.
ADJUSTABLE = ("Tm", "Tl", "window", "data_name", "sensor", "test_conf", "nmsthre", "class_names")


def open_model(
    model: Model | str | PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Model:
    """Read a bundle or a checkpoint, and change the settings in `overrides`."""
    opened = _opened(model, overrides)
    assumptions.warn(opened)
    return opened


def _opened(model: Model | str | PathLike[str], overrides: Mapping[str, Any] | None) -> Model:
    if isinstance(model, Bundle):
        return _adjusted(model, overrides) if overrides else model
    if isinstance(model, FloatModel):
        if overrides:
            raise UserError("Give a checkpoint's settings when you open it, not afterwards.")
        return model
    if not (path := Path(model)).is_file():
        raise UserError(f"There is no file {path}. A model is a bundle or a checkpoint.")
    if is_bundle(path):
        return _opened(read_bundle(path), overrides)
    from eas_neuro.frontends.eas_snn.model import (
        load_checkpoint,  # Running a bundle must not import torch.
    )

    return FloatModel(load_checkpoint(path, overrides or {}))


def start(
    model: Model, backend: str, watch: Sequence[str], workers: Workers
) -> tuple[Backend, Callable[[Values], NDArray]]:
    """The running backend, and the function from its values to the detector's rows."""
    for name in watch:
        if name not in model.graph.edges:
            raise unknown("value in the graph named", name, model.graph.edges)
    if isinstance(model, Bundle):
        rows = AnnRunner(model.ann)
        return open_backend(backend, model.graph, watch, workers), rows
    if backend != "cpu":
        raise UserError(
            f"A checkpoint runs in float on cpu only. Export it to run it on {backend}."
        )
    return FloatBackend(model, watch, workers), itemgetter(ROWS)


def _adjusted(bundle: Bundle, overrides: Mapping[str, Any]) -> Bundle:
    stored, given = bundle.settings.model_dump(), canonical(overrides)
    settings, _ = resolve({"--set": given, "the bundle": stored})
    for name, value in settings.model_dump().items():
        if name not in ADJUSTABLE and value != stored[name]:
            raise UserError(f"{name} is compiled into the bundle. To change it, export again.")
    nodes = [
        replace(n, bins=settings.Tm) if isinstance(n, Input) else n for n in bundle.graph.nodes
    ]
    sources = {**bundle.sources, **dict.fromkeys(given, "--set")}
    graph = replace(bundle.graph, nodes=tuple(nodes))
    return replace(bundle, graph=graph, settings=settings, sources=sources)
