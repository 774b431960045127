# The settings: file, flags and reference.
noinst_LTLIBRARIES += libconfig.la
libconfig_la_LIBADD = $(YAML_LIBS) $(ZMQ_LIBS)
libconfig_la_SOURCES =
libconfig_la_SOURCES += src/config/bridge.c
libconfig_la_SOURCES += src/config/config.c
libconfig_la_SOURCES += src/config/cgroups.c
libconfig_la_SOURCES += src/config/cpus.c
libconfig_la_SOURCES += src/config/document.c
libconfig_la_SOURCES += src/config/encode.c
libconfig_la_SOURCES += src/config/executor.c
libconfig_la_SOURCES += src/config/files.c
libconfig_la_SOURCES += src/config/flags.c
libconfig_la_SOURCES += src/config/gateway.c
libconfig_la_SOURCES += src/config/jobs.c
libconfig_la_SOURCES += src/config/keys.c
libconfig_la_SOURCES += src/config/listeners.c
libconfig_la_SOURCES += src/config/node.c
libconfig_la_SOURCES += src/config/pools.c
libconfig_la_SOURCES += src/config/running.c
libconfig_la_SOURCES += src/config/section.c
libconfig_la_SOURCES += src/config/services.c
libconfig_la_SOURCES += src/config/settings.c
libconfig_la_SOURCES += src/config/site_folders.c
libconfig_la_SOURCES += src/config/sites.c
libconfig_la_SOURCES += src/config/stdio.c
libconfig_la_SOURCES += src/config/values.c
libconfig_la_SOURCES += src/config/web_flags.c

check_PROGRAMS += src/config/reference
src_config_reference_SOURCES = src/config/reference.c
src_config_reference_LDADD = libconfig.la libwire.la libbase.la

PHONY_TARGETS += reference
reference: src/config/reference
	src/config/reference <$(srcdir)/docs/configuration.md >configuration.md.new
	mv configuration.md.new $(srcdir)/docs/configuration.md
