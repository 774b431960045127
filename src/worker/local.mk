# The worker runtime, which mwpool-template and the Python extension both hold.
noinst_LTLIBRARIES += libworker.la
libworker_la_SOURCES =

WORKER_LIBS = libworker.la libchannel.la libwire.la libbase.la

# Modules call public functions that the program itself never does, so whole archives go in.
pkglibexec_PROGRAMS += mwpool-template
mwpool_template_SOURCES = src/worker/main.c
mwpool_template_LDADD = $(WORKER_LIBS)
mwpool_template_LDFLAGS = $(PROGRAM_LINK_FLAGS) -export-dynamic \
	-Wl,--whole-archive,.libs/libworker.a,.libs/libwire.a,--no-whole-archive
