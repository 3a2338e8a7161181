"""What only SpikingJelly 2 has. The other tests of modules run with either release."""

import numpy as np
import pytest
import torch
from jelly_networks import Net, layer, multi_step, neuron, run, spikes

from eas_neuro import Session, UserError, export

pytestmark = pytest.mark.skipif(
    not hasattr(neuron, "NonSpikingLIFNode"), reason="SpikingJelly 2 needs Python 3.11"
)
X = spikes(5, 3, 20)


def network(last):
    torch.manual_seed(0)
    body = multi_step(layer.Linear(20, 30), neuron.IFNode(0.3), layer.Linear(30, 4))
    return Net(lambda m, x: m.last(m.body(x)), body=body, last=last)


@pytest.mark.parametrize("decode", [None, "mean-mem", "max-mem", "last_mem"])
@pytest.mark.parametrize("kind", ["NonSpikingIFNode", "NonSpikingLIFNode"])
def test_a_non_spiking_node_is_an_integrator(kind, decode):
    module = network(getattr(neuron, kind)(decode=decode))
    y = run(module, X)[0]
    expected = np.array(y if decode else torch.stack(y))
    with Session(export(module, example=X)) as session:
        found = np.array(session(X))
    assert found.shape == expected.shape and expected.std() > 0.05
    assert np.abs(found - expected).mean() < 0.1 * expected.std()


def test_integer_spikes_are_refused_by_name():
    with pytest.raises(UserError, match=r"last \(ILIFNode\).* several spikes"):
        export(network(multi_step(neuron.ILIFNode())), example=X)
