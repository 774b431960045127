"""Steady traffic in the background, for tests of what must not disturb it."""

import threading

from harness.clients import StreamClient
from harness.waiting import PATIENCE, wait_until


class Load:
    """Within a `with` block, calls one method in batches. Any error fails the test at its end."""

    def __init__(self, server, method, *args, batch=4):
        self.results = []
        self._failure = None
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(server, method, args, batch))

    def __enter__(self):
        self._thread.start()
        self.wait_more()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join(PATIENCE)
        if self._failure:
            raise self._failure

    def wait_more(self, count=1):
        goal = len(self.results) + count
        wait_until(lambda: self._failure or len(self.results) >= goal, f"{count} more answers")

    def _run(self, server, method, args, batch):
        try:
            with StreamClient(server.control) as client:
                while not self._done.is_set():
                    answers = client.gather([client.send(method, *args) for _ in range(batch)])
                    self.results += [answer.unwrap() for answer in answers]
                    self._done.wait(0.002)
        except (AssertionError, OSError) as failure:
            self._failure = failure
