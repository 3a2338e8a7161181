import pytest
import torch

from eas_neuro.training.process_group import ProcessGroup
from eas_neuro.training.simulator import write_data_set


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "shapes"
    write_data_set(folder, {"train": 3, "val": 2}, seconds=0.2, seed=0)
    return folder


@pytest.fixture
def quick():
    """Overrides for a run that takes a second."""
    network = {"width": 0.0625, "input_size": "64x64"}
    return network | {"batch_size": 2, "steps": 4, "validations": 2, "bfloat16": False}


@pytest.fixture
def alone():
    return ProcessGroup(torch.device("cpu"))
