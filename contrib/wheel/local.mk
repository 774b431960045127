# The wheel, and the backend by which pip builds it.
EXTRA_DIST += contrib/wheel/_mwpool_commands.py contrib/wheel/requirements.txt \
	src/python/pyproject.toml \
	$(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/contrib/wheel/mwpool_build/*.py))

# pip fetches the pinned tools and builds afresh, so of this tree's configuration only the compiler
# gets into the wheel.
PHONY_TARGETS += wheel
wheel:
	@test "$(PYTHON)" != : || { echo "make wheel needs Python 3.9 or later" >&2; exit 1; }
	rm -rf wheel && $(PYTHON) -m venv wheel/pip
	CC="$(CC)" MWPOOL_BUNDLE=1 wheel/pip/bin/python -m pip wheel --disable-pip-version-check \
	    --no-deps --wheel-dir wheel "$(abs_top_srcdir)"
	rm -rf wheel/pip
	@ls "$(abs_builddir)"/wheel/*.whl

CLEAN_FOLDERS += wheel
