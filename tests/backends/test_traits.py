import subprocess
import sys

import pytest

from eas_neuro import backends
from eas_neuro.errors import BackendError, UserError

READ_TRAITS = """
import sys
from eas_neuro.backends import BACKENDS, backend_traits
print(*(name for name in BACKENDS if backend_traits(name).is_board))
print(*(name for name in BACKENDS if backend_traits(name).is_gpu))
print(*{"lava", "torch"} & sys.modules.keys())
"""


def test_traits_are_read_without_importing_lava_or_torch():
    printed = subprocess.check_output([sys.executable, "-c", READ_TRAITS], text=True)
    assert printed.splitlines() == ["loihi", "cuda", ""]


def test_an_unknown_backend_is_refused_with_the_likeliest_name():
    with pytest.raises(UserError, match="Did you mean 'chip-sim'"):
        backends.backend_traits("chipsim")


@pytest.mark.parametrize("name", ["sim", "chip-sim", "loihi"])
def test_without_lava_its_backends_are_refused(monkeypatch, name):
    monkeypatch.setattr(backends, "lava_installed", lambda: False)
    with pytest.raises(BackendError, match=f"The {name} backend needs Lava"):
        backends.find_backend(name)
