"""How the pool treats each of Salt's commands, unless the operator says otherwise."""

from __future__ import annotations

from dataclasses import dataclass, replace

OTHER = "other"  # stands for any command not listed here, so a sender cannot make up labels


@dataclass(frozen=True)
class Kind:
    timeout: float  # seconds that it may hold a worker
    max_wait: float = 60  # its sender's own timer: by then it has been sent again or given up
    slow: bool = False  # it shares the workers that slow kinds may have
    idempotent: bool = False
    max_in_flight: int | None = None


# Just short of a minion's request_channel_timeout, so that the error finds it still waiting.
_QUICK = Kind(timeout=55)
_SLOW = replace(_QUICK, slow=True)
_LOOKUP = replace(_QUICK, idempotent=True)
_SLOW_LOOKUP = replace(_SLOW, idempotent=True)
_LONG = replace(_SLOW, timeout=600)

KINDS = {
    "_auth": Kind(timeout=10, max_wait=5, idempotent=True),
    "ping": _LOOKUP,
    "get_token": _LOOKUP,
    "verify_minion": _LOOKUP,
    "pub_ret": _LOOKUP,
    # Running these again would repeat their events. Their senders decide that.
    "_return": Kind(timeout=15, max_wait=10),
    "_syndic_return": _QUICK,
    "_minion_event": _QUICK,
    "publish": Kind(timeout=30, max_wait=5),
    "revoke_auth": _QUICK,
    # An ext_pillar that has wedged one worker would wedge the next too.
    "_pillar": _SLOW,
    "_file_recv": _SLOW,
    "mk_token": _SLOW,
    "runner": _SLOW,
    "minion_pub": _SLOW,
    "minion_publish": _LONG,
    "minion_runner": _LONG,
    "wheel": _LONG,
    **dict.fromkeys(
        (
            "_dir_list",
            "_file_envs",
            "_file_find",
            "_file_hash",
            "_file_hash_and_stat",
            "_file_list",
            "_file_list_emptydirs",
            "_master_opts",
            "_master_tops",
            "_mine",
            "_mine_delete",
            "_mine_flush",
            "_mine_get",
            "_register_resources",
            "_serve_file",
            "_symlink_list",
        ),
        _SLOW_LOOKUP,
    ),
    OTHER: _SLOW,
}
