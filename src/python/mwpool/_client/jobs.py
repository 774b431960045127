"""Handles on durable jobs, for both clients."""

from __future__ import annotations

import copy
import math
import time
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._codec import apply_hook
from .._errors import Error, error_from_wire
from .settings import check_timeout

if TYPE_CHECKING:
    from .asynchronous import AsyncClient  # noqa: F401
    from .base import BaseClient
    from .blocking import Client  # noqa: F401

C = TypeVar("C", bound="BaseClient[Any]")

# A wait asks again this often, so that a server that has silently gone is noticed.
_LONGEST_ASK = 30.0
# NATS does not say when a server has died with a question, so each is short, and soon given up.
_NATS_ASK = 2.0
_NATS_PATIENCE = 3.0
# For the last answer to travel; and for the first, however short the wait is.
_GRACE = 0.25
_FIRST_ANSWER = 1.0
_PAUSE_MIN = 0.05
_PAUSE_MAX = 1.0
_OUTAGE_MAX = 600.0  # of a wait with no limit
_PASSING = {
    "disconnected",
    "unavailable",
    "timeout",
    "overloaded",
    "worker_lost",
    "crashed",
    "wedged",
}


@dataclass(frozen=True)
class JobStatus:
    """A job at one moment. Times are on the clock of time.time(), or None."""

    id: str
    method: str
    state: str  # queued, running, done, failed or cancelled
    attempts: int
    progress: Any
    result: Any
    error: Error | None  # of its last attempt
    submitted: float
    due: float | None
    started: float | None
    ended: float | None


def _result(status: JobStatus) -> Any:
    if status.error is not None:
        raise status.error
    return status.result


class _Wait:
    """The questions that make up one wait. Like its job, it outlives the server."""

    def __init__(self, client: BaseClient[Any], job_id: str, timeout: float | None) -> None:
        seconds = client._timeout if timeout is None else timeout
        now = time.monotonic()
        self._client = client
        self._id = job_id
        self._seconds = seconds if seconds in (0, math.inf) else check_timeout(seconds)
        self._deadline = now + self._seconds
        first_answer = _FIRST_ANSWER if seconds else client._timeout
        self._last_answer_due = max(self._deadline + _GRACE, now + first_answer)
        self._heard = now  # when a server last showed that it is in order, or stopping
        self._pause = 0.0
        self._asked = 0
        self._unanswered = 0  # questions in a row; a slow server gets longer each time

    def ask(self) -> Any:
        """The client's call, which the server keeps until the job ends or for a while."""
        client: Any = self._client
        now = time.monotonic()
        longest, patience = _LONGEST_ASK, client._timeout
        if client._settings.endpoint.prefix:
            longest, patience = _NATS_ASK, _NATS_PATIENCE * (1 + self._unanswered)
        seconds = min(max(self._deadline - now, 0), longest)
        timeout = min(seconds + patience, max(self._last_answer_due - now, _GRACE))
        self._asked += 1
        return client.options(timeout=timeout).call("job.wait", self._id, math.ceil(seconds * 1000))

    def is_over(self, status: JobStatus) -> bool:
        self._heard, self._pause, self._unanswered = time.monotonic(), 0, 0
        if status.ended is None and self._heard >= self._deadline:
            why = f"job {self._id} is still {status.state} after {self._seconds:g}s; it goes on"
            raise Error("timeout", why)
        return status.ended is not None

    def pause_after(self, error: Error) -> float:
        """The seconds until the next question. Raises if there is to be none."""
        if not self._may_pass(error):
            raise error
        now = time.monotonic()
        if error.code == "unavailable" and error.type != "store":
            self._heard = now
        end = self._deadline if self._deadline < math.inf else self._heard + _OUTAGE_MAX
        if now >= end:
            why = f"gave up waiting for job {self._id}, which may go on: {error.message}"
            raise Error("timeout", why) from error
        self._unanswered = self._unanswered + 1 if error.code == "timeout" else 0
        self._pause = min(max(2 * self._pause, _PAUSE_MIN), _PAUSE_MAX)
        return min(self._pause, end - now)

    def _may_pass(self, error: Error) -> bool:
        """What is wrong from the start is more likely a damaged store than a restart."""
        if self._asked == 1 and error.code == "unavailable":
            return error.type != "store"
        if self._asked == 1 and error.code == "disconnected":
            return error.started or not self._client._settings.fail_fast
        return error.code in _PASSING


class _BaseJob(Generic[C]):
    def __init__(self, client: C, job_id: str) -> None:
        self.id = job_id
        self._decode = client._decode
        self._client: C = copy.copy(client)
        self._client._decode = None

    def __repr__(self) -> str:
        return f"<mwpool.{type(self).__name__} {self.id}>"

    def _status(self, record: dict[str, Any]) -> JobStatus:
        members: dict[str, Any] = {each.name: record.get(each.name) for each in fields(JobStatus)}
        for name in ("progress", "result"):
            members[name] = apply_hook(members[name], self._decode)
        if members["error"] is not None:
            members["error"] = error = error_from_wire(members["error"])
            error.data = apply_hook(error.data, self._decode)
        return JobStatus(**members)


class Job(_BaseJob["Client"]):
    """A job that is on the server's disk. Keep its `id` to find it again with `Client.job`."""

    def get(self) -> JobStatus:
        return self._status(self._client.call("job.get", self.id))

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Its status once it has ended, however it has. Raises `timeout` if it has not in time."""
        wait = _Wait(self._client, self.id, timeout)
        while True:
            try:
                status = self._status(wait.ask())
            except Error as error:
                time.sleep(wait.pause_after(error))
                continue
            if wait.is_over(status):
                return status

    def result(self, timeout: float | None = None) -> Any:
        """Waits, then returns its result or raises its error."""
        return _result(self.wait(timeout))

    def cancel(self) -> JobStatus:
        """Ends it, unless it has ended."""
        return self._status(self._client.call("job.cancel", self.id))

    def retry(self) -> JobStatus:
        """Queues it again, if it has failed or was cancelled."""
        return self._status(self._client.call("job.retry", self.id))


class AsyncJob(_BaseJob["AsyncClient"]):
    """As Job, for AsyncClient. Cancelling a task that waits leaves the job alone."""

    async def get(self) -> JobStatus:
        return self._status(await self._client.call("job.get", self.id))

    async def wait(self, timeout: float | None = None) -> JobStatus:
        import asyncio  # only here, so that the blocking client starts without it

        wait = _Wait(self._client, self.id, timeout)
        while True:
            try:
                status = self._status(await wait.ask())
            except Error as error:
                await asyncio.sleep(wait.pause_after(error))
                continue
            if wait.is_over(status):
                return status

    async def result(self, timeout: float | None = None) -> Any:
        return _result(await self.wait(timeout))

    async def cancel(self) -> JobStatus:
        return self._status(await self._client.call("job.cancel", self.id))

    async def retry(self) -> JobStatus:
        return self._status(await self._client.call("job.retry", self.id))
