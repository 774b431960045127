# The cmocka tests. `UNIT_TESTS += tests/unit/test_NAME` builds test_NAME.c with UNIT_LIBS. A test
# of another library adds `tests_unit_test_NAME_LDADD = librouter.la $(UNIT_LIBS)`.
UNIT_LIBS = libchannel.la libwire.la libbase.la $(CMOCKA_LIBS)
LDADD = $(UNIT_LIBS)
check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)

UNIT_TESTS =
UNIT_TESTS += tests/unit/test_config
tests_unit_test_config_LDADD = libconfig.la $(UNIT_LIBS)
UNIT_TESTS += tests/unit/test_proc
UNIT_TESTS += tests/unit/test_diagnosis
tests_unit_test_diagnosis_LDADD = libsupervisor.la $(UNIT_LIBS)
UNIT_TESTS += tests/unit/test_incidents
tests_unit_test_incidents_LDADD = libsupervisor.la $(UNIT_LIBS)
# It looks for its own lines in stacks, whatever CFLAGS the builder has chosen.
tests_unit_test_incidents_CFLAGS = $(AM_CFLAGS) -g

UNIT_TESTS += tests/unit/test_channel tests/unit/test_router_policy \
	tests/unit/test_router_simulation
check_LTLIBRARIES += tests/unit/librouter_rig.la
tests_unit_librouter_rig_la_SOURCES = tests/unit/router_rig.c
tests_unit_librouter_rig_la_LIBADD = librouter.la
tests_unit_test_router_policy_LDADD = tests/unit/librouter_rig.la $(UNIT_LIBS)
tests_unit_test_router_simulation_LDADD = tests/unit/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/unit/test_message
UNIT_TESTS += tests/unit/test_json
UNIT_TESTS += tests/unit/test_plain
UNIT_TESTS += tests/unit/test_endpoint
UNIT_TESTS += tests/unit/test_text
UNIT_TESTS += tests/unit/test_link
UNIT_TESTS += tests/unit/test_log

UNIT_TESTS += tests/unit/test_supervisor_policy tests/unit/test_supervisor_simulation
tests_unit_test_supervisor_policy_LDADD = libsupervisor.la $(UNIT_LIBS)
tests_unit_test_supervisor_simulation_LDADD = libsupervisor.la $(UNIT_LIBS)
