# Messages, endpoints, errors and JSON conversion.
noinst_LTLIBRARIES += libwire.la
libwire_la_LIBADD = $(MSGPACK_LIBS) $(JANSSON_LIBS)
libwire_la_SOURCES =
libwire_la_SOURCES += src/wire/answer.c
libwire_la_SOURCES += src/wire/endpoint.c
