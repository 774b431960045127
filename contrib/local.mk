# Scripts, examples and packaging.
EXTRA_DIST += contrib/packages.txt
EXTRA_DIST += contrib/examples/bank.py contrib/examples/embeddings.py contrib/examples/thumbnails.py
EXTRA_DIST += contrib/examples/calc.c contrib/examples/notes.c contrib/examples/notes.yaml
EXTRA_DIST += contrib/examples/stdio.js contrib/examples/stdio.rb contrib/examples/stdio_stream.js
EXTRA_DIST += contrib/check contrib/common.sh contrib/environment contrib/quickstart
EXTRA_DIST += contrib/lint contrib/lint-requirements.txt contrib/lint_layers.py
EXTRA_DIST += contrib/salt/pyproject.toml $(patsubst $(srcdir)/%,%,$(wildcard \
	$(srcdir)/contrib/salt/mwpool_salt/*.py $(srcdir)/tests/contrib/salt/salt_extensions/*/*.py))

# How contrib/lint has clang-tidy compile a file.
PHONY_TARGETS += lint-flags
lint-flags: build_config.h
	@echo -std=gnu11 $(DEFS) -I$(abs_builddir) -iquote $(abs_top_srcdir)/tests \
	    $(patsubst -I%,-isystem%,$(PYTHON_CFLAGS)) $(LLHTTP_SOURCE_FLAGS) \
	    $(subst -I$(top_srcdir)/,-I$(abs_top_srcdir)/,$(AM_CPPFLAGS))
