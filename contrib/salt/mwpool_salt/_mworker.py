"""Salt's own MWorker and channel, with no process and no socket: a payload in, a reply out."""

from __future__ import annotations

import asyncio
import os
import threading
from typing import Any, Callable

import salt.channel.server
import salt.master
import salt.version

from ._settings import Options

_ON_TORNADO = salt.version.__version_info__[0] == 3006


class MWorker:
    """Made in the template. `on_decrypted` sees each encrypted load before Salt acts on it."""

    def __init__(
        self, opts: Options, user_keys: dict[str, str], on_decrypted: Callable[[Options], None]
    ) -> None:
        # A worker has one request at a time, and the publisher's niceness is not meant for it.
        self._opts = {**opts, "master_async_mworker": False, "pub_server_niceness": None}
        self._user_keys = user_keys
        self._on_decrypted = on_decrypted
        self._loop: Any = None
        # Loading is most of a stock worker's start. In these two cases it opens descriptors,
        # which workers must not share.
        self._loads_after_fork = _ON_TORNADO or opts["con_cache"]
        if not self._loads_after_fork:
            self._load()

    def _load(self) -> None:
        opts = self._opts
        self._worker = worker = salt.master.MWorker(opts, None, self._user_keys, [])
        worker.clear_funcs = salt.master.ClearFuncs(worker.opts, self._user_keys)
        worker.clear_funcs.connect()
        worker.aes_funcs = salt.master.AESFuncs(worker.opts)
        worker._modules_loaded = threading.Event()
        worker._modules_loaded.set()
        self._channel = salt.channel.server.ReqServerChannel(opts, None)
        # With no loop it sends its events at once, and ours stands still between requests.
        self._channel.post_fork(self._handle_payload, None)

    def forked(self) -> None:
        if _ON_TORNADO:
            from salt.ext.tornado.ioloop import IOLoop

            self._loop = IOLoop()
            self._loop.make_current()
        else:
            from salt.utils import metrics, tracing

            tracing.configure(self._opts)
            metrics.configure({**self._opts, "__role": "master"})
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        if self._opts["mworker_niceness"]:
            os.nice(self._opts["mworker_niceness"])
        if self._loads_after_fork:
            self._load()
        else:
            self._channel._update_aes()  # the template's key may have been rotated out since
        self._worker.name = f"MWorker-{os.environ['MWPOOL_WORKER_INDEX']}"

    def _handle_payload(self, payload: Options) -> Any:
        if payload.get("enc") == "aes":
            self._on_decrypted(payload["load"])
        return self._worker._handle_payload(payload)

    def reply_to(self, payload: Options) -> Any:
        pending = self._channel.handle_message(payload)
        if not _ON_TORNADO:
            return self._loop.run_until_complete(pending)
        return pending.result() if pending.done() else self._loop.run_sync(lambda: pending)
