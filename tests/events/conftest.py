import logging

import pytest


@pytest.fixture
def notices(caplog):
    """What the command line would print as notices, in `.text`."""
    caplog.set_level(logging.INFO, "eas_neuro")
    return caplog
