"""A Salt master whose MWorkers are mwpool workers. See docs/salt.md.

It is a command, and has nothing to import. Its processes, with the modules that they run:

mwpool-salt-master              _command, _master: Salt's own, with one process exchanged
  publisher, maintenance, ...   Salt's own
  RequestServer                 _launcher, _runners
    mwpool serve                _settings
      workers                   _worker, _mworker, _framing, _kinds
"""
