# mwpool-stress and the benchmarks.
