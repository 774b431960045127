# The mwpool program: the command line, the supervisor and the router. It links no shared library
# of ours, so it runs in place with no libtool wrapper.
bin_PROGRAMS += mwpool
mwpool_LDADD = libsupervisor.la librouter.la libconfig.la libclient.la libchannel.la libwire.la \
	libbase.la $(NCURSES_LIBS)
mwpool_LDFLAGS = $(PROGRAM_LINK_FLAGS)
mwpool_SOURCES = src/cli/main.c
mwpool_SOURCES += src/cli/options.c
mwpool_SOURCES += src/cli/keygen.c
mwpool_SOURCES += src/cli/serve.c
