"""`python -m mwpool_salt` is `mwpool-salt-master`."""

from .command import main

main()
