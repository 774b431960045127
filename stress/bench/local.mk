# The benchmarks. `make bench` installs the peers, builds the load generator and runs every suite,
# or those named in SUITES.
BENCH_TOOLS = stress/bench/client_leaks stress/bench/items stress/bench/load stress/bench/peer
EXTRA_PROGRAMS += $(BENCH_TOOLS)
stress_bench_client_leaks_SOURCES = stress/bench/client_leaks.c
stress_bench_client_leaks_LDADD = libclient.la libwire.la libbase.la
stress_bench_items_SOURCES = stress/bench/items.c
stress_bench_items_LDADD = libclient.la libwire.la libbase.la
stress_bench_load_SOURCES = stress/bench/load.c stress/bench/connection.c stress/histogram.c
stress_bench_load_LDADD = libwire.la libbase.la $(ZMQ_LIBS)
stress_bench_peer_SOURCES = stress/bench/peer.c
stress_bench_peer_LDADD = libbase.la $(ZMQ_LIBS) -lnats

noinst_LTLIBRARIES += stress/bench/module.la
stress_bench_module_la_SOURCES = stress/bench/module.c src/base/clock.c
stress_bench_module_la_LDFLAGS = $(MODULE_LINK_FLAGS) -rpath $(abs_builddir)

CLEANFILES += $(BENCH_TOOLS)
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/stress/bench/*.py \
	$(srcdir)/stress/bench/*/*.py $(srcdir)/stress/bench/apps/*.lua))

PHONY_TARGETS += bench
bench: all
	bash -c '. "$$0" && install_packages bench' $(abs_top_srcdir)/contrib/common.sh
	$(MAKE) $(AM_MAKEFLAGS) $(BENCH_TOOLS)
	MWPOOL_BUILD=$(abs_builddir) /usr/bin/python3 -B $(srcdir)/stress/bench/run.py $(SUITES)
