# The NATS bridge, and the program through which the client commands reach nats://.
if HAVE_NATS
NATS_CPPFLAGS = $(SERVICE_CPPFLAGS) $(NATS_CFLAGS)

noinst_LTLIBRARIES += libnatsshared.la
libnatsshared_la_SOURCES = workers/nats/dial.c workers/nats/subjects.c
libnatsshared_la_CPPFLAGS = $(NATS_CPPFLAGS)
libnatsshared_la_LIBADD = $(NATS_LIBS) $(MSGPACK_LIBS)

module_LTLIBRARIES += modules/nats.la
modules_nats_la_SOURCES = workers/nats/nats.c workers/nats/settings.c workers/nats/link.c \
	workers/nats/courier.c workers/nats/catalog.c workers/nats/group.c workers/nats/calls.c \
	workers/nats/headers.c workers/nats/mirror.c workers/nats/jetstream.c workers/nats/streams.c \
	workers/nats/job.c workers/nats/ledger.c workers/nats/tickets.c workers/nats/verdicts.c \
	workers/nats/runs.c workers/nats/errand.c workers/nats/job_methods.c workers/nats/job_reads.c \
	workers/nats/job_list.c workers/nats/index.c workers/nats/expiry.c workers/nats/token.c
modules_nats_la_CPPFLAGS = $(NATS_CPPFLAGS)
modules_nats_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_nats_la_LIBADD = libnatsshared.la libcommon.la $(EV_LIBS)

# Of the worker runtime it uses only the functions that make and read values.
pkglibexec_PROGRAMS += mwpool-nats
mwpool_nats_SOURCES = workers/nats/relay.c workers/nats/relay_calls.c
mwpool_nats_CPPFLAGS = $(NATS_CPPFLAGS)
mwpool_nats_LDADD = libnatsshared.la libcommon.la $(WORKER_LIBS) $(EV_LIBS)
endif
