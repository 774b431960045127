"""Whether libmwpool, the router and a worker grow over a million calls and many connections."""

import json
import os
import subprocess
import time

from rig import BUILD, Rig, heading, memory_kib, show


def run() -> None:
    heading("Growth over calls and connections through libmwpool")
    with Rig() as rig:
        pool = rig.pool("--workers", 1)
        pids = {"router": pool.status()["router_pid"], "worker": pool.worker_pids()[0]}
        endpoints = [f"unix:{pool.state_dir}/control.sock", f"unix:{rig.folder}/nobody.sock"]

        def run_client() -> bytes:
            output = subprocess.check_output(
                [BUILD / "stress/bench/client_leaks", *endpoints], timeout=300
            )
            time.sleep(2)  # for the last connection to close, and the worker to go idle
            return output

        def sizes(pid: int) -> tuple[int, int]:
            return memory_kib(pid, "Anonymous"), len(os.listdir(f"/proc/{pid}/fd"))

        run_client()
        before = {name: sizes(pid) for name, pid in pids.items()}
        for trial in map(json.loads, run_client().splitlines()):
            name = f"client, {trial['count']:,} {trial['name']}"
            show(f"{name}: heap", trial["bytes"] // 1024, "KiB", most=64)
            show(f"{name}: descriptors", trial["descriptors"], "", most=0)
        for name, pid in pids.items():
            memory, descriptors = sizes(pid)
            show(f"{name}, all of those: memory", memory - before[name][0], "KiB", most=256)
            show(f"{name}, all of those: descriptors", descriptors - before[name][1], "", most=0)
