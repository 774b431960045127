# mwpool-stress, the module that its pools load, and the benchmarks.
bin_PROGRAMS += mwpool-stress
mwpool_stress_LDADD = libconfig.la libclient.la libwire.la libbase.la $(JANSSON_LIBS)
mwpool_stress_CPPFLAGS = $(AM_CPPFLAGS) $(LLHTTP_CFLAGS) $(LLHTTP_SOURCE_FLAGS)
mwpool_stress_LDFLAGS = $(PROGRAM_LINK_FLAGS)
mwpool_stress_SOURCES =
mwpool_stress_SOURCES += stress/acks.c
mwpool_stress_SOURCES += stress/checker.c
mwpool_stress_SOURCES += stress/connection_direct.c
mwpool_stress_SOURCES += stress/connection_jobs.c
mwpool_stress_SOURCES += stress/connection_library.c
mwpool_stress_SOURCES += stress/descendants.c
mwpool_stress_SOURCES += stress/faults.c
mwpool_stress_SOURCES += stress/histogram.c
mwpool_stress_SOURCES += stress/hog.c
mwpool_stress_SOURCES += stress/items.c
mwpool_stress_SOURCES += stress/main.c
mwpool_stress_SOURCES += stress/mix.c
mwpool_stress_SOURCES += stress/mix_streams.c
mwpool_stress_SOURCES += stress/options.c
mwpool_stress_SOURCES += stress/report_html.c
mwpool_stress_SOURCES += stress/report_text.c
mwpool_stress_SOURCES += stress/requests.c
mwpool_stress_SOURCES += stress/run.c
mwpool_stress_SOURCES += stress/sampler.c
mwpool_stress_SOURCES += stress/scenarios/batches.c
mwpool_stress_SOURCES += stress/scenarios/capacity.c
mwpool_stress_SOURCES += stress/scenarios/chaos.c
mwpool_stress_SOURCES += stress/scenarios/fork.c
mwpool_stress_SOURCES += stress/scenarios/isolation.c
mwpool_stress_SOURCES += stress/scenarios/jobs.c
mwpool_stress_SOURCES += stress/scenarios/nested.c
mwpool_stress_SOURCES += stress/scenarios/overload.c
mwpool_stress_SOURCES += stress/scenarios/pipes.c
mwpool_stress_SOURCES += stress/scenarios/reload.c
mwpool_stress_SOURCES += stress/scenarios/shutdown.c
mwpool_stress_SOURCES += stress/scenarios/streams.c
mwpool_stress_SOURCES += stress/scenarios/web.c
mwpool_stress_SOURCES += stress/server.c
mwpool_stress_SOURCES += stress/setup.c
mwpool_stress_SOURCES += stress/site_checker.c
mwpool_stress_SOURCES += stress/sites.c
mwpool_stress_SOURCES += stress/stats.c
mwpool_stress_SOURCES += stress/traffic.c
mwpool_stress_SOURCES += stress/violations.c

if HAVE_LLHTTP
mwpool_stress_SOURCES += stress/connection_http.c
mwpool_stress_LDADD += $(LLHTTP_LIBS)
if COMPILE_LLHTTP
mwpool_stress_LDADD += libllhttp.la
endif
endif

EXTRA_DIST += stress/site_app.py
CLEANFILES += stress/site_app.c
nodist_mwpool_stress_SOURCES = stress/site_app.c
stress/site_app.c: $(srcdir)/stress/site_app.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { \
	    echo 'extern const char site_app[];'; \
	    echo 'const char site_app[] = {'; \
	    od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '0};'; \
	} >$@.new && mv $@.new $@

module_LTLIBRARIES += modules/stress.la
modules_stress_la_SOURCES = stress/module.c stress/module_batches.c stress/module_streams.c \
	src/base/clock.c
modules_stress_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_stress_la_LIBADD = $(EV_LIBS)

include stress/bench/local.mk
