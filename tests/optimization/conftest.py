import pytest

from eas_neuro import export
from eas_neuro.runtime.demo import DEMO_CHECKPOINT


@pytest.fixture(scope="session")
def teacher(tmp_path_factory):
    path = tmp_path_factory.mktemp("teacher") / "teacher.eas.h5"
    export(DEMO_CHECKPOINT, path)
    return path
