# The job store, which is left out without SQLite.
if HAVE_SQLITE
module_LTLIBRARIES += modules/store.la
modules_store_la_SOURCES =
modules_store_la_SOURCES += src/services/jobs/attempts.c
modules_store_la_SOURCES += src/services/jobs/batch.c
modules_store_la_SOURCES += src/services/jobs/catalog.c
modules_store_la_SOURCES += src/services/jobs/clock.c
modules_store_la_SOURCES += src/services/jobs/db.c
modules_store_la_SOURCES += src/services/jobs/feeder.c
modules_store_la_SOURCES += src/services/jobs/history.c
modules_store_la_SOURCES += src/services/jobs/listing.c
modules_store_la_SOURCES += src/services/jobs/options.c
modules_store_la_SOURCES += src/services/jobs/orders.c
modules_store_la_SOURCES += src/services/jobs/outcomes.c
modules_store_la_SOURCES += src/services/jobs/page.c
modules_store_la_SOURCES += src/services/jobs/record.c
modules_store_la_SOURCES += src/services/jobs/refusal.c
modules_store_la_SOURCES += src/services/jobs/replay.c
modules_store_la_SOURCES += src/services/jobs/retention.c
modules_store_la_SOURCES += src/services/jobs/schema.c
modules_store_la_SOURCES += src/services/jobs/settings.c
modules_store_la_SOURCES += src/services/jobs/store.c
modules_store_la_SOURCES += src/services/jobs/waiters.c
modules_store_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(SQLITE_CFLAGS)
modules_store_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_store_la_LIBADD = $(SERVICE_LIBS) $(SQLITE_LIBS) $(EV_LIBS) $(MSGPACK_LIBS)
endif

if HAVE_NATS
noinst_LTLIBRARIES += libjetstream.la
libjetstream_la_SOURCES =
libjetstream_la_SOURCES += src/services/jobs/jetstream/errand.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/expiry.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/index.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/jetstream.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/job.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/job_list.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/job_methods.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/job_reads.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/ledger.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/runs.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/streams.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/tickets.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/token.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/verdicts.c
libjetstream_la_CPPFLAGS = $(NATS_CPPFLAGS)
endif
