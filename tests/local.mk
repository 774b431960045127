# The cmocka tests. `UNIT_TESTS += tests/FOLDER/test_NAME` builds test_NAME.c with UNIT_LIBS. A test
# of another library adds `tests_FOLDER_test_NAME_LDADD = librouter.la $(UNIT_LIBS)`.
UNIT_LIBS = libchannel.la libwire.la libbase.la $(CMOCKA_LIBS)
LDADD = $(UNIT_LIBS)
check_PROGRAMS += $(UNIT_TESTS)
TESTS = $(UNIT_TESTS)

UNIT_TESTS =
UNIT_TESTS += tests/config/test_config
tests_config_test_config_LDADD = libconfig.la $(UNIT_LIBS)
UNIT_TESTS += tests/base/test_proc
UNIT_TESTS += tests/supervisor/evidence/test_diagnosis
tests_supervisor_evidence_test_diagnosis_LDADD = libsupervisor.la $(UNIT_LIBS)
UNIT_TESTS += tests/supervisor/evidence/test_incidents
tests_supervisor_evidence_test_incidents_LDADD = libsupervisor.la $(UNIT_LIBS)
# It looks for its own lines in stacks, whatever CFLAGS the builder has chosen.
tests_supervisor_evidence_test_incidents_CFLAGS = $(AM_CFLAGS) -g

UNIT_TESTS += tests/channel/test_channel tests/router/core/test_router_policy \
	tests/router/core/test_router_simulation
check_LTLIBRARIES += tests/router/core/librouter_rig.la
tests_router_core_librouter_rig_la_SOURCES = tests/router/core/router_rig.c
tests_router_core_librouter_rig_la_LIBADD = librouter.la
UNIT_TESTS += tests/router/core/test_router_jobs
tests_router_core_test_router_jobs_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
tests_router_core_test_router_policy_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/router/core/test_stream_policy tests/router/core/test_batch_simulation
tests_router_core_test_stream_policy_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
tests_router_core_test_batch_simulation_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/router/core/test_site_policy tests/router/core/test_site_simulation
tests_router_core_test_site_policy_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
tests_router_core_test_site_simulation_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/router/core/test_stop_policy
tests_router_core_test_stop_policy_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/router/doors/test_zeromq_meter
tests_router_doors_test_zeromq_meter_LDADD = librouter.la $(UNIT_LIBS)
UNIT_TESTS += tests/router/doors/test_service_door
tests_router_doors_test_service_door_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
tests_router_core_test_router_simulation_LDADD = tests/router/core/librouter_rig.la $(UNIT_LIBS)
UNIT_TESTS += tests/wire/test_message
UNIT_TESTS += tests/wire/test_json
UNIT_TESTS += tests/wire/test_plain
UNIT_TESTS += tests/wire/test_endpoint
UNIT_TESTS += tests/wire/test_web
UNIT_TESTS += tests/base/test_text
UNIT_TESTS += tests/base/test_file
UNIT_TESTS += tests/base/test_link
UNIT_TESTS += tests/base/test_log
UNIT_TESTS += tests/base/test_output

UNIT_TESTS += tests/supervisor/test_supervisor_policy tests/supervisor/test_supervisor_simulation
tests_supervisor_test_supervisor_policy_LDADD = libsupervisor.la $(UNIT_LIBS)
tests_supervisor_test_supervisor_simulation_LDADD = libsupervisor.la $(UNIT_LIBS)

if HAVE_NATS
UNIT_TESTS += tests/services/nats/test_subjects
tests_services_nats_test_subjects_LDADD = libnatsshared.la $(UNIT_LIBS)
endif

UNIT_TESTS += tests/services/jobs/test_job_verdicts tests/services/jobs/test_job_scheduler
UNIT_TESTS += tests/services/jobs/test_job_calendar
tests_services_jobs_test_job_calendar_LDADD = libjobs.la $(UNIT_LIBS)
tests_services_jobs_test_job_verdicts_LDADD = libjobs.la $(UNIT_LIBS)
tests_services_jobs_test_job_scheduler_LDADD = libjobs.la libcommon.la $(UNIT_LIBS)
