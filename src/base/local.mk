# What every process needs: clock, log, buffers, process helpers.
noinst_LTLIBRARIES += libbase.la
libbase_la_LIBADD = $(EV_LIBS) -lm
libbase_la_SOURCES =
libbase_la_SOURCES += src/base/alloc.c
libbase_la_SOURCES += src/base/buf.c
libbase_la_SOURCES += src/base/clock.c
libbase_la_SOURCES += src/base/fd.c
libbase_la_SOURCES += src/base/units.c
libbase_la_SOURCES += src/base/paths.c
