"""mwpool.ProcessPoolExecutor: its owner's side, and the runtime of its workers."""
