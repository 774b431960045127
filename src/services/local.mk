# The server's own services. Each is a module, which takes SERVICE_CPPFLAGS and SERVICE_LIBS.
SERVICE_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src
SERVICE_LIBS = libcommon.la libwire.la libbase.la

noinst_LTLIBRARIES += libcommon.la
libcommon_la_SOURCES =
libcommon_la_SOURCES += src/services/common/body.c
libcommon_la_SOURCES += src/services/common/catalog.c
libcommon_la_CPPFLAGS = $(SERVICE_CPPFLAGS)

include src/services/gateway/local.mk
include src/services/jobs/local.mk
include src/services/nats/local.mk
