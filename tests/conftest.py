import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).parents[2] / "shared"
REFERENCE_RUNS = ("spiking_backbone", "spiking_fpn", "spiking_head")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference material in ../shared")
    return SHARED


@pytest.fixture(scope="session", params=REFERENCE_RUNS)
def reference_run(request, shared):
    return shared / "reference" / request.param


@pytest.fixture(scope="session")
def digits(shared, tmp_path_factory):
    """The digit scenes on which the reference runs were scored."""
    folder = tmp_path_factory.mktemp("digits")
    subprocess.run([sys.executable, shared / "digits" / "make_scenes.py", folder], check=True)
    return folder
