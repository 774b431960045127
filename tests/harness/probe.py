"""The test's side of tests/modules/probe.c. The two talk through files in the server's directory,
so a test can see what really ran without believing the server."""

from harness.build import find_module
from harness.waiting import wait_until


class Probe:
    def __init__(self, folder):
        self._folder = folder
        self.modules = ["test", "fault", find_module("probe")]

    def runs(self, name):
        """The numbers noted under this name: unless a method says otherwise, a pid per run."""
        path = self._folder / f"{name}.runs"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def wait_runs(self, name, count=1):
        wait_until(lambda: len(self.runs(name)) >= count, f"{count} runs of {name}")
        return self.runs(name)

    def hold(self, client, name="held", **options):
        """Occupies a worker until `release`. Returns the request's msgid and the worker's pid."""
        self.raise_flag(name)
        earlier = len(self.runs(name))
        msgid = client.send("probe.run", name, "hold", **options)
        return msgid, self.wait_runs(name, earlier + 1)[earlier]

    def release(self, name="held"):
        self.lower_flag(name)

    def raise_flag(self, name):
        (self._folder / f"{name}.flag").touch()

    def lower_flag(self, name):
        (self._folder / f"{name}.flag").unlink()
