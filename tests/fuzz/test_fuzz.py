"""Short runs of the libFuzzer targets. `make fuzz fuzz-plan FUZZ_SECONDS=N` makes long ones."""

import subprocess

import pytest
from harness import BUILD


@pytest.mark.slow
@pytest.mark.parametrize("target", ["fuzz", "fuzz-plan"])
def test_no_input_breaks_the_wire_or_the_reading_of_plans(target):
    done = subprocess.run(
        ["make", "-C", BUILD, target, "FUZZ_SECONDS=10"],
        capture_output=True,
        errors="replace",
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert "stat::number_of_executed_units" in done.stderr
