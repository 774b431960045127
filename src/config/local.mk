# The settings: file, flags and reference.
noinst_LTLIBRARIES += libconfig.la
libconfig_la_LIBADD = $(YAML_LIBS) $(ZMQ_LIBS)
libconfig_la_SOURCES =
