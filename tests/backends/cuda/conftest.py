"""These tests run on the GPU where there is one, and otherwise in Triton's interpreter."""

from dataclasses import replace

import pytest
import torch


def pytest_runtest_setup(item):
    pytest.importorskip("triton")
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def overflow_checks(request, monkeypatch):
    """The interpreter spends half its time seeking int32 overflow, and by default ignores it."""
    from triton.runtime.interpreter import interpreter_builder

    wanted = request.node.get_closest_marker("overflow") is not None
    options = replace(interpreter_builder.options, sanitize_overflow=wanted, debug=wanted)
    monkeypatch.setattr(interpreter_builder, "options", options)
