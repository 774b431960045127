# The Python runtime: boot.py, the package mwpool, and the extension inside it. The build tree's
# python/ has the same shape as the installed folder.
PY_BOOT = $(srcdir)/workers/python/boot.py
PY_PACKAGE = $(wildcard $(addprefix $(srcdir)/src/python/mwpool/,*.py py.typed))
PY_CLIENT = $(wildcard $(srcdir)/src/python/mwpool/_client/*.py)
PY_WORKER = $(wildcard $(addprefix $(srcdir)/src/python/mwpool/_worker/,*.py *.pyi))
PY_EXECUTOR = $(wildcard $(addprefix $(srcdir)/src/python/mwpool/_executor/,*.py *.pyi))
PY_WEB = $(wildcard $(srcdir)/src/python/mwpool/_web/*.py)
PY_FILES = $(patsubst $(srcdir)/src/%,%,$(PY_PACKAGE) $(PY_CLIENT) $(PY_WORKER) $(PY_WEB) \
	$(PY_EXECUTOR))
EXTRA_DIST += workers/python/boot.py $(addprefix src/,$(PY_FILES))

if HAVE_PYTHON
pypackagedir = $(pyruntimedir)/mwpool
pyclientdir = $(pypackagedir)/_client
pyworkerdir = $(pypackagedir)/_worker
pywebdir = $(pypackagedir)/_web
# Automake would install a folder whose name here has "exec" in it apart from install-data-hook.
pyfuturesdir = $(pypackagedir)/_executor
pyruntime_DATA = $(PY_BOOT)
pypackage_DATA = $(PY_PACKAGE)
pyclient_DATA = $(PY_CLIENT)
pyworker_DATA = $(PY_WORKER)
pyweb_DATA = $(PY_WEB)
pyfutures_DATA = $(PY_EXECUTOR)

# One binary for every Python from 3.9 on, so it links to no libpython.
PY_CPPFLAGS = $(patsubst -I%,-isystem %,$(PYTHON_CFLAGS)) \
	-include $(top_srcdir)/workers/python/stable_abi.h
pyworker_LTLIBRARIES = workers/python/_native.la
workers_python__native_la_SOURCES = \
	workers/python/call.c \
	workers/python/codec.c \
	workers/python/context.c \
	workers/python/decode.c \
	workers/python/directory.c \
	workers/python/encode.c \
	workers/python/event.c \
	workers/python/host.c \
	workers/python/report.c \
	workers/python/request.c \
	workers/python/serve.c \
	workers/python/stream.c \
	workers/python/stuck.c \
	workers/python/tasks.c \
	workers/python/web/asgi.c \
	workers/python/web/environ.c \
	workers/python/web/exchange.c \
	workers/python/web/reply.c \
	workers/python/web/response.c \
	workers/python/web/scope.c \
	workers/python/web/site.c \
	workers/python/web/wsgi.c
workers_python__native_la_CPPFLAGS = $(PUBLIC_CPPFLAGS) -I$(top_srcdir)/src $(PY_CPPFLAGS)
workers_python__native_la_LIBADD = $(WORKER_LIBS)
workers_python__native_la_LDFLAGS = $(MODULE_LINK_FLAGS)

PY_BUILT = python/boot.py $(PY_FILES) python/mwpool/_worker/_native.so
noinst_DATA += $(PY_BUILT)
CLEANFILES += $(PY_BUILT) python/sanitizer-runtime.so

# How the package finds its program: see _program.py.
PY_LINK = mwpool/_server/bin/mwpool
noinst_DATA += python/$(PY_LINK)
CLEANFILES += python/$(PY_LINK)

python/$(PY_LINK): | mwpool$(EXEEXT)
	$(AM_V_at)$(MKDIR_P) $(@D) && ln -sfr mwpool$(EXEEXT) $@

# Bytecode that is checked by the source's hash is still good in a copy of the tree.
PY_COMPILE = $(PYTHON) -I -m compileall -q --invalidation-mode checked-hash
noinst_DATA += python/compiled.stamp
CLEANFILES += python/compiled.stamp
CLEAN_FOLDERS += $(addsuffix __pycache__,python/ $(sort $(dir $(PY_FILES))))

python/compiled.stamp: $(PY_FILES)
	$(AM_V_at)$(PY_COMPILE) -f python/mwpool && touch $@

# In a wheel the program itself is where the link would be, and the installer makes the bytecode.
if !WHEEL
install-data-hook:
	$(MKDIR_P) "$(DESTDIR)$(dir $(pyruntimedir)/$(PY_LINK))"
	ln -sf "$$(realpath -ms --relative-to="$(dir $(pyruntimedir)/$(PY_LINK))" "$(bindir)")/mwpool" \
	    "$(DESTDIR)$(pyruntimedir)/$(PY_LINK)"
	$(PY_COMPILE) -f -d "$(pypackagedir)" "$(DESTDIR)$(pypackagedir)"

uninstall-hook:
	rm -f "$(DESTDIR)$(pyruntimedir)/$(PY_LINK)"
	test ! -d "$(DESTDIR)$(pyruntimedir)" || \
	    find "$(DESTDIR)$(pyruntimedir)" -name __pycache__ -prune -exec rm -r {} +
endif

python/boot.py: $(PY_BOOT)
	$(AM_V_at)$(MKDIR_P) $(@D) && cp -f $< $@

$(PY_FILES): python/%: $(srcdir)/src/python/%
	$(AM_V_at)$(MKDIR_P) $(@D) && cp -f $< $@

# boot.py preloads sanitizer-runtime.so, where there is one.
PY_SANITIZER = $(if $(findstring address,$(SANITIZERS)),libasan.so,$(if \
	$(findstring thread,$(SANITIZERS)),libtsan.so))

python/mwpool/_worker/_native.so: workers/python/_native.la
	$(AM_V_at)$(MKDIR_P) $(@D) && rm -f $@ python/sanitizer-runtime.so
	$(AM_V_at)$(if $(PY_SANITIZER),ln -s "$$($(CC) -print-file-name=$(PY_SANITIZER))" \
		python/sanitizer-runtime.so,:)
	$(AM_V_at)cp workers/python/.libs/_native.so $@

# An executor's owner loads this one too, and cannot be given a sanitizer's runtime beforehand.
pyfutures_LTLIBRARIES = workers/python/executor/_native.la
workers_python_executor__native_la_SOURCES = \
	workers/python/executor/mapping.c \
	workers/python/executor/names.c \
	workers/python/executor/names.h \
	workers/python/executor/pages.c \
	workers/python/executor/pages.h
workers_python_executor__native_la_CPPFLAGS = $(workers_python__native_la_CPPFLAGS)
workers_python_executor__native_la_CFLAGS = $(filter-out -fsanitize=%,$(AM_CFLAGS))
workers_python_executor__native_la_LDFLAGS = $(MODULE_LINK_FLAGS)
noinst_DATA += python/mwpool/_executor/_native.so
CLEANFILES += python/mwpool/_executor/_native.so

python/mwpool/_executor/_native.so: workers/python/executor/_native.la
	$(AM_V_at)$(MKDIR_P) $(@D) && rm -f $@ && cp workers/python/executor/.libs/_native.so $@
endif
