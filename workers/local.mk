# The built-in modules. Each sees only the public headers:
#
#   module_LTLIBRARIES += modules/NAME.la
#   modules_NAME_la_SOURCES = workers/NAME/NAME.c
#   modules_NAME_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
#   modules_NAME_la_LDFLAGS = $(MODULE_LINK_FLAGS)
