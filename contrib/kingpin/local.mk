# The host of Kingpin's actors. `mwpool run` finds it beside the Python runtime.
KINGPIN_HOST = contrib/kingpin/mwpool_kingpin.py
EXTRA_DIST += $(KINGPIN_HOST)

if HAVE_PYTHON
pyruntime_DATA += $(KINGPIN_HOST)
noinst_DATA += python/mwpool_kingpin.py
CLEANFILES += python/mwpool_kingpin.py

python/mwpool_kingpin.py: $(srcdir)/$(KINGPIN_HOST)
	$(AM_V_at)$(MKDIR_P) $(@D) && cp -f $< $@
endif
