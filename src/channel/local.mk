# The status page and the rings.
noinst_LTLIBRARIES += libchannel.la
libchannel_la_SOURCES =
libchannel_la_SOURCES += src/channel/access.c src/channel/awaited.c
libchannel_la_SOURCES += src/channel/job_word.c
libchannel_la_SOURCES += src/channel/annex.c src/channel/bell.c src/channel/memory.c src/channel/offer.c \
	src/channel/ring.c
libchannel_la_SOURCES += src/channel/evidence.c
