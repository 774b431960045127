"""A Salt master whose MWorkers are mwpool workers. See docs/salt.md.

mwpool-salt-master              command, master: Salt's own, with one process exchanged
  publisher, maintenance, ...   Salt's own
  RequestServer                 keeper, runners
    mwpool serve                settings
      workers                   worker, mworker, framing, kinds
"""
