import pytest


@pytest.fixture
def quick():
    """Overrides for a run that takes a second."""
    network = {"width": 0.0625, "input_size": "64x64"}
    return network | {"batch_size": 2, "steps": 4, "validations": 2, "bfloat16": False}
