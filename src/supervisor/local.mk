# Life cycle, watchdog, incidents and reload.
noinst_LTLIBRARIES += libsupervisor.la
libsupervisor_la_LIBADD = $(DW_LIBS) $(SYSTEMD_LIBS)
libsupervisor_la_SOURCES =
