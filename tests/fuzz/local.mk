# The same properties on seeded input, with the unit tests.
UNIT_TESTS += tests/fuzz/test_scan
tests_fuzz_test_scan_SOURCES = tests/fuzz/test_scan.c tests/fuzz/wire_properties.c

# `make fuzz` runs the libFuzzer target for FUZZ_SECONDS. It is compiled apart from the rest,
# because it needs clang and its own instrumentation. The corpus stays in the build folder.
FUZZ_CC = clang
FUZZ_SECONDS = 20
FUZZ_FILES = $(addprefix $(srcdir)/, tests/fuzz/fuzz_wire.c tests/fuzz/wire_properties.c \
	src/base/buf.c src/base/text.c $(libwire_la_SOURCES))

EXTRA_DIST += tests/fuzz/fuzz_wire.c tests/fuzz/wire.dict
CLEANFILES += tests/fuzz/fuzz_wire

tests/fuzz/fuzz_wire: $(FUZZ_FILES) $(wildcard $(srcdir)/src/base/*.h $(srcdir)/src/wire/*.h)
	$(AM_V_CCLD)$(MKDIR_P) tests/fuzz && $(FUZZ_CC) -g -O1 -fsanitize=fuzzer,address,undefined \
		-fno-sanitize-recover=all $(AM_CPPFLAGS) -o $@ $(FUZZ_FILES) $(libwire_la_LIBADD)

PHONY_TARGETS += fuzz
fuzz: tests/fuzz/fuzz_wire
	$(MKDIR_P) tests/fuzz/corpus
	tests/fuzz/fuzz_wire -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -timeout=10 -verbosity=0 \
		-print_final_stats=1 -dict=$(srcdir)/tests/fuzz/wire.dict -artifact_prefix=tests/fuzz/ \
		tests/fuzz/corpus

# The same pair for plans: tokens, contexts and the two parsers.
UNIT_TESTS += tests/fuzz/test_fill
tests_fuzz_test_fill_SOURCES = tests/fuzz/test_fill.c tests/fuzz/fill_properties.c
tests_fuzz_test_fill_LDADD = libplan.la libconfig.la $(UNIT_LIBS)

FUZZ_PLAN_FILES = $(addprefix $(srcdir)/, tests/fuzz/fuzz_plan.c tests/fuzz/fill_properties.c \
	$(addprefix src/base/, alloc.c buf.c clock.c fd.c file.c text.c) src/wire/pack.c \
	$(addprefix src/plan/, value.c fill.c script.c url.c yaml_scalar.c yaml_value.c) \
	src/config/document.c)

EXTRA_DIST += tests/fuzz/fuzz_plan.c tests/fuzz/plan.dict
CLEANFILES += tests/fuzz/fuzz_plan

tests/fuzz/fuzz_plan: $(FUZZ_PLAN_FILES) $(wildcard $(srcdir)/src/base/*.h $(srcdir)/src/plan/*.h)
	$(AM_V_CCLD)$(MKDIR_P) tests/fuzz && $(FUZZ_CC) -g -O1 -fsanitize=fuzzer,address,undefined \
		-fno-sanitize-recover=all $(AM_CPPFLAGS) -o $@ $(FUZZ_PLAN_FILES) $(libplan_la_LIBADD) \
		$(libconfig_la_LIBADD) $(libwire_la_LIBADD)

PHONY_TARGETS += fuzz-plan
fuzz-plan: tests/fuzz/fuzz_plan
	$(MKDIR_P) tests/fuzz/plan-corpus
	tests/fuzz/fuzz_plan -max_total_time=$(FUZZ_SECONDS) -max_len=512 -timeout=10 -verbosity=0 \
		-print_final_stats=1 -dict=$(srcdir)/tests/fuzz/plan.dict -artifact_prefix=tests/fuzz/ \
		tests/fuzz/plan-corpus
