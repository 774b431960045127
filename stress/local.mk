# mwpool-stress and the benchmarks.
include stress/bench/local.mk
