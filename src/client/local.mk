# The client core, which the command line links too, and libmwpool around it.
noinst_LTLIBRARIES += libclient.la
libclient_la_SOURCES =

lib_LTLIBRARIES += libmwpool.la
libmwpool_la_SOURCES =
libmwpool_la_LIBADD = libclient.la libwire.la libbase.la
libmwpool_la_LDFLAGS = $(AM_LDFLAGS) -version-info 0:0:0

pkgconfig_DATA = mwpool.pc
