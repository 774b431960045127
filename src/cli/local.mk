# The mwpool program: the command line, the supervisor and the router. It links no shared library
# of ours, so it runs in place with no libtool wrapper.
bin_PROGRAMS += mwpool
mwpool_LDADD = libplan.la libsupervisor.la librouter.la libconfig.la libclient.la libchannel.la libwire.la \
	libbase.la $(NCURSES_LIBS)
mwpool_LDFLAGS = $(PROGRAM_LINK_FLAGS)
mwpool_SOURCES = src/cli/main.c
mwpool_SOURCES += src/cli/options.c
mwpool_SOURCES += src/cli/keygen.c
mwpool_SOURCES += src/cli/serve.c
mwpool_SOURCES += src/cli/web.c src/cli/web_settings.c src/cli/gunicorn.c src/cli/locate.c
mwpool_SOURCES += src/cli/argument.c src/cli/params.c
mwpool_SOURCES += src/cli/call.c
mwpool_SOURCES += src/cli/call_stream.c
mwpool_SOURCES += src/cli/events.c
mwpool_SOURCES += src/cli/executor.c
mwpool_SOURCES += src/cli/fire.c
mwpool_SOURCES += src/cli/job.c src/cli/job_list.c src/cli/job_wait.c
mwpool_SOURCES += src/cli/lines.c
mwpool_SOURCES += src/cli/timestamp.c
mwpool_SOURCES += src/cli/map.c
mwpool_SOURCES += src/cli/methods.c
mwpool_SOURCES += src/cli/progress.c
mwpool_SOURCES += src/cli/quarantine.c
mwpool_SOURCES += src/cli/relay.c
mwpool_SOURCES += src/cli/reload.c
mwpool_SOURCES += src/cli/remote.c
mwpool_SOURCES += src/cli/run.c
mwpool_SOURCES += src/cli/scale.c
mwpool_SOURCES += src/cli/status.c
mwpool_SOURCES += src/cli/stop.c
mwpool_SOURCES += src/cli/table.c
mwpool_SOURCES += src/cli/top.c
mwpool_SOURCES += src/cli/view.c
mwpool_SOURCES += src/cli/incidents.c
mwpool_SOURCES += src/cli/stack.c
