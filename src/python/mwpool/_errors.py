"""The exception that a failed call raises, in a client or in a handler."""

from __future__ import annotations

from typing import Any


class RemoteTraceback(Exception):
    """The cause of an Error, so that Python prints the handler's frames above the caller's."""

    def __str__(self) -> str:
        return f"in the worker:\n{self.args[0]}".rstrip()


class Error(Exception):
    """A call was answered with an error.

    `code` is the wire's name for it, such as "timeout". `started` is False only if the handler
    never ran and never will, so that the call is safe to repeat. The rest are None where they do
    not apply; `type`, `data`, `status` (for HTTP) and `traceback` describe a handler's own error,
    and `stack` is where an executor's task was when it died or was killed.
    """

    __module__ = "mwpool"  # as tracebacks and pickles name it

    def __init__(
        self,
        code: str,
        message: str,
        started: bool = True,
        *,
        request: str | None = None,
        incident: str | None = None,
        attempts: int | None = None,
        type: str | None = None,
        data: Any = None,
        status: int | None = None,
        traceback: str | None = None,
        stack: str | None = None,
    ) -> None:
        super().__init__(code, message, started)
        self.code = code
        self.message = message
        self.started = started
        self.request = request
        self.incident = incident
        self.attempts = attempts
        self.type = type
        self.data = data
        self.status = status
        self.traceback = traceback
        self.stack = stack
        self._show_traceback()

    def __setstate__(self, state: dict[str, Any] | None) -> None:
        """A pickle or a copy keeps the members, but not the cause."""
        super().__setstate__(state)
        self._show_traceback()

    def _show_traceback(self) -> None:
        if self.traceback or self.stack:
            self.__cause__ = RemoteTraceback(self.traceback or self.stack)

    def __str__(self) -> str:
        kind = f"{self.code} ({self.type})" if self.type else self.code
        incident = f" (incident {self.incident})" if self.incident else ""
        return f"{kind}: {self.message}{incident}"


def error_from_wire(error: object) -> Error:
    """From a decoded error map, or from the string of an `errors: text` listener."""
    if isinstance(error, dict):
        members = ("request", "incident", "attempts", "type", "data", "status", "traceback")
        return Error(
            str(error.get("code", "handler")),
            str(error.get("message", "")),
            error.get("started") is not False,
            **{name: error.get(name) for name in members},
        )
    code, colon, message = str(error).partition(": ")
    return Error(code, message) if colon else Error("handler", code)
