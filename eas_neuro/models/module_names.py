"""Grouping a model's layers into its modules, for a diagram in which layers would be too many."""

from eas_neuro.display import short_name
from eas_neuro.graph import Graph


def module_name(layer: str, host: Graph) -> str:
    """The name of the module that holds a layer. A layer of an imported network is its own."""
    parts = short_name(layer).split(".")
    # A head whose stems are summed top-down runs them all before its towers.
    if parts[:2] == ["head", "stems"] and any(x.startswith("head.sums.") for x in host.edges):
        return f"lateral {parts[2]}"
    if parts[0] == "head" and len(parts) > 2:
        return f"{'predictors' if parts[1].endswith('_preds') else 'head'} {parts[2]}"
    if not layer.startswith("backbone."):
        return layer
    return ".".join(parts[: 2 if parts[0].startswith("dark") else 1])
