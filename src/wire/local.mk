# Messages, endpoints, errors and JSON conversion.
noinst_LTLIBRARIES += libwire.la
libwire_la_LIBADD = $(MSGPACK_LIBS) $(JANSSON_LIBS)
libwire_la_SOURCES =
libwire_la_SOURCES += src/wire/answer.c
libwire_la_SOURCES += src/wire/endpoint.c
libwire_la_SOURCES += src/wire/base64.c
libwire_la_SOURCES += src/wire/error.c
libwire_la_SOURCES += src/wire/json_read.c
libwire_la_SOURCES += src/wire/json_write.c
libwire_la_SOURCES += src/wire/message.c
libwire_la_SOURCES += src/wire/pack.c
libwire_la_SOURCES += src/wire/read.c
libwire_la_SOURCES += src/wire/scan.c
pkginclude_HEADERS += include/mwpool/json.h
