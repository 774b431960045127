"""`python -m mwpool_salt` is `mwpool-salt-master`."""

from ._command import main

if __name__ == "__main__":
    main()
