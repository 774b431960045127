# Transports, queues, dispatch and events.
noinst_LTLIBRARIES += librouter.la
librouter_la_LIBADD = $(ZMQ_LIBS)
librouter_la_SOURCES =
