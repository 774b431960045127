# The job engine, which each module links with one driver.
noinst_LTLIBRARIES += libjobs.la
libjobs_la_SOURCES =
libjobs_la_SOURCES += src/services/jobs/engine/arguments.c
libjobs_la_SOURCES += src/services/jobs/engine/attempts.c
libjobs_la_SOURCES += src/services/jobs/engine/calendar.c
libjobs_la_SOURCES += src/services/jobs/engine/engine.c
libjobs_la_SOURCES += src/services/jobs/engine/job.c
libjobs_la_SOURCES += src/services/jobs/engine/job_calls.c
libjobs_la_SOURCES += src/services/jobs/engine/listing.c
libjobs_la_SOURCES += src/services/jobs/engine/replies.c
libjobs_la_SOURCES += src/services/jobs/engine/reservations.c
libjobs_la_SOURCES += src/services/jobs/engine/scheduler.c
libjobs_la_SOURCES += src/services/jobs/engine/submit.c
libjobs_la_SOURCES += src/services/jobs/engine/verdict.c
libjobs_la_SOURCES += src/services/jobs/engine/waiters.c
libjobs_la_SOURCES += src/services/jobs/engine/waiting.c
libjobs_la_CPPFLAGS = $(SERVICE_CPPFLAGS)

# The job store, which is left out without SQLite.
if HAVE_SQLITE
module_LTLIBRARIES += modules/store.la
modules_store_la_SOURCES =
modules_store_la_SOURCES += src/services/jobs/sqlite/batch.c
modules_store_la_SOURCES += src/services/jobs/sqlite/claims.c
modules_store_la_SOURCES += src/services/jobs/sqlite/db.c
modules_store_la_SOURCES += src/services/jobs/sqlite/delays.c
modules_store_la_SOURCES += src/services/jobs/sqlite/disk.c
modules_store_la_SOURCES += src/services/jobs/sqlite/driver.c
modules_store_la_SOURCES += src/services/jobs/sqlite/edits.c
modules_store_la_SOURCES += src/services/jobs/sqlite/folder.c
modules_store_la_SOURCES += src/services/jobs/sqlite/history.c
modules_store_la_SOURCES += src/services/jobs/sqlite/migrations.c
modules_store_la_SOURCES += src/services/jobs/sqlite/replay.c
modules_store_la_SOURCES += src/services/jobs/sqlite/rescue.c
modules_store_la_SOURCES += src/services/jobs/sqlite/retention.c
modules_store_la_SOURCES += src/services/jobs/sqlite/rows.c
modules_store_la_SOURCES += src/services/jobs/sqlite/settings.c
modules_store_la_SOURCES += src/services/jobs/sqlite/store.c
modules_store_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(SQLITE_CFLAGS)
modules_store_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_store_la_LIBADD = libjobs.la $(SERVICE_LIBS) $(SQLITE_LIBS) $(EV_LIBS) $(MSGPACK_LIBS)
endif

# The shared jobs, which are part of the NATS bridge.
if HAVE_NATS
noinst_LTLIBRARIES += libjetstream.la
libjetstream_la_SOURCES =
libjetstream_la_SOURCES += src/services/jobs/jetstream/adoption.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/bucket.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/claims.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/deadlines.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/driver.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/expiry.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/index.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/inspection.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/jetstream.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/list.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/lost.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/passed.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/queue.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/record.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/room.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/shared_jobs.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/stream_config.c
libjetstream_la_SOURCES += src/services/jobs/jetstream/streams.c
libjetstream_la_CPPFLAGS = $(NATS_CPPFLAGS)
libjetstream_la_LIBADD = libjobs.la
endif
