"""Opening a model, which is a bundle or a checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from eas_neuro import assumptions
from eas_neuro.api.outputs import NETWORK_SUFFIXES
from eas_neuro.bundle import Bundle, is_bundle, read_bundle
from eas_neuro.errors import UserError
from eas_neuro.graph import Graph, Input, Sampler, TimeSum
from eas_neuro.runtime.floating import FloatModel
from eas_neuro.settings import canonical, resolve

Model = Bundle | FloatModel

# The rest are compiled into the graphs.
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
    if path.suffix.lower() in NETWORK_SUFFIXES:
        raise UserError(f"{path} is not a bundle or a checkpoint. `eas-neuro export` converts it.")
    from eas_neuro.frontends.eas_snn.model import (
        load_checkpoint,  # Running a bundle must not import torch.
    )

    return FloatModel(load_checkpoint(path, overrides or {}))


def running_graph(model: Model) -> Graph:
    """The graph whose values a backend gives. A checkpoint's is float, and needs no compiling."""
    return model.graph if isinstance(model, Bundle) else model.float_graph


def require_boxes(model: Model) -> None:
    if not model.settings.detects:
        raise UserError(
            f"{model.checkpoint_name} gives arrays, not boxes. `eas-neuro run -o F.npy` writes "
            "them, and in Python a Session gives them."
        )


def shared_classes(a: Model, b: Model) -> tuple[str, ...]:
    require_boxes(a)
    require_boxes(b)
    ours, theirs = a.settings, b.settings
    named = ours.class_names and theirs.class_names
    if ours.num_classes != theirs.num_classes or (named and ours.labels != theirs.labels):
        raise UserError(
            f"The models have different classes: {', '.join(ours.labels):.100} against "
            f"{', '.join(theirs.labels):.100}."
        )
    return ours.class_names or theirs.labels


def _adjusted(bundle: Bundle, overrides: Mapping[str, Any]) -> Bundle:
    stored, given = bundle.settings.model_dump(), canonical(overrides)
    settings, _ = resolve({"--set": given, "the bundle": stored})
    # Only a sampler, or a sum over the bins, can take another number of them.
    sums = all(
        isinstance(node, Sampler | TimeSum)
        for node in bundle.graph.nodes
        if bundle.graph.input.name in node.sources
    )
    adjustable = [
        name for name in ADJUSTABLE if name in settings.relevant and (sums or name != "Tm")
    ]
    for name, value in settings.model_dump().items():
        if name not in adjustable and value != stored[name]:
            raise UserError(f"{name} is compiled into the bundle. To change it, export again.")
    nodes = [
        replace(n, edge=replace(n.edge, steps=settings.Tm)) if isinstance(n, Input) else n
        for n in bundle.graph.nodes
    ]
    sources = {**bundle.sources, **dict.fromkeys(given, "--set")}
    graph = replace(bundle.graph, nodes=tuple(nodes))
    return replace(bundle, graph=graph, settings=settings, sources=sources)
