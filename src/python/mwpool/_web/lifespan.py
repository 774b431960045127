"""ASGI's lifespan protocol, run once in each worker that takes a seat."""

from __future__ import annotations

import asyncio
from typing import Any

from .._worker import failures, logs
from .._worker.loader import LoadError
from .exchange import Application, Message


class Lifespan:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, app: Application, state: dict[str, Any]
    ) -> None:
        self._loop = loop
        self._events: asyncio.Queue[Message] = asyncio.Queue()
        self._has_listened = False
        self._phase = ""
        # The application's reply in this phase; or None, if it has ended without one.
        self._reply: asyncio.Future[Message | None] = loop.create_future()
        self._task = loop.create_task(self._run(app, state))

    def start_up(self) -> None:
        if why := self._ask("startup"):
            raise LoadError(why)

    def shut_down(self) -> None:
        if not self._task.done() and (why := self._ask("shutdown")):
            logs.write(0, logs.ERROR, why)

    def _ask(self, phase: str) -> str | None:
        """Returns why it failed, if it did."""
        self._phase, self._reply = phase, self._loop.create_future()
        self._events.put_nowait({"type": f"lifespan.{phase}"})
        reply = self._loop.run_until_complete(self._reply)
        if reply is None or reply["type"].endswith(".complete"):
            return None
        return _failure(phase, str(reply.get("message") or "it gave no reason").strip())

    async def _run(self, app: Application, state: dict[str, Any]) -> None:
        versions = {"version": "3.0", "spec_version": "2.0"}
        try:
            scope = {"type": "lifespan", "asgi": versions, "state": state}
            await app(scope, self._receive, self._send)
        except asyncio.CancelledError:
            pass
        except BaseException as error:
            self._report(error)
        finally:
            if not self._reply.done():
                self._reply.set_result(None)

    def _report(self, error: BaseException) -> None:
        """An application says that it has no lifespan by raising, and is served all the same."""
        reply = self._reply.result() if self._reply.done() else None
        if reply is not None and reply["type"].endswith(".failed"):
            return
        if self._has_listened:
            text = failures.summary_and_traceback(error)
            logs.write(0, logs.ERROR, f"the application's lifespan raised {text}")
        else:
            text = failures.summary_of(error)
            logs.write(0, logs.DEBUG, f"the application has no lifespan: it raised {text}")

    async def _receive(self) -> Message:
        self._has_listened = True
        return await self._events.get()

    async def _send(self, message: Message) -> None:
        kind, phase = message["type"], f"lifespan.{self._phase}"
        if not self._reply.done() and kind in (f"{phase}.complete", f"{phase}.failed"):
            self._reply.set_result(message)
        else:
            raise RuntimeError(f"Unexpected ASGI message {kind!r} in the lifespan protocol.")


def _failure(phase: str, message: str) -> str:
    """The first line must say why. Starlette's message is a traceback, which says that last."""
    headline = f"the application's lifespan {phase} failed"
    if not message.startswith("Traceback"):
        return f"{headline}: {message}"
    lines = message.splitlines()
    last_frame = max(at for at, line in enumerate(lines) if at == 0 or line.startswith("  File "))
    cause = next((line for line in lines[last_frame + 1 :] if not line.startswith(" ")), "")
    return f"{headline}: {cause}\n{message}"
