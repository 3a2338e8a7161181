import numpy as np
import pytest

from eas_neuro import graph as op
from eas_neuro.targets import loihi2 as chip
from eas_neuro.targets.loihi2.quantization import quantize_synapses

READS = 600


@pytest.mark.parametrize("steps", [1, 3, 5])
@pytest.mark.parametrize("decay", [0.3, 1.0])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "kinds",
    [
        "soft soft",
        "hard soft",
        "soft hard",
        "hard integrator",
        "delayed delayed",
        "cuba soft",
        "cuba cuba-integrator",
    ],
)
def test_no_input_can_overflow_a_quantized_layer(kinds, sign, decay, steps):
    """At the full 8 bits, these weights would add up to several times what the input holds."""
    rng = np.random.default_rng(0)
    nodes = [op.Input("x", "backbone", (), op.TensorType(steps, 1, 1, READS).counting(2))]
    for index, kind in enumerate(kinds.split()):
        sources = (nodes[-1].name,)
        fields = f"layer{index}", "backbone", sources, decay
        current = {"current_decay": 0.9 * kind.startswith("cuba")}
        node = op.Integrator(*fields, **current)
        if not kind.endswith("integrator"):
            node = op.LIF(*fields, reset=kind.replace("cuba", "hard"), **current)
        weights = sign * rng.uniform(0.01, 0.02, (READS, 1, 1, READS))
        conv = op.FloatConv(weights, sign * rng.uniform(0, 2, READS))
        inputs = [op.Graph(tuple(nodes), sources, steps).edges[sources[0]]]
        nodes.append(quantize_synapses(node, [conv], inputs, steps, 8).layer)
    graph = op.Graph(tuple(nodes), ("layer1",), steps)
    lowered = chip.lower(graph)
    assert not chip.overflows(lowered) and not chip.faults(graph, lowered)
    assert graph["layer0"].bounds([graph.edges["x"]]).max() > 32_767 / (steps + 1)
