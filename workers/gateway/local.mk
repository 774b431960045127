# The HTTP gateway.
EXTRA_DIST += workers/gateway/openapi.json
dist_doc_DATA += contrib/prometheus/alerts.yml
EXTRA_DIST += contrib/prometheus/alerts_test.yml

if HAVE_MICROHTTPD
module_LTLIBRARIES += modules/gateway.la
modules_gateway_la_SOURCES = \
	workers/gateway/connection.c \
	workers/gateway/events.c \
	workers/gateway/exchange.c \
	workers/gateway/gateway.c \
	workers/gateway/guard.c \
	workers/gateway/jobs.c \
	workers/gateway/metrics.c \
	workers/gateway/offload.c \
	workers/gateway/routes.c \
	workers/gateway/settings.c
nodist_modules_gateway_la_SOURCES = workers/gateway/openapi.c
modules_gateway_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(MICROHTTPD_CFLAGS)
modules_gateway_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_gateway_la_LIBADD = libcommon.la $(MICROHTTPD_LIBS) $(EV_LIBS)

CLEANFILES += workers/gateway/openapi.c
workers/gateway/openapi.c: $(srcdir)/workers/gateway/openapi.json
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { \
	    echo '#include "gateway/gateway.h"'; \
	    echo 'const unsigned char gateway_openapi[] = {'; \
	    od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '};'; \
	    echo 'const size_t gateway_openapi_size = sizeof(gateway_openapi);'; \
	} >$@.new && mv $@.new $@
endif
