# The worker runtime, which mwpool-template and the Python extension both hold.
noinst_LTLIBRARIES += libworker.la
libworker_la_SOURCES =
libworker_la_SOURCES += src/worker/args.c
libworker_la_SOURCES += src/worker/audit.c
libworker_la_SOURCES += src/worker/batch.c
libworker_la_SOURCES += src/worker/caller_items.c
libworker_la_SOURCES += src/worker/calls.c
libworker_la_SOURCES += src/worker/door.c
libworker_la_SOURCES += src/worker/events.c
libworker_la_SOURCES += src/worker/handler.c
libworker_la_SOURCES += src/worker/inbox.c
libworker_la_SOURCES += src/worker/loop.c
libworker_la_SOURCES += src/worker/methods.c
libworker_la_SOURCES += src/worker/modules.c
libworker_la_SOURCES += src/worker/offers.c
libworker_la_SOURCES += src/worker/orphans.c
libworker_la_SOURCES += src/worker/outbox.c
libworker_la_SOURCES += src/worker/pool_settings.c
libworker_la_SOURCES += src/worker/preload.c
libworker_la_SOURCES += src/worker/process.c
libworker_la_SOURCES += src/worker/program.c
libworker_la_SOURCES += src/worker/reply.c
libworker_la_SOURCES += src/worker/request.c
libworker_la_SOURCES += src/worker/resources.c
libworker_la_SOURCES += src/worker/runtime.c
libworker_la_SOURCES += src/worker/service_reports.c
libworker_la_SOURCES += src/worker/site.c
libworker_la_SOURCES += src/worker/streams.c
libworker_la_SOURCES += src/worker/stuck.c
libworker_la_SOURCES += src/worker/template.c
libworker_la_SOURCES += src/worker/upkeep.c
libworker_la_SOURCES += src/worker/value.c
libworker_la_SOURCES += src/worker/wait.c
libworker_la_SOURCES += src/worker/worker.c
libworker_la_SOURCES += src/worker/yield.c

WORKER_LIBS = libworker.la libchannel.la libwire.la libbase.la

# Modules call public functions that the program itself never does, so whole archives go in.
pkglibexec_PROGRAMS += mwpool-template
mwpool_template_SOURCES = src/worker/main.c
mwpool_template_LDADD = $(WORKER_LIBS)
mwpool_template_LDFLAGS = $(PROGRAM_LINK_FLAGS) -export-dynamic \
	-Wl,--whole-archive,.libs/libworker.a,.libs/libwire.a,--no-whole-archive

pkginclude_HEADERS += include/mwpool/worker.h
EXTRA_DIST += include/mwpool/host.h include/mwpool/service.h
