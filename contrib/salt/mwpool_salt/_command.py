"""mwpool-salt-master: Salt's own command, which refuses at start what the pool cannot serve."""

from __future__ import annotations

import sys
from typing import Any

from . import _settings

SERIES = (3006, 3008)
REFUSED = 2  # the exit status


def check_salt() -> None:
    try:
        import salt.version
    except ImportError as error:
        raise _settings.Refusal(f"{sys.executable} cannot import Salt: {error}") from None
    if salt.version.__version_info__[0] not in SERIES:
        known = " and ".join(map(str, SERIES))
        raise _settings.Refusal(f"Salt {salt.version.__version__} is not supported; {known} are")


def run_master() -> None:
    import salt.cli.daemons
    import salt.scripts

    class Daemon(salt.cli.daemons.Master):  # type: ignore[misc]
        def get_prog_name(self) -> str:
            return "salt-master"  # the default pid file is named after it

        def parse_args(self, args: object = None, values: object = None) -> Any:
            """It reads the configuration too, and comes before the master binds or detaches."""
            parsed = super().parse_args(args, values)
            plan = _settings.read(self.config)
            _settings.check_with_server(plan)

            from . import _master  # as late as Salt imports its own, which needs logging set up

            _master.install(plan)
            return parsed

    salt.cli.daemons.Master = Daemon
    salt.scripts.salt_master()


def main() -> None:
    try:
        check_salt()
        run_master()
    except _settings.Refusal as refusal:
        print(f"mwpool-salt-master: {refusal}", file=sys.stderr)
        sys.exit(REFUSED)
