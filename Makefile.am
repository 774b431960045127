# One Makefile for the whole tree. Each folder lists its own files in its local.mk.

ACLOCAL_AMFLAGS = -I m4

PUBLIC_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir)/include $(MSGPACK_CFLAGS)
AM_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src -iquote $(top_srcdir)/tests $(ZMQ_CFLAGS) \
	$(YAML_CFLAGS) $(YAJL_CFLAGS) $(JANSSON_CFLAGS) $(DW_CFLAGS) $(SYSTEMD_CFLAGS) $(CMOCKA_CFLAGS) $(JEMALLOC_CFLAGS) \
	$(filter-out -D%,$(NCURSES_CFLAGS))
# libev's watcher macros pun types. Unwind tables give a wedged worker its stack.
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -fno-strict-aliasing -ffunction-sections \
	-fasynchronous-unwind-tables -fstack-protector-strong $(TUNING_CFLAGS) $(WARNING_CFLAGS) \
	$(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed,--gc-sections,-z,relro,-z,now

# Only for executables: a library that brings jemalloc along cannot be loaded with dlopen.
PROGRAM_LINK_FLAGS = $(AM_LDFLAGS) $(ALLOCATOR_LDFLAGS)
MODULE_LINK_FLAGS = $(AM_LDFLAGS) -module -avoid-version -shared

# src/base/paths.c knows these two, and their places in the build tree: modules/.libs and python.
moduledir = $(pkglibdir)/modules
pyruntimedir = $(pkglibdir)/python

# For files that name installed paths, which are not known until make runs.
FILL_IN = $(SED) $(foreach name,VERSION bindir docdir sysconfdir,-e 's|@$(name)[@]|$($(name))|g')

# So that `make check` too renews it before it compiles anything.
BUILT_SOURCES = build_config.h

bin_PROGRAMS =
pkglibexec_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
module_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
pkginclude_HEADERS = include/mwpool/error.h
noinst_DATA =
dist_doc_DATA = CHANGELOG.md LICENSE
EXTRA_DIST = .clang-format .clang-tidy README.md pyproject.toml
CLEANFILES =
CLEAN_FOLDERS =
PHONY_TARGETS =

include src/base/local.mk
include src/wire/local.mk
include src/channel/local.mk
include src/config/local.mk
include src/supervisor/local.mk
include src/supervisor/evidence/local.mk
include src/router/local.mk
include src/worker/local.mk
include src/client/local.mk
include src/plan/local.mk
include src/cli/local.mk
include src/services/local.mk
include workers/local.mk
include tests/local.mk
include tests/modules/local.mk
include tests/fuzz/local.mk
include stress/local.mk
include contrib/local.mk
include contrib/kingpin/local.mk
include contrib/service/local.mk
include contrib/wheel/local.mk
include docs/local.mk

# Every private header goes into the tarball, so the lists above need name only .c files.
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/, \
	src/*/*.h src/*/*/*.h src/*/*/*/*.h workers/*/*.h workers/*/*/*.h tests/*/*.h tests/*/*/*.h \
	stress/*.h stress/*/*.h)))

clean-local:
	rm -rf $(CLEAN_FOLDERS)

.PHONY: $(PHONY_TARGETS)
