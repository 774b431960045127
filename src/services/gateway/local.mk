# The HTTP gateway.
EXTRA_DIST += src/services/gateway/openapi.json
dist_doc_DATA += contrib/prometheus/alerts.yml
EXTRA_DIST += contrib/prometheus/alerts_test.yml

if HAVE_MICROHTTPD
module_LTLIBRARIES += modules/gateway.la
modules_gateway_la_SOURCES = \
	src/services/gateway/connection.c \
	src/services/gateway/events.c \
	src/services/gateway/exchange.c \
	src/services/gateway/gateway.c \
	src/services/gateway/guard.c \
	src/services/gateway/jobs.c \
	src/services/gateway/metrics.c \
	src/services/gateway/offload.c \
	src/services/gateway/routes.c \
	src/services/gateway/settings.c
nodist_modules_gateway_la_SOURCES = src/services/gateway/openapi.c
modules_gateway_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(MICROHTTPD_CFLAGS)
modules_gateway_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_gateway_la_LIBADD = $(SERVICE_LIBS) $(MICROHTTPD_LIBS) $(EV_LIBS)

CLEANFILES += src/services/gateway/openapi.c
src/services/gateway/openapi.c: $(srcdir)/src/services/gateway/openapi.json
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { \
	    echo '#include "services/gateway/gateway.h"'; \
	    echo 'const unsigned char gateway_openapi[] = {'; \
	    od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '};'; \
	    echo 'const size_t gateway_openapi_size = sizeof(gateway_openapi);'; \
	} >$@.new && mv $@.new $@
endif
