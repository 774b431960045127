# The job store, which is left out without SQLite.
if HAVE_SQLITE
module_LTLIBRARIES += modules/store.la
modules_store_la_SOURCES = \
	workers/store/attempts.c workers/store/batch.c workers/store/catalog.c workers/store/common.c \
	workers/store/db.c workers/store/feeder.c workers/store/history.c workers/store/listing.c \
	workers/store/orders.c workers/store/outcomes.c workers/store/record.c workers/store/replay.c \
	workers/store/retention.c workers/store/schema.c workers/store/store.c workers/store/waiters.c
modules_store_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(SQLITE_CFLAGS)
modules_store_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_store_la_LIBADD = libcommon.la $(SQLITE_LIBS) $(EV_LIBS) $(MSGPACK_LIBS)
endif
