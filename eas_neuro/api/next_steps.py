"""The command that takes a model nearer to a board, as the report and `verify` advise it."""

from pathlib import PurePath

from eas_neuro.bundle import Model
from eas_neuro.errors import UserError


def netx_command(model: Model, path: str) -> list[str] | None:
    """The arguments that write the bundle at `path` as netx, or None if netx cannot hold it."""
    from eas_neuro.exporters.netx import netx_file  # ONNX is slow to import.

    try:
        netx_file(model.exported)
    except UserError:
        return None
    return ["export", path, "-o", PurePath(path).name.partition(".")[0] + ".net"]


def optimize_command(model: Model, path: str, data: str = "DATA") -> list[str] | None:
    """The arguments that train a one-chip student in its place, or None if it has no classes."""
    if not model.task.labels:
        return None
    # An imported network cannot teach, but its labelled data can.
    teacher = [] if model.provenance.own_axes else [path]
    return ["optimize", *teacher, data, "-o", "run"]
