import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest


def run_kernel_tests(**environment):
    tests = [Path(__file__).with_name(name) for name in ("test_kernels.py", "test_head.py")]
    command = [sys.executable, "-m", "pytest", "-qx", "-n0", "-pno:cacheprovider", *tests]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("cpu", ["generic", "haswell"])
def test_kernels_are_exact_on_narrower_vectors(cpu, tmp_path):
    has_avx2 = platform.system() == "Linux" and "avx2" in Path("/proc/cpuinfo").read_text()
    if cpu == "haswell" and not has_avx2:
        pytest.skip("needs a CPU with AVX2")
    # Without an empty list of features, Numba would add this machine's own.
    run_kernel_tests(NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES="", NUMBA_CACHE_DIR=str(tmp_path))


def test_a_command_runs_where_no_cache_can_be_written(small):
    only_a_folder_that_is_not_given = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "",
    }
    command = [sys.executable, "-m", "eas_neuro", "profile-energy", "clip_td.dat", "--json"]
    environment = os.environ | only_a_folder_that_is_not_given
    printed = subprocess.check_output(command, cwd=small, env=environment)
    assert json.loads(printed)["stages"]["fpn"]["ac"] > 0
