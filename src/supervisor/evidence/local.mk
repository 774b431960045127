# Diagnosis, stacks and incidents: part of libsupervisor.
libsupervisor_la_SOURCES += src/supervisor/evidence/capture.c
libsupervisor_la_SOURCES += src/supervisor/evidence/diagnosis.c
libsupervisor_la_SOURCES += src/supervisor/evidence/dump.c
libsupervisor_la_SOURCES += src/supervisor/evidence/incidents.c
libsupervisor_la_SOURCES += src/supervisor/evidence/modules.c
libsupervisor_la_SOURCES += src/supervisor/evidence/place.c
libsupervisor_la_SOURCES += src/supervisor/evidence/record.c
libsupervisor_la_SOURCES += src/supervisor/evidence/report.c
libsupervisor_la_SOURCES += src/supervisor/evidence/store.c
libsupervisor_la_SOURCES += src/supervisor/evidence/trace.c
