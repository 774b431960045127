"""Limits on the memory of the server's processes."""

from harness import proc
from harness.build import SANITIZED


def assert_peak_below(pid, cap):
    # ASan keeps up to 256M of freed memory aside, and shadows the rest.
    peak = proc.memory(pid, "VmHWM")
    assert peak < (2 * cap + (400 << 20) if SANITIZED else cap), f"it reached {peak >> 20}M"
