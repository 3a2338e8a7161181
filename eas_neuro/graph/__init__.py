"""A small, typed, integer description of the network, with no delays and no Lava in it."""

from eas_neuro.graph.ann import Ann, AnnLayer
from eas_neuro.graph.edges import Edge, GraphError
from eas_neuro.graph.graph import Graph
from eas_neuro.graph.nodes import (
    STAGES,
    Add,
    BinSum,
    Concat,
    Count,
    Encoder,
    Filter,
    Input,
    MaxPool,
    Neurons,
    Node,
    RealConv,
    Sampler,
    SpikingConv,
    Stage,
    Upsample,
)

__all__ = [
    "STAGES",
    "Add",
    "Ann",
    "AnnLayer",
    "BinSum",
    "Concat",
    "Count",
    "Edge",
    "Encoder",
    "Filter",
    "Graph",
    "GraphError",
    "Input",
    "MaxPool",
    "Neurons",
    "Node",
    "RealConv",
    "Sampler",
    "SpikingConv",
    "Stage",
    "Upsample",
]
