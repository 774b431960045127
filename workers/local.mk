# The built-in modules. test and fault see only the public headers, as any module does:
#
#   module_LTLIBRARIES += modules/NAME.la
#   modules_NAME_la_SOURCES = workers/NAME/NAME.c
#   modules_NAME_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
#   modules_NAME_la_LDFLAGS = $(MODULE_LINK_FLAGS)

module_LTLIBRARIES += modules/test.la
modules_test_la_SOURCES = workers/test/test.c
modules_test_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
modules_test_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_test_la_LIBADD = $(EV_LIBS)

module_LTLIBRARIES += modules/fault.la
modules_fault_la_SOURCES = workers/fault/fault.c
modules_fault_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
modules_fault_la_LDFLAGS = $(MODULE_LINK_FLAGS)

module_LTLIBRARIES += modules/exec.la
modules_exec_la_SOURCES = workers/exec/exec.c workers/exec/run.c workers/exec/tree.c
modules_exec_la_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src
modules_exec_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_exec_la_LIBADD = libbase.la

module_LTLIBRARIES += modules/stdio.la
modules_stdio_la_SOURCES = workers/stdio/call.c workers/stdio/lines.c workers/stdio/program.c \
	workers/stdio/stdio.c workers/stdio/waiting.c
modules_stdio_la_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src
modules_stdio_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_stdio_la_LIBADD = libwire.la libbase.la $(EV_LIBS)

include workers/python/local.mk

if HAVE_CURL
module_LTLIBRARIES += modules/http.la
modules_http_la_SOURCES = workers/http_client/engine.c workers/http_client/headers.c \
	workers/http_client/http_client.c workers/http_client/query.c workers/http_client/response.c \
	workers/http_client/target.c
modules_http_la_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src $(CURL_CFLAGS)
modules_http_la_LDFLAGS = $(MODULE_LINK_FLAGS)
modules_http_la_LIBADD = libbase.la $(CURL_LIBS) $(EV_LIBS)
endif
