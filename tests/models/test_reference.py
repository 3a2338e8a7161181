"""The float model against what the authors' code computed."""

import json
from itertools import product

import numpy as np
import pytest
import torch

from eas_neuro.models import configure
from eas_neuro.models.checkpoint import load_checkpoint
from eas_neuro.models.eas_snn.weight_shapes import architecture_of
from eas_neuro.models.network import Network


@pytest.mark.parametrize(
    ("run", "window"),
    [
        *product(["spiking_backbone", "spiking_fpn", "spiking_head"], ["0/", "1/"]),
        ("spiking_stem", ""),
        ("event_sum", ""),
    ],
)
def test_every_layer_gives_the_golden_activity(shared, run, window):
    network = load_checkpoint(shared / "reference" / run / "best_ckpt.pth").network
    with np.load(shared / "reference" / run / "golden.npz") as file:
        golden = {key.removeprefix(window): file[key] for key in file if key.startswith(window)}
    trace = network.trace(golden.pop("bins"))
    np.testing.assert_allclose(trace["output"], golden.pop("output"), rtol=1e-3, atol=1e-4)
    if (stem := "backbone.backbone.stem") in golden:
        golden[network.layers[0].name] = golden.pop(stem)
    assert {x.name for x in network.layers if x.spiking and x.kind == "conv"} <= golden.keys()
    for name, expected in golden.items():
        found = np.broadcast_to(trace[name].transpose(0, 3, 1, 2), expected.shape)
        assert expected.any(), name
        np.testing.assert_allclose(found, expected.astype(float), atol=1e-4, err_msg=name)


@pytest.mark.parametrize("case", range(14))
def test_samplers_give_the_authors_outputs_and_gradients(shared, case):
    with np.load(shared / "reference" / "samplers.npz") as file:
        bins = torch.tensor(file["bins"], requires_grad=True)
        stored = {key.split("/", 1)[1]: file[key] for key in file if key.startswith(f"{case}/")}
    settings = configure(**json.loads(str(stored["settings"])))
    sampler = settings.changed(T=settings.Ts).input_module()
    prefix = "weights/embedding."
    sampler.load_state_dict(
        {key.removeprefix(prefix): torch.tensor(stored[key]) for key in stored if prefix in key}
    )
    slices = sampler(bins[:, None]).slices[:, 0]
    slices.square().sum().backward()
    assert stored["output"].any() and stored["bins_gradient"].any()
    np.testing.assert_allclose(slices.detach(), stored["output"], atol=1e-4)
    np.testing.assert_allclose(bins.grad, stored["bins_gradient"], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("use_spike", [False, True, "full_spike", "full_spike_v2"])
@pytest.mark.parametrize(("size", "depth", "width"), [("s", 0.33, 0.5), ("m", 0.67, 0.75)])
def test_keys_and_shapes_are_the_authors(shared, size, depth, width, use_spike):
    keys = json.loads((shared / "reference" / "keys.json").read_text())[f"{size}/{use_spike}"]
    settings = configure(depth=depth, width=width, use_spike=use_spike)
    with torch.device("meta"):
        state = Network(settings).state_dict()
    assert {key: list(value.shape) for key, value in state.items()} == keys
    assert architecture_of(state).items() <= (settings.values() | {"in_dim": 2}).items()
