"""The whole float detector as one ONNX model, unrolled in time."""

import numpy as np
from scipy.special import expit

from eas_neuro.compiler.folding import Weights
from eas_neuro.compiler.onnx_layers import LayerWriter
from eas_neuro.frontends.eas_snn.architecture import SLICES, layers, sampler_module, sampler_stacks
from eas_neuro.settings import Settings


def build_detector(weights: Weights, settings: Settings) -> bytes:
    """A model from `bins`, float32 [Tm, channels, rows, columns], to the `rows` of `Ann`."""
    writer = LayerWriter(weights, settings)
    bins = writer.input("bins", (settings.Tm, settings.in_dim, *settings.input_size), np.float32)
    return writer.detect(layers(settings), {SLICES: write_slices(writer, bins)})


def write_slices(writer: LayerWriter, bins: str) -> str:
    """The slices that the detector reads."""
    settings = writer.settings
    if settings.embedding == "count":
        slices = writer.op("ReduceSum", bins, writer.integers(0))
    else:
        slices = _sample(writer, bins)
    return writer.normalize(slices, f"{SLICES}.1") if settings.norm else slices


def _stack(writer: LayerWriter, x: str, modules: list[str]) -> str:
    for index, module in enumerate(modules):
        weight, bias = (writer.weights[f"{module}.{key}"] for key in ("weight", "bias"))
        x = writer.conv(writer.op("Relu", x) if index else x, weight, bias)
    return x


def _sample(writer: LayerWriter, bins: str) -> str:
    """The float form of `graph.Sampler`."""
    settings, op, channels = writer.settings, writer.op, writer.settings.in_dim
    input_stack, spike_stack = sampler_stacks(settings)
    inputs = _stack(writer, bins, input_stack)
    zeros = op("ConstantOfShape", writer.integers(1, channels, *settings.input_size))
    potential = spike = total = age = written = zeros
    slices = [zeros] * settings.slices
    for step in reversed(range(settings.Tm)):
        current = writer.cut(inputs, 0, step, step + 1)
        if spike_stack:
            drive = op("Add", current, _stack(writer, spike, spike_stack))
            gate = op("Sigmoid", writer.cut(drive, 1, 0, channels))
            current = writer.cut(drive, 1, channels, 2 * channels)
        else:
            gate = writer.constant(expit(writer.weights[f"{sampler_module(settings)}.cell.decay"]))
        potential = op("Add", op("Mul", gate, potential), current)
        total, age = op("Add", total, potential), op("Add", age, 1)
        fired = op("Greater", potential, settings.thresh)
        spike = writer.to_float(fired)
        after = op("Sub", potential, settings.thresh) if settings.reset is None else settings.reset
        potential = op("Where", fired, after, potential)
        reading = {"sum": total, "avg": op("Div", total, age), "last": potential}[settings.readout]
        if settings.embedding != "arsnn":
            slices = [reading]
            continue
        for index, kept in enumerate(slices):
            writes = op("Equal", written, index)
            if step or settings.write_zero:
                writes = op("And", writes, fired)
            slices[index] = op("Where", writes, reading, kept)
        written = op("Add", written, spike)
        total, age = op("Where", fired, 0, total), op("Where", fired, 0, age)
    result = op("Concat", *slices, axis=0)
    return op("Relu", result) if settings.abs and settings.embedding != "snn" else result
