"""The intermediate representation. Front ends give float graphs; backends run integer ones."""

from eas_neuro.errors import GraphError
from eas_neuro.graph.cost import ConvShape, Cost, FanOut
from eas_neuro.graph.floating import (
    Activate,
    Affine,
    Conv,
    DecodeBoxes,
    Dequantize,
    Flatten,
    FloatConv,
    Int8Conv,
    LastStep,
)
from eas_neuro.graph.geometry import Connection, Geometry
from eas_neuro.graph.graph import Graph
from eas_neuro.graph.host_ops import Elementwise, Gather, Potential
from eas_neuro.graph.integer import (
    Accumulator,
    HardLIF,
    Layer,
    Neurons,
    QuantizedConv,
    SoftLIF,
    Synapses,
)
from eas_neuro.graph.neurons import LIF, Integrator, Neuron
from eas_neuro.graph.node import Node
from eas_neuro.graph.sampler import QuantizedSampler, Sampler
from eas_neuro.graph.structure import Add, Concat, Input, Pool, SpaceToDepth, TimeSum, Upsample
from eas_neuro.graph.tensor_type import TensorType

__all__ = [
    "LIF",
    "Accumulator",
    "Activate",
    "Add",
    "Affine",
    "Concat",
    "Connection",
    "Conv",
    "ConvShape",
    "Cost",
    "DecodeBoxes",
    "Dequantize",
    "Elementwise",
    "FanOut",
    "Flatten",
    "FloatConv",
    "Gather",
    "Geometry",
    "Graph",
    "GraphError",
    "HardLIF",
    "Input",
    "Int8Conv",
    "Integrator",
    "LastStep",
    "Layer",
    "Neuron",
    "Neurons",
    "Node",
    "Pool",
    "Potential",
    "QuantizedConv",
    "QuantizedSampler",
    "Sampler",
    "SoftLIF",
    "SpaceToDepth",
    "Synapses",
    "TensorType",
    "TimeSum",
    "Upsample",
]  # fmt: skip
