# The tests that drive real processes; contrib/check runs them with pytest. What they need built
# goes in check_PROGRAMS or, for a module, in check_LTLIBRARIES with TEST_MODULE_LINK_FLAGS.
# Without -rpath, libtool would make an archive of a library that is never installed.
TEST_MODULE_LINK_FLAGS = $(MODULE_LINK_FLAGS) -rpath /nowhere

EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/tests/*.py $(srcdir)/tests/*/*.py \
	$(srcdir)/tests/*/*/*.py $(srcdir)/tests/web/projects/*/*.py \
	$(srcdir)/tests/web/projects/*/*/*.py $(srcdir)/tests/environments/*.txt $(srcdir)/tests/fixtures/*))

check_LTLIBRARIES += tests/modules/probe.la
tests_modules_probe_la_SOURCES = tests/modules/probe.c
tests_modules_probe_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_probe_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)
tests_modules_probe_la_LIBADD = $(EV_LIBS)

check_LTLIBRARIES += tests/modules/stuck.la
tests_modules_stuck_la_SOURCES = tests/modules/stuck.c
tests_modules_stuck_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_stuck_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)

check_LTLIBRARIES += tests/modules/api.la
tests_modules_api_la_SOURCES = tests/modules/api.c
tests_modules_api_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_api_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)
tests_modules_api_la_LIBADD = $(EV_LIBS)

check_LTLIBRARIES += tests/modules/nest.la
tests_modules_nest_la_SOURCES = tests/modules/nest.c
tests_modules_nest_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_nest_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)

check_LTLIBRARIES += tests/modules/held.la
tests_modules_held_la_SOURCES = tests/modules/held.c
tests_modules_held_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_held_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)

check_LTLIBRARIES += tests/modules/service.la
tests_modules_service_la_SOURCES = tests/modules/service.c
tests_modules_service_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_service_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)

check_LTLIBRARIES += tests/modules/flow.la
tests_modules_flow_la_SOURCES = tests/modules/flow.c
tests_modules_flow_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_flow_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)

check_LTLIBRARIES += tests/modules/forger.la
tests_modules_forger_la_SOURCES = tests/modules/forger.c
tests_modules_forger_la_CPPFLAGS = $(PUBLIC_CPPFLAGS)
tests_modules_forger_la_LDFLAGS = $(TEST_MODULE_LINK_FLAGS)
