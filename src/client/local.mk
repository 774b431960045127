# The client core, which the command line links too, and libmwpool around it.
noinst_LTLIBRARIES += libclient.la
libclient_la_LIBADD = $(ZMQ_LIBS) $(EV_LIBS)
libclient_la_SOURCES =
libclient_la_SOURCES += src/client/api_calls.c
libclient_la_SOURCES += src/client/api_events.c
libclient_la_SOURCES += src/client/api_loop.c
libclient_la_SOURCES += src/client/api_streams.c
libclient_la_SOURCES += src/client/calls.c
libclient_la_SOURCES += src/client/connection.c
libclient_la_SOURCES += src/client/core.c
libclient_la_SOURCES += src/client/handle.c
libclient_la_SOURCES += src/client/lookup.c
libclient_la_SOURCES += src/client/readers.c
libclient_la_SOURCES += src/client/stream.c
libclient_la_SOURCES += src/client/subscriptions.c
libclient_la_SOURCES += src/client/transport.c
libclient_la_SOURCES += src/client/zeromq.c

# nodelete: a name lookup's thread and the fork handler may outlive a dlclose.
lib_LTLIBRARIES += libmwpool.la
libmwpool_la_SOURCES =
libmwpool_la_LIBADD = libclient.la libwire.la libbase.la
libmwpool_la_LDFLAGS = $(AM_LDFLAGS) -Wl,-z,nodelete -version-info 0:0:0

pkginclude_HEADERS += include/mwpool/answer.h include/mwpool/client.h
pkgconfig_DATA = mwpool.pc

# Driven by tests/client/test_client_library.py. It links the shared library, as users do.
check_PROGRAMS += tests/client/client-check
tests_client_client_check_SOURCES = tests/client/calls.c tests/client/events.c \
	tests/client/life.c tests/client/main.c tests/client/quiet.c tests/client/streams.c
tests_client_client_check_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_client_client_check_LDADD = libmwpool.la $(EV_LIBS)
tests_client_client_check_LDFLAGS = $(AM_LDFLAGS) -no-install
