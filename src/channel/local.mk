# The status page and the rings.
noinst_LTLIBRARIES += libchannel.la
libchannel_la_SOURCES =
