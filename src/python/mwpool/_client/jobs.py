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
    """The questions that make up one wait."""

    def __init__(self, job_id: str, timeout: float | None, default: float) -> None:
        seconds = default if timeout is None else timeout
        self._id = job_id
        self._seconds = seconds if seconds in (0, math.inf) else check_timeout(seconds)
        self._deadline = time.monotonic() + self._seconds

    def ask(self, client: Any) -> Any:
        """The client's call, which the server keeps until the job ends or for a while."""
        seconds = min(max(self._deadline - time.monotonic(), 0), _LONGEST_ASK)
        patient = client.options(timeout=seconds + client._timeout)
        return patient.call("job.wait", self._id, math.ceil(seconds * 1000))

    def is_over(self, status: JobStatus) -> bool:
        if status.ended is None and time.monotonic() >= self._deadline:
            why = f"job {self._id} is still {status.state} after {self._seconds:g}s; it goes on"
            raise Error("timeout", why)
        return status.ended is not None


class _BaseJob(Generic[C]):
    def __init__(self, client: C, job_id: str) -> None:
        self.id = job_id
        self._timeout = client._timeout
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
        wait = _Wait(self.id, timeout, self._timeout)
        while True:
            status = self._status(wait.ask(self._client))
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
        wait = _Wait(self.id, timeout, self._timeout)
        while True:
            status = self._status(await wait.ask(self._client))
            if wait.is_over(status):
                return status

    async def result(self, timeout: float | None = None) -> Any:
        return _result(await self.wait(timeout))

    async def cancel(self) -> JobStatus:
        return self._status(await self._client.call("job.cancel", self.id))

    async def retry(self) -> JobStatus:
        return self._status(await self._client.call("job.retry", self.id))
