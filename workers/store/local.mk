# The job store, which is left out without SQLite.
if HAVE_SQLITE
module_LTLIBRARIES += modules/store.la
modules_store_la_SOURCES =
modules_store_la_SOURCES += workers/store/attempts.c
modules_store_la_SOURCES += workers/store/batch.c
modules_store_la_SOURCES += workers/store/catalog.c
modules_store_la_SOURCES += workers/store/clock.c
modules_store_la_SOURCES += workers/store/db.c
modules_store_la_SOURCES += workers/store/feeder.c
modules_store_la_SOURCES += workers/store/history.c
modules_store_la_SOURCES += workers/store/listing.c
modules_store_la_SOURCES += workers/store/options.c
modules_store_la_SOURCES += workers/store/orders.c
modules_store_la_SOURCES += workers/store/outcomes.c
modules_store_la_SOURCES += workers/store/page.c
modules_store_la_SOURCES += workers/store/record.c
modules_store_la_SOURCES += workers/store/refusal.c
modules_store_la_SOURCES += workers/store/replay.c
modules_store_la_SOURCES += workers/store/retention.c
modules_store_la_SOURCES += workers/store/schema.c
modules_store_la_SOURCES += workers/store/settings.c
modules_store_la_SOURCES += workers/store/store.c
modules_store_la_SOURCES += workers/store/waiters.c
modules_store_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(SQLITE_CFLAGS)
modules_store_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_store_la_LIBADD = libcommon.la $(SQLITE_LIBS) $(EV_LIBS) $(MSGPACK_LIBS)
endif
