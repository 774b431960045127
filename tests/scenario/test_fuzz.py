"""A short run of the libFuzzer target. `make fuzz FUZZ_SECONDS=N` makes a long one."""

import subprocess

import pytest
from harness import BUILD


@pytest.mark.slow
def test_no_input_breaks_the_scanner_the_envelope_or_json():
    done = subprocess.run(
        ["make", "-C", BUILD, "fuzz", "FUZZ_SECONDS=10"],
        capture_output=True,
        errors="replace",
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert "stat::number_of_executed_units" in done.stderr
