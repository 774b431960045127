"""Turn the master's configuration into the pool's, or refuse it. Runs in the master, at start."""

from __future__ import annotations

import difflib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ._kinds import KINDS, Kind

Options = dict[str, Any]

METHOD = "salt.request"
_SCHEMES = {"zeromq": "zmq+tcp", "tcp": "tcp"}
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}
_YEAR = 365 * 86400
_CHECK_SECONDS = 60

_SERVER = {
    # Salt kills whichever of its processes has not ended 5 s after a stop.
    "shutdown_timeout": "2s",
    "max_message": "256M",
}
_POOL = {
    "preload": True,
    # A log handler of the operator's may have a connection or a thread. Each worker renews those.
    "strict_fork": False,
    "boot_timeout": "5m",
    "close_timeout": "1s",
    # A sender has few tries and uses them up at once, so under load it is better kept waiting.
    "queue_limit": 100_000,
    "queue_bytes": "1G",
    # No two encrypted requests are alike, and all pings are.
    "quarantine_after": 0,
}


class Refusal(Exception):
    """Why this master cannot be served."""


@dataclass(frozen=True)
class Plan:
    program: str
    server: Options  # the settings file of `mwpool serve`
    private: Path  # the folder that the master's processes share with the workers
    kinds: dict[str, Kind]
    slow_workers: int
    serves_tcp: bool


def read(opts: Options) -> Plan:
    own = _map(opts.get("mwpool"), "mwpool")
    _only(own, ("program", "slow_workers", "commands", "server", "pool"), "mwpool")
    transports = _transports(opts)
    workers = _worker_count(opts)
    private = Path(opts["sock_dir"], "mwpool").absolute()
    kinds = _kinds(opts, _map(own.get("commands"), "mwpool: commands"))
    pool_defaults = {**_POOL, "queue_timeout": max(kind.max_wait for kind in kinds.values())}
    pool = {
        "python": f"{__package__}._worker",
        "interpreter": sys.executable,
        "directory": "/",
        "workers": workers,
        "config": str(private),
    }
    server = {
        "log_format": "json",
        "listen": [each for pair in transports.items() for each in _listeners(*pair)],
        "pools": {"salt": _overlay(pool_defaults, own.get("pool"), pool, "mwpool: pool")},
    }
    defaults = {**_SERVER, "state_dir": os.path.abspath(os.path.join(opts["cachedir"], "mwpool"))}
    return Plan(
        program=_program(own.get("program", "mwpool")),
        server=_overlay(defaults, own.get("server"), server, "mwpool: server"),
        private=private,
        kinds=kinds,
        slow_workers=_slow_workers(own.get("slow_workers"), workers),
        serves_tcp="tcp" in transports,
    )


def write(plan: Plan, folder: Path) -> Path:
    path = folder / "mwpool.json"
    path.write_text(json.dumps(plan.server, indent=1, default=str, ensure_ascii=False), "utf-8")
    return path


def check_with_server(plan: Plan) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = write(plan, Path(folder))
        command = [plan.program, "check", "--no-boot", "-c", str(path)]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_CHECK_SECONDS)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refusal(f"cannot run {plan.program}: {error}") from None
    if done.returncode != 0:
        why = re.sub(rf"^.*{path.name}:\d*:? ", "", done.stderr.decode(errors="replace").strip())
        raise Refusal(f"{plan.program} refuses the pool's settings: {why}")


def _map(value: object, where: str) -> Options:
    if value is not None and not isinstance(value, dict):
        raise Refusal(f"{where} must be a map, not {value!r}")
    return value or {}


def _only(given: Options, known: Collection[str], where: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            hint = f"did you mean {close[0]!r}?" if close else f"there are {', '.join(known)}"
            raise Refusal(f"{where}: unknown name {name!r}; {hint}")


def _overlay(defaults: Options, given: object, fixed: Options, where: str) -> Options:
    chosen = _map(given, where)
    for name in chosen.keys() & {*fixed, "user"}:
        raise Refusal(f"{where}: {name} follows from Salt's own settings, and cannot be set here")
    return {**defaults, **chosen, **fixed}


def _program(name: object) -> str:
    path = shutil.which(str(name))
    if path is None:
        raise Refusal(f"cannot find the program {name!r}; install it, or set mwpool: program")
    return os.path.abspath(path)


def _transports(opts: Options) -> dict[str, Options]:
    """Each transport with its options, as salt.utils.channel.iter_transport_opts has them."""
    if opts.get("cluster_id"):
        raise Refusal("a master cluster (cluster_id) is not supported")
    overrides = {opts["transport"]: {}, **_map(opts.get("transport_opts"), "transport_opts")}
    transports = {name: {**opts, **_map(each, name)} for name, each in overrides.items()}
    for name, each in transports.items():
        if name not in _SCHEMES:
            raise Refusal(f"the transport {name!r} is not supported; zeromq and tcp are")
        if each.get("ssl"):
            raise Refusal("TLS (ssl) is not supported")
    return transports


def _listeners(transport: str, opts: Options) -> list[Options]:
    host = str(opts["interface"]).strip("[]")
    hosts = [f"[{host}]" if ":" in host else host]
    if host == "::":
        hosts.append("0.0.0.0")  # Salt's socket takes both families, and each of mwpool's one
    endpoints = (f"{_SCHEMES[transport]}://{each}:{opts['ret_port']}" for each in hosts)
    # Salt's handlers authenticate. There is no error_reply: it would also go to an _auth.
    return [{"endpoint": each, "auth": "none", "opaque": METHOD} for each in endpoints]


def _worker_pools(opts: Options) -> list[Options]:
    enabled = opts.get("worker_pools_enabled")
    return list(_map(opts.get("worker_pools"), "worker_pools").values()) if enabled else []


def _worker_count(opts: Options) -> int:
    pooled = sum(int(pool.get("worker_count", 1)) for pool in _worker_pools(opts))
    return pooled or int(opts["worker_threads"])


def _slow_workers(given: object, workers: int) -> int:
    if given is None:
        return max(1, workers - max(1, workers // 4))
    if type(given) is not int or not 1 <= given <= workers:
        raise Refusal(f"mwpool: slow_workers must be from 1 to {workers}, not {given!r}")
    return given


def _kinds(opts: Options, commands: Options) -> dict[str, Kind]:
    kinds = dict(KINDS)
    # The `salt` command reads this file too, and waits this long before it publishes again.
    kinds["publish"] = replace(kinds["publish"], max_wait=opts["timeout"])
    for pool in _worker_pools(opts):
        if "_auth" in pool.get("commands", ()):
            kinds["_auth"] = replace(kinds["_auth"], max_in_flight=pool.get("worker_count", 1))
    _only(commands, kinds, "mwpool: commands")
    for name, given in commands.items():
        where = f"mwpool: commands: {name}"
        changes = _map(given, where)
        _only(changes, _READERS, where)
        values: Options = {
            key: _READERS[key](value, f"{where}: {key}") for key, value in changes.items()
        }
        kinds[name] = replace(kinds[name], **values)
    return kinds


def _seconds(value: object, where: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*)", str(value).strip().lower())
    seconds = float(match[1]) * _UNITS.get(match[2], 0) if match else 0
    if not 0.001 <= seconds <= _YEAR:
        raise Refusal(f"{where} must be from 1ms to 365d, such as 30s or 2m, not {value!r}")
    return seconds


def _switch(value: object, where: str) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Refusal(f"{where} must be true or false, not {value!r}")
    return word in ("true", "yes", "on", "1")


_READERS = {"timeout": _seconds, "max_wait": _seconds, "slow": _switch}
