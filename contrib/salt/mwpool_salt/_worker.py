"""The code that the pool loads: tell the pool what each request is, then let Salt handle it."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import sys
from pathlib import Path

import mwpool
import salt._logging
import salt.master

from . import _runners, _shared
from ._framing import Frame
from ._kinds import OTHER
from ._mworker import MWorker
from ._settings import METHOD, Options

SLOW = "slow"  # the label whose max_in_flight all slow kinds share
# A minion cannot decrypt this, so it sends its request again at once. The `salt` command prints
# it and does not publish again. A nil or an empty map would pass for success.
FAILED = {"error": "The master's worker failed on this request, which may or may not have run."}

log = logging.getLogger("mwpool")
app = mwpool.App()


class Stale(BaseException):
    """Its sender has stopped waiting. Salt's own `except Exception` must let this through."""


def _set_up_logging() -> None:
    """Salt's console handler gets the real descriptor, or the launcher would log a line twice."""
    with contextlib.redirect_stderr(sys.__stderr__):
        salt._logging.shutdown_logging()
        salt._logging.setup_logging()
    # A request's exception is in the pool's log, which the launcher carries into Salt's.
    logging.getLogger("mwpool.worker").propagate = False


def _has_external_log_handlers() -> bool:
    return any(
        not isinstance(each, logging.NullHandler) and "salt._logging" not in type(each).__module__
        for each in logging.getLogger().handlers
    )


def _admit(load: object) -> None:
    """Describes the request. It does not return if that must wait its turn, or must not run."""
    command = load.get("cmd") if isinstance(load, dict) else None
    label = command if isinstance(command, str) and command in _plan.kinds else OTHER
    kind = _plan.kinds[label]
    waited = mwpool.request().waited
    if waited > kind.max_wait:
        log.warning("Dropped a %s request that had waited %.1f s, past its max_wait", label, waited)
        raise Stale
    if kind.slow:
        mwpool.describe(label=SLOW, max_in_flight=_plan.slow_workers)
    mwpool.describe(
        label=label,
        timeout=kind.timeout,
        idempotent=kind.idempotent,
        max_in_flight=None if kind.slow else kind.max_in_flight,
    )


def _signs_in(payload: Options) -> bool:
    load = payload.get("load")
    return isinstance(load, dict) and load.get("cmd") == "_auth"


_private = Path(mwpool.config())
_inherited = _shared.Inheritance.load(_private)
_plan = _inherited.plan
multiprocessing.set_start_method("fork", force=True)
salt._logging.set_logging_options_dict(_inherited.log_opts)
_set_up_logging()
salt.master.SMaster.secrets["aes"] = {"secret": _shared.Secret(_private)}
_shared.share_git_lock(_private)
_runners.start_through_launcher(_private)
_mworker = MWorker(_inherited.opts, _inherited.user_keys, _admit)


@app.resource
def mworker() -> MWorker:
    if _has_external_log_handlers():  # they may have connections or threads
        _set_up_logging()
    _mworker.forked()
    return _mworker


@app.method(METHOD, idempotent=True)  # until _admit, nothing has had any effect
def request(data: bytes) -> bytes | None:
    """One message to a Salt master's request port."""
    frame = Frame(data, _plan.serves_tcp)
    payload = frame.payload
    if not isinstance(payload, dict) or payload.get("enc") not in ("clear", "aes"):
        return frame.around("bad load")
    # An error would end a minion's attempt to sign in; after silence it tries again.
    if not _signs_in(payload):
        mwpool.describe(error_reply=frame.around(FAILED))
    try:
        if payload["enc"] == "clear":
            _admit(payload.get("load"))
        return frame.around(_mworker.reply_to(payload))
    except Stale:
        return None
