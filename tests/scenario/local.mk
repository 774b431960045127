# The tests that drive real processes; contrib/check runs them with pytest. What they need built
# goes in check_PROGRAMS or, for a module, in check_LTLIBRARIES with TEST_MODULE_LINK_FLAGS.
# Without -rpath, libtool would make an archive of a library that is never installed.
TEST_MODULE_LINK_FLAGS = $(MODULE_LINK_FLAGS) -rpath /nowhere

EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/*.py $(srcdir)/tests/*/*.py))

check_LTLIBRARIES += tests/modules/probe.la
tests_modules_probe_la_SOURCES = tests/modules/probe.c
tests_modules_probe_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_probe_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)
tests_modules_probe_la_LIBADD = $(EV_LIBS)

check_LTLIBRARIES += tests/modules/stuck.la
tests_modules_stuck_la_SOURCES = tests/modules/stuck.c
tests_modules_stuck_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_stuck_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)
