"""The interpreter accepts more than the compiler, which needs a process of its own but no GPU."""

import json
import os
import subprocess
import sys

import pytest

KERNELS = {
    *("neuron_layer", "integer_conv", "float_conv", "read_bins", "gather", "space_to_depth"),
    *("sampler_step", "find_extremes", "quantize", "decode_boxes"),
}
# For a block on compute capability 8.6, 8.9 and 12.0, which have the least.
SHARED_BYTES = 99 * 1024


def compile_examples():
    """Triton's own launch path, up to the launch, with a driver that only names the target."""
    from types import SimpleNamespace

    import numpy as np
    import random_graphs as parts
    import torch
    import triton
    from tiny_detector import float_conv, int8_conv
    from triton.backends.compiler import GPUTarget

    from eas_neuro import graph as op
    from eas_neuro.backends.cuda.program import GpuProgram
    from eas_neuro.events.letterbox import Letterbox

    rng, wide = np.random.default_rng(0), 128
    stack, hard = (parts.random_filter(rng, 2, 4, 5),), parts.random_hard_neurons(rng, 3, 99)
    cuba, small = parts.random_current_neurons(rng, 3, 99), parts.random_synapses(rng, 3, 3)
    sampler = op.QuantizedSampler(
        "sampler", "", ("bins",), stack, stack, None, 256, None, "avg", True, True, True, 2
    )
    stem = parts.random_filter(rng, 2, wide, 6, 2, 2)
    deep, thin = (
        parts.random_synapses(rng, wide, wide, 3),
        parts.random_synapses(rng, 1024, 3, 1, 64),
    )
    soft = parts.random_neurons(rng, wide, 99)
    nodes = (
        parts.fixed_input(2, 256, 256, 2),
        sampler,
        op.Layer("encoder", "", ("sampler",), (stem,), soft),
        op.Layer("deep", "", ("encoder",), (deep,), soft),
        op.Add("sum", "", ("encoder", "deep")),
        op.SpaceToDepth("held", "", ("sum",), 2),
        op.Layer("thin", "", ("held", "held"), (thin, thin), hard),
        op.Layer("cuba", "", ("thin",), (small,), cuba),
        op.TimeSum("count", "", ("sum",)),
    )
    graph = op.Graph(nodes, ("cuba", "count"), 2)
    head = (
        op.Dequantize("count", "", (), graph.edges["count"]),
        op.Conv("hidden", "", ("count",), int8_conv(rng, wide, wide, 3), "silu"),
        op.Conv("maps", "", ("hidden",), float_conv(rng, wide, 105)),
        op.DecodeBoxes("rows", "", ("maps",), (8,)),
    )
    program = GpuProgram(graph, graph.outputs, op.Graph(head, ("rows",), 2), torch.device("cpu"))
    reading = program.reading((2, 2, 24, 30), Letterbox((204, 256), (256, 256), "linear"))
    program.launches.append(reading)
    program._buffers.add(reading.views[0].buffer)
    for number in (80, 90):
        driver = SimpleNamespace(
            get_current_device=lambda n=number: n,
            get_current_stream=lambda _: 0,
            get_current_target=lambda n=number: GPUTarget("cuda", n, 32),
        )
        triton.runtime.driver.set_active(driver)
        for future in program.compile(2):
            kernel = future.result() if hasattr(future, "result") else future
            yield number, kernel.name, kernel.metadata.shared, kernel.asm["ptx"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("triton"))
    changes = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": cache}
    environment = os.environ | changes | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return json.loads(subprocess.check_output([sys.executable, __file__], env=environment))


@pytest.mark.parametrize(("target", "product"), [(80, "mma.sync"), (90, "wgmma.mma_async")])
def test_every_kernel_compiles_to_what_it_should(compiled, target, product):
    built = [(name, shared, ptx) for number, name, shared, ptx in compiled if number == target]
    assert {name for name, *_ in built} == KERNELS
    assert all(f".target sm_{target}" in ptx for *_, ptx in built)
    assert max(shared for _, shared, _ in built) <= SHARED_BYTES
    for name in ("neuron_layer", "integer_conv", "float_conv"):
        first = next(ptx for each, _, ptx in built if each == name)
        assert product in first and "s32.s8.s8" in first and "cp.async.cg" in first
    (resize,) = (ptx for name, _, ptx in built if name == "read_bins")
    # Only with .rn does ptxas promise not to fuse a product with a sum.
    assert "mul.rn.f32" in resize and "fma." not in resize and "mul.f32" not in resize


if __name__ == "__main__":
    print(json.dumps(list(compile_examples())))
