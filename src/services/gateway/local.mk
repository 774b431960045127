# The HTTP gateway.
EXTRA_DIST += src/services/gateway/openapi.json
dist_doc_DATA += contrib/prometheus/alerts.yml
EXTRA_DIST += contrib/prometheus/alerts_test.yml

if HAVE_LLHTTP
module_LTLIBRARIES += modules/gateway.la
modules_gateway_la_SOURCES = \
	src/channel/access.c \
	src/services/gateway/accept.c \
	src/services/gateway/address.c \
	src/services/gateway/caller.c \
	src/services/gateway/calls.c \
	src/services/gateway/client.c \
	src/services/gateway/events.c \
	src/services/gateway/exchange.c \
	src/services/gateway/feed.c \
	src/services/gateway/forwarded.c \
	src/services/gateway/figures.c \
	src/services/gateway/gateway.c \
	src/services/gateway/head.c \
	src/services/gateway/http.c \
	src/services/gateway/items.c \
	src/services/gateway/jobs.c \
	src/services/gateway/live.c \
	src/services/gateway/meta.c \
	src/services/gateway/metrics.c \
	src/services/gateway/openapi_document.c \
	src/services/gateway/operation.c \
	src/services/gateway/routes.c \
	src/services/gateway/schemas.c \
	src/services/gateway/settings.c \
	src/services/gateway/site/access_log.c \
	src/services/gateway/site/backlog.c \
	src/services/gateway/site/call.c \
	src/services/gateway/site/describe.c \
	src/services/gateway/site/reply.c \
	src/services/gateway/site/request.c \
	src/services/gateway/site/site.c \
	src/services/gateway/site/spool.c \
	src/services/gateway/site/spool_folder.c \
	src/services/gateway/site/tunnel.c \
	src/services/gateway/site/upload.c \
	src/services/gateway/status.c \
	src/services/gateway/transport.c \
	src/services/gateway/websocket.c \
	src/services/gateway/websocket_handshake.c
nodist_modules_gateway_la_SOURCES = src/services/gateway/openapi_base.c
modules_gateway_la_CPPFLAGS = $(SERVICE_CPPFLAGS) $(LLHTTP_CFLAGS)
modules_gateway_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_gateway_la_LIBADD = $(SERVICE_LIBS) $(LLHTTP_LIBS) $(WSLAY_LIBS) $(EV_LIBS)

# Strict, as it always is from version 9 on. Its warnings are not ours.
if COMPILE_LLHTTP
LLHTTP_SOURCE_FLAGS = -isystem /usr/share/include/llhttp -DLLHTTP_STRICT_MODE=1
modules_gateway_la_CPPFLAGS += $(LLHTTP_SOURCE_FLAGS)
modules_gateway_la_LIBADD += libllhttp.la
noinst_LTLIBRARIES += libllhttp.la
nodist_libllhttp_la_SOURCES = llhttp/api.c llhttp/http.c llhttp/llhttp.c
libllhttp_la_CPPFLAGS = $(LLHTTP_SOURCE_FLAGS) -w

CLEANFILES += $(nodist_libllhttp_la_SOURCES)
$(nodist_libllhttp_la_SOURCES):
	$(AM_V_GEN)$(MKDIR_P) $(@D) && echo '#include "$(LLHTTP_FOLDER)/$(@F)"' >$@
endif

CLEANFILES += src/services/gateway/openapi_base.c
src/services/gateway/openapi_base.c: $(srcdir)/src/services/gateway/openapi.json \
	$(srcdir)/src/services/gateway/openapi.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { \
	    echo '#include "services/gateway/openapi.h"'; \
	    echo 'const unsigned char openapi_base[] = {'; \
	    od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g'; \
	    echo '};'; \
	    echo 'const size_t openapi_base_size = sizeof(openapi_base);'; \
	} >$@.new && mv $@.new $@
endif
