"""The default number of workers follows a container's share of a large host."""

import pytest
from harness import SANITIZED, compile_module
from harness.system import require_mount_namespace

pytestmark = pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")

# With the default's floor of two, a real CPU set could show nothing on a small machine.
FIVE_CPUS = """
#include <sched.h>

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set)
{
    CPU_ZERO_S(size, set);
    for (int cpu = 0; cpu < 5; cpu++)
        CPU_SET_S(cpu, size, set);
    return 0;
}
"""

# In a mount namespace of its own, and in the files of both versions of cgroups.
WITH_QUOTA = """
mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && echo "$0 100000" > cpu.max || exit
for name in cpu cpu,cpuacct; do
    mkdir $name && echo "$0" > $name/cpu.cfs_quota_us && echo 100000 > $name/cpu.cfs_period_us
done
cd / && exec "$@"
"""


@pytest.mark.parametrize(("quota_us", "workers"), [(900_000, 5), (250_000, 3), (50_000, 2)])
def test_the_lesser_of_the_cpu_set_and_the_quota_decides(serve, folder, quota_us, workers):
    require_mount_namespace()
    library = compile_module(FIVE_CPUS, folder / "cpus.so")
    prefix = ["unshare", "--mount", "sh", "-c", WITH_QUOTA, quota_us]
    pool = serve("--module", "test", prefix=prefix, env={"LD_PRELOAD": library})
    assert len(pool.workers()) == workers
    assert pool.log_lines(f"starting {workers} workers")
