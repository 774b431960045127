# The NATS bridge, and the program through which the client commands reach nats://.
if HAVE_NATS
NATS_CPPFLAGS = $(SERVICE_CPPFLAGS) $(NATS_CFLAGS)

noinst_LTLIBRARIES += libnatsshared.la
libnatsshared_la_SOURCES = src/services/nats/dial.c src/services/nats/nodes.c
libnatsshared_la_SOURCES += src/services/nats/subjects.c src/services/nats/unique.c
libnatsshared_la_CPPFLAGS = $(NATS_CPPFLAGS)
libnatsshared_la_LIBADD = $(NATS_LIBS) $(MSGPACK_LIBS)

module_LTLIBRARIES += modules/nats.la
modules_nats_la_SOURCES =
modules_nats_la_SOURCES += src/services/nats/calls.c
modules_nats_la_SOURCES += src/services/nats/connector.c
modules_nats_la_SOURCES += src/services/nats/credentials.c
modules_nats_la_SOURCES += src/services/nats/io_thread.c
modules_nats_la_SOURCES += src/services/nats/group.c
modules_nats_la_SOURCES += src/services/nats/headers.c
modules_nats_la_SOURCES += src/services/nats/link.c
modules_nats_la_SOURCES += src/services/nats/mirror.c
modules_nats_la_SOURCES += src/services/nats/mirror_queue.c
modules_nats_la_SOURCES += src/services/nats/nats.c
modules_nats_la_SOURCES += src/services/nats/pulse.c
modules_nats_la_SOURCES += src/services/nats/settings.c
modules_nats_la_SOURCES += src/services/nats/stream_replies.c
modules_nats_la_SOURCES += src/services/nats/subscriptions.c
modules_nats_la_CPPFLAGS = $(NATS_CPPFLAGS)
modules_nats_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_nats_la_LIBADD = libjetstream.la libnatsshared.la $(SERVICE_LIBS) $(EV_LIBS)

pkglibexec_PROGRAMS += mwpool-nats
mwpool_nats_SOURCES = src/services/nats/relay.c src/services/nats/relay_calls.c
mwpool_nats_SOURCES += src/services/nats/relay_items.c src/services/nats/relay_link.c
mwpool_nats_CPPFLAGS = $(NATS_CPPFLAGS)
mwpool_nats_LDADD = libnatsshared.la libwire.la libbase.la
endif
