# What every process needs: clock, log, buffers, process helpers.
noinst_LTLIBRARIES += libbase.la
libbase_la_LIBADD = $(EV_LIBS) -lm
libbase_la_SOURCES =
libbase_la_SOURCES += src/base/alloc.c
libbase_la_SOURCES += src/base/buf.c
libbase_la_SOURCES += src/base/clock.c
libbase_la_SOURCES += src/base/fd.c
libbase_la_SOURCES += src/base/proc.c
libbase_la_SOURCES += src/base/units.c
libbase_la_SOURCES += src/base/paths.c
libbase_la_SOURCES += src/base/link.c
libbase_la_SOURCES += src/base/log.c
libbase_la_SOURCES += src/base/log_limit.c
libbase_la_SOURCES += src/base/log_line.c
libbase_la_SOURCES += src/base/log_sink.c
libbase_la_SOURCES += src/base/text.c
libbase_la_SOURCES += src/base/title.c
